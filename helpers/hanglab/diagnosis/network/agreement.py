"""Things that all hosts must agree on: the transport, and NCCL's version."""

from collections import defaultdict
from collections.abc import Mapping

from hanglab.diagnosis.network import host_facts
from hanglab.diagnosis.quoting import cite, names, on
from hanglab.diagnosis.sides import sides
from hanglab.messages import lines
from hanglab.messages.log import Log
from hanglab.model.causes import Cause
from hanglab.model.facts import Fact
from hanglab.model.findings import Finding

# From this release on NCCL connects at the first collective, so "Init COMPLETE" proves no connection.
LAZY_SINCE = (2, 22)


def _process(fact: Fact) -> tuple[str, str | None]:
    return fact.host or fact.file.name, fact.speaker.pid


def _in_no_trouble(log: Log) -> set[tuple[str, str | None]]:
    """Processes that connected, or had nobody to connect to. People paste the run that works, too."""
    done = {_process(fact) for fact in log.all(lines.INIT_COMPLETE)}
    if any(host_facts.version(fact) >= LAZY_SINCE for fact in log.all(lines.NCCL_VERSION)):
        done &= {_process(fact) for fact in log.all(lines.CONNECTED)}
    sizes: dict[tuple[str, str | None], set[str]] = defaultdict(set)
    for fact in log.all(lines.COMMUNICATOR):
        sizes[_process(fact)].add(fact["size"])
    return done | {process for process, seen in sizes.items() if seen == {"1"}}


def on_hosts(values: Mapping[str, str]) -> str:
    """Such as "IB on node-b; Socket on node-a and node-c", the rarest first."""
    ordered = sorted(sides(values, values.__getitem__).items(), key=lambda item: (len(item[1]), item[0]))
    return "; ".join(f"{value} on {names(members)}" for value, members in ordered[:4])


def transports_differ(log: Log) -> Finding | None:
    fine = _in_no_trouble(log)
    chosen = host_facts.transport_facts(log, lambda fact: _process(fact) not in fine)
    if not host_facts.odd_transports({host: host_facts.transport(fact) for host, fact in chosen.items()}):
        # Hosts that had connected are compared only if communication failed, and not just a script.
        if all(fact.kind in lines.LAUNCHER_LINES for fact in log.failures):
            return _transports_of_unnamed_hosts(log)
        chosen = host_facts.transport_facts(log)
    used = {host: host_facts.transport(fact) for host, fact in chosen.items()}
    odd = host_facts.odd_transports(used)
    if not odd:
        return _transports_of_unnamed_hosts(log)
    usual = next(host for host in used if host not in odd)
    lacking = [host for host, name in used.items() if name == "Socket"]
    why = [fact for fact in log.all(lines.NO_IB_DEVICE) if fact.host in lacking][:1]
    why += [f for f in log.all(lines.SETTING) if f["name"] in ("NCCL_IB_DISABLE", "NCCL_NET")][:2]
    cure = (
        f"get RDMA working on {names(lacking)} too (ibv_devinfo must list an active port there, inside the"
        " container)"
    )
    return cite(
        Cause.TRANSPORT_MISMATCH,
        f"The hosts chose different transports: {on_hosts(used)}. NCCL picks one on each host without asking"
        " the others, and different transports can't connect, so the job stops where it first crosses"
        " hosts.",
        [chosen[odd[0]], chosen[usual], *why, *(chosen[host] for host in odd)],
        likely=any(_process(chosen[host]) in fine or not chosen[host].host for host in (odd[0], usual)),
        ranks=(),
        hosts=odd,
        fix=(
            "Set NCCL_NET=Socket (or NCCL_IB_DISABLE=1) on every host. For full speed, "
            f"{cure if lacking else 'install the same network plugin on every host'}."
        ),
    )


def _transports_of_unnamed_hosts(log: Log) -> Finding | None:
    """A log that was retyped or masked until its hosts look alike."""
    stated = {host_facts.transport(fact): fact for fact in reversed(log.all(lines.NETWORK))}
    if (
        len(stated) < 2
        or log.all(lines.INIT_COMPLETE)
        or len(host_facts.by_host(log.all(lines.NETWORK), log)) > 1
    ):
        return None
    return cite(
        Cause.TRANSPORT_MISMATCH,
        f"The log shows different transports, {names(sorted(stated))}, and no start-up that completed. It "
        "doesn't tell the hosts apart, but if these lines are from one run, its hosts can't connect.",
        list(stated.values()),
        likely=True,
    )


