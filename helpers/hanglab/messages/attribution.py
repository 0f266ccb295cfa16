"""Gives each fact its host, from its own prefixes or from what other lines say."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import TypeVar

from hanglab.messages import lines
from hanglab.messages.addresses import interfaces, is_address
from hanglab.messages.log import Log
from hanglab.model.facts import Fact, File

LARGEST_HOST = 8  # ranks
MOST_NAMESAKES = 8

Key = TypeVar("Key", bound=Hashable)


def attribute_hosts(log: Log) -> None:
    facts = log.all(*log.facts)
    for fact in facts:
        fact.host = fact.speaker.host
    _unglue(facts)
    _read_spawn_reports(log, facts)
    _split_namesakes(log, facts)
    _merge_aliases(log, facts)
    _read_failure_summaries(log)
    _spread(log, facts)


def _unambiguous(pairs: Iterable[tuple[Key, str | None]]) -> dict[Key, str]:
    hosts: dict[Key, set[str]] = defaultdict(set)
    for key, host in pairs:
        if host and key is not None and key != "":
            hosts[key].add(host)
    return {key: min(names) for key, names in hosts.items() if len(names) == 1}


def _unglue(facts: list[Fact]) -> None:
    """Where one line ran into another, a host's name gains a prefix. The process id gives it away."""
    names: dict[str | None, set[str]] = defaultdict(set)
    for fact in facts:
        if fact.speaker.pid and fact.host:
            names[fact.speaker.pid].add(fact.host)
    own = Counter((fact.speaker.pid, fact.host) for fact in facts)
    for fact in facts:
        pid, host = fact.speaker.pid, fact.host
        if host and own[pid, host] <= 2 and 1 < len(names[pid]) <= MOST_NAMESAKES:
            fact.host = min((name for name in names[pid] if host.endswith(name)), key=len, default=host)
            if fact.host != host:
                fact.speaker = replace(fact.speaker, host=fact.host)


def _read_spawn_reports(log: Log, facts: list[Fact]) -> None:
    """mp.spawn names a worker by its index on the host, which is its rank if there is only one host."""
    asked = replace(log)  # its answers are cached, and those from before attribution must not be
    if not log.all(lines.SPAWN_REPORT, lines.SIGNALLED):
        return
    if asked.on_several_hosts or (asked.world_size or 0) > LARGEST_HOST:
        return
    report: Fact | None = None
    for fact in facts:
        if fact.kind is lines.SPAWN_REPORT or (fact.kind is lines.SIGNALLED and fact["local"]):
            report = fact
        elif fact.kind is lines.RAISED and fact.trace and fact.trace.from_top:  # no worker's, then
            report = None
        if report and fact.rank is None and (fact is report or (report.precedes(fact) and fact.trace)):
            fact.speaker = replace(fact.speaker, rank=int(report["local"]))


def _split_namesakes(log: Log, facts: list[Fact]) -> None:
    """Cloned machines share a name, and so do masked ones. Their addresses tell them apart."""
    own: dict[Fact, str] = {}
    addresses: dict[str | None, set[str]] = defaultdict(set)
    for fact in log.all(lines.BOOTSTRAP):
        if (listed := interfaces(fact["listed"])) and not listed[0].confined:
            own[fact] = listed[0].address
            addresses[fact.host].add(listed[0].address)
    current: dict[Hashable, str] = {}
    for fact in facts:
        name = fact.speaker.host
        if len(addresses[name]) > 1 and (name or fact.kind in lines.NCCL_SETUP):
            # Process ids repeat across containers, so each address holds until the process states another.
            process = (fact.file, name, fact.speaker.pid)
            if fact in own:
                current[process] = own[fact]
            address = current.get(process)
            fact.host = address and (f"{name} ({address})" if name else address)


def _merge_aliases(log: Log, facts: list[Fact]) -> None:
    """Ray and DeepSpeed call a host by its address, NCCL by its name."""
    named = [(fact.speaker.alias, fact.host) for fact in facts if fact.host != fact.speaker.alias]
    for fact in log.all(lines.BOOTSTRAP, lines.SOCKET_INTERFACES):
        named += [(one.address, fact.host) for one in interfaces(fact["listed"])]
    names = _unambiguous(named)
    for fact in facts:
        if fact.host == fact.speaker.alias:
            fact.host = names.get(fact.host, fact.host)


def _read_failure_summaries(log: Log) -> None:
    """torchrun gives the full name of a host that NCCL knows by its first label."""
    known = {fact.host for fact in log.all(*log.facts)}
    last: Fact | None = None
    for fact in log.all(lines.FAILURE_HOST, lines.FAILURE_RANK, lines.FAILURE_STATUS):
        if fact.kind is lines.FAILURE_HOST:
            last = fact
        elif last and last.precedes(fact) and fact.line - last.line <= 4:
            name = last["name"]
            short = name if name in known or is_address(name) else name.partition(".")[0]
            split = any(host and host.startswith(f"{short} (") for host in known)
            fact.host = fact.host or (None if split or short == "localhost" else short)


def _spread(log: Log, facts: list[Fact]) -> None:
    by_pid = _unambiguous((fact.speaker.pid or fact["pid"], fact.host) for fact in facts)
    by_task = _unambiguous(((f.file, f.speaker.task), f.host) for f in facts if f.speaker.task[:1].isdigit())
    by_rank = _unambiguous(ranks_and_hosts(log))
    # A log of several hosts may name just one, in the summary of its launcher or in Ray's prefix.
    by_file = _unambiguous(
        (f.file, f.host) for f in facts if f.kind in lines.NCCL_SETUP and not f.speaker.ray
    )
    last_host: dict[File, str] = {}
    for fact in facts:
        fact.host = (
            fact.host
            or by_pid.get(fact.speaker.pid or fact["pid"])
            or by_task.get((fact.file, fact.speaker.task))
            or by_rank.get(fact.rank)
            or (by_file.get(fact.file) if fact.rank is None else None)
        )
        if fact.speaker.host and fact.host:
            last_host[fact.file] = fact.host
        elif fact.kind is lines.NCCL_VERSION and fact["banner"]:  # older releases print it with no frame
            fact.host = fact.host or last_host.get(fact.file)


def ranks_and_hosts(log: Log) -> list[tuple[int | None, str | None]]:
    """Only in a communicator of the whole world is NCCL's rank the global one."""
    pairs = [(fact.rank, fact.host) for fact in log.all(*log.facts) if fact.rank is not None]
    whole = [fact for fact in log.all(lines.COMMUNICATOR) if int(fact["size"]) == log.world_size]
    return [*pairs, *((int(fact["rank"]), fact.host) for fact in whole + log.all(lines.FAILURE_RANK))]