def versions_differ(log: Log) -> Finding | None:
    stated = host_facts.version_facts(log)
    loaded = {host: {host_facts.version(fact) for fact in facts} for host, facts in stated.items()}
    # One process may load two copies, so hosts differ only if no version is common to all.
    if loaded and not set.intersection(*loaded.values()):
        first = {host: host_facts.version(facts[0]) for host, facts in stated.items()}
        odd = host_facts.odd_versions(first)
        completed = set(host_facts.by_host(log.all(lines.INIT_COMPLETE), log))
        harmless = not log.failures and completed >= set(stated)
        return cite(
            Cause.NCCL_VERSION_MISMATCH,
            "The hosts run different NCCL versions: "
            f"{on_hosts({host: host_facts.version_text(number) for host, number in first.items()})}. "
            + (
                "Start-up completed, but a collective may still fail."
                if harmless
                else "All ranks need the same one."
            ),
            [stated[host][0] for host in (odd[0], *(host for host in stated if host not in odd[:1]))],
            likely=not log.all(lines.VERSIONS_REFUSED, lines.BOOTSTRAP_TRUNCATED),
            severity="warning" if harmless else "error",
            ranks=(),
            hosts=odd,
        )
    if refused := log.all(lines.VERSIONS_REFUSED):
        fact = refused[0]
        return cite(
            Cause.NCCL_VERSION_MISMATCH,
            f"Rank {fact['rank']} runs NCCL version {_decoded(fact['code'])} and rank {fact['other_rank']} "
            f"runs {_decoded(fact['other_code'])}. All ranks need the same one.",
            refused,
            ranks=(int(fact["rank"]), int(fact["other_rank"])),
        )
    return None


def _decoded(code: str) -> str:
    return host_facts.version_text((int(code[0]), int(code[1:3]), int(code[3:])))


def wire_mismatch(log: Log) -> Finding | None:
    """What a disagreement looks like in the log of just one side."""
    if facts := log.all(lines.FAMILIES_DIFFER):
        return cite(
            Cause.TRANSPORT_MISMATCH,
            f"gloo{on(facts)} was asked to connect an IPv4 address to an IPv6 one: the hosts chose interfaces"
            " of different address families.",
            facts,
            fix=(
                "Set GLOO_SOCKET_IFNAME on every host to an interface of the same family; `ip -br addr` lists"
                " them."
            ),
        )
    if facts := log.all(lines.WRONG_SOCKET_TYPE):
        return cite(
            Cause.TRANSPORT_MISMATCH,
            f"NCCL{on(facts)} was called on another kind of connection than it expected. That happens when "
            "one host uses InfiniBand and another sockets.",
            facts,
            likely=True,
        )
    if facts := log.all(lines.ADAPTER_COUNTS_DIFFER):
        return cite(
            Cause.TRANSPORT_MISMATCH,
            f"NCCL found {facts[0]['least']} adapters on some hosts and {facts[0]['most']} on others.",
            facts,
            fix="Find the host whose adapter is down with ibstat, or give every host the same NCCL_IB_HCA.",
        )
    if facts := log.unrecovered(log.all(lines.RAS_VERSIONS_DIFFER)):
        ours, theirs, peer = (facts[0][name] for name in ("ours", "theirs", "peer"))
        message = f"NCCL{on(facts)} is version {ours}, and its peer {peer} has {theirs}."
        return cite(Cause.NCCL_VERSION_MISMATCH, f"{message} All ranks need the same one.", facts)
    if facts := log.all(lines.BOOTSTRAP_TRUNCATED):
        return cite(
            Cause.NCCL_VERSION_MISMATCH,
            f"NCCL's start-up{on(facts)} got a message of the wrong size. Different NCCL versions do that; so"
            " do ranks that disagree about a group. Compare each host's 'NCCL version' line under"
            " NCCL_DEBUG=INFO.",
            facts,
            likely=True,
        )
    return None
