"""NCCL watchdog timeouts: who is missing, or who is in another collective."""

from collections.abc import Callable, Hashable

from hanglab.diagnosis.delays.stalls import Stall, first_stalls
from hanglab.diagnosis.quoting import cite
from hanglab.diagnosis.sides import sides, suspects_among
from hanglab.messages import lines
from hanglab.messages.attribution import ranks_and_hosts
from hanglab.messages.log import Log
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.facts import Fact
from hanglab.model.findings import Finding

POINT_TO_POINT = ("SEND", "RECV", "COALESCED")
EQUAL_SIZED = ("ALLREDUCE", "BROADCAST", "REDUCE", "_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")
FEW_CALLS = 100  # that a rank may have queued; old releases report any of them
RECORDER = "TORCH_NCCL_TRACE_BUFFER_SIZE=2000 TORCH_NCCL_DUMP_ON_TIMEOUT=1"


def _split(stalls: list[Stall], key: Callable[[Stall], Hashable]) -> list[list[Stall]]:
    """The smallest part first."""
    return sorted(sides(stalls, key).values(), key=len)


def _ranks(stalls: list[Stall]) -> set[int]:
    return {stall.rank for stall in stalls}


def _is_one_group(stalls: list[Stall]) -> bool:
    """Sibling groups can share a label, but then members repeat, or their ranks are not in one order."""
    members = [stall.member for stall in stalls]
    labelled = bool(stalls[0].group) or all(stall.member == stall.rank for stall in stalls)
    return labelled and members == sorted(set(members))


def _far_apart(stalls: list[Stall]) -> bool:
    """A group's calls pair up in order, so its members can't be stuck many calls apart."""
    calls = (stall.fact for stall in stalls if stall.fact["op"] not in POINT_TO_POINT)
    numbers = [int(fact["seq"]) for fact in calls if fact["seq"]]
    return bool(numbers) and max(numbers) - min(numbers) > max(FEW_CALLS, max(numbers) // 100)


def calls_disagree(log: Log) -> Finding | None:
    stalls = first_stalls(log)
    if not log.all(lines.GROUP_STATUS) and _far_apart(stalls):
        return None
    groups = filter(_is_one_group, _split(stalls, lambda stall: stall.group))
    return next(filter(None, map(_disagreement, groups)), None)


def collective_timeout(log: Log) -> Finding | None:
    stalls = first_stalls(log)
    if not stalls:
        facts = log.all(lines.WORK_TIMEOUT) or [
            fact for fact in log.all(lines.DUMP_SIGNAL) if fact["source"] or fact["own"]
        ]
        what = facts[0]["op"] if facts else ""
        source = f" on rank {facts[0]['source']}" if facts and facts[0]["source"] else ""
        message = (
            f"{what or 'A collective'} hit the watchdog's timeout{source}, but the log doesn't show who was"
            " missing."
        )
        return _absent(log, message, facts, set()) if facts else None
    if calls_disagree(log):
        return None
    if not log.all(lines.GROUP_STATUS) and _far_apart(stalls):
        return _several_groups(log, _split(stalls, lambda stall: stall.fact["seq"]), named=False)
    groups = _split(stalls, lambda stall: stall.group)
    return _missing_member(log, stalls) if len(groups) == 1 else _several_groups(log, groups)


def _described(parts: list[list[Stall]], *, with_group: bool = False) -> str:
    def where(stall: Stall) -> str:
        return f" on {f'group {stall.group}' if stall.group else 'the default group'}" if with_group else ""

    return "; ".join(f"{phrases.ranks(_ranks(part))} in {part[0].call}{where(part[0])}" for part in parts[:4])


def _disagreement(group: list[Stall]) -> Finding | None:
    known = [stall for stall in group if stall.fact["op"] and stall.fact["op"] not in POINT_TO_POINT]
    parts = _split(known, lambda stall: (stall.fact["op"], stall.fact["seq"]))
    cause, what = Cause.COLLECTIVE_MISMATCH, "different collectives"
    if len(parts) == 1 and known[0].fact["op"] in EQUAL_SIZED:
        parts = _split([stall for stall in known if stall.fact["numel"]], lambda stall: stall.fact["numel"])
        cause, what = Cause.SHAPE_MISMATCH, "one collective with different sizes"
    if len(parts) < 2:
        return None
    odd = suspects_among(parts)
    in_step = len({stall.fact["seq"] for stall in known}) == 1
    barrier = any((stall.fact["op"], stall.fact["numel"]) == ("ALLREDUCE", "1") for stall in known)
    return cite(
        Cause.COLLECTIVE_MISMATCH if barrier else cause,
        f"The watchdog's timeout found the ranks in {what}: {_described(parts)}."
        + (" NCCL's barrier is an ALLREDUCE of 1 element." if barrier else ""),
        [part[0].fact for part in parts],
        likely=not in_step or cause == Cause.SHAPE_MISMATCH,
        ranks=_ranks(odd),
        hosts=(stall.fact.host for stall in odd),
    )


def _several_groups(log: Log, groups: list[list[Stall]], *, named: bool = True) -> Finding:
    where = "process groups" if named else "collectives, too far apart to be of one process group"
    message = (
        f"The watchdog's timeout found ranks in different {where}:"
        f" {_described(groups, with_group=named)}. SeqNum counts within a group, so the numbers can't be"
        " compared. Either the ranks use the groups in different orders, or all wait for a rank that is not"
        " in this log."
    )
    facts = [group[0].fact for group in groups]
    fix = f"Use groups that share ranks in one order on every rank. {_rerun(log)}"
    return cite(Cause.CROSS_GROUP_ORDER, message, facts, likely=True, ranks=(), hosts=(), fix=fix)


def _least_world(log: Log) -> int:
    """torchrun stops every worker but the one that failed, which counts the workers of one host."""
    exits = log.all(lines.FIRST_EXIT)[:1]
    stopped = {fact["pid"] for fact in log.all(lines.TORN_DOWN) if exits and fact.precedes(exits[0])}
    signalled = {int(fact["rank"]) for fact in log.all(lines.DUMP_SIGNAL)}
    return max(log.world_size or 0, len(stopped) + 1, max(log.ranks | signalled, default=0) + 1)


def _missing_member(log: Log, stalls: list[Stall]) -> Finding:
    first, waiting = max(stalls, key=lambda stall: bool(stall.fact["op"])), _ranks(stalls)
    facts, seq = [stall.fact for stall in stalls], first.fact["seq"]
    seconds = f" after {int(first.fact['ms']) // 1000} s" if first.fact["ms"] else ""
    seen = f"{phrases.sentence(phrases.ranks(waiting))} hit the watchdog's timeout{seconds} in {first.call}"
    if any(stall.call != first.call for stall in stalls if stall.fact["op"] or stall.fact["seq"] != seq):
        seen = f"The watchdog's timeout found {_described(_split(stalls, lambda stall: stall.call))}"
    if any(fact["merged"] for fact in log.all(lines.RAY)) or (log.under_ray and len(stalls) == 1):
        why = (
            "Ray merges lines that differ only in their numbers, so this log can't show which rank is"
            " missing."
        )
        return _absent(log, f"{seen}. {why}", facts, set())
    if lines.WORK_TIMEOUT in log.trimmed:
        return _absent(log, f"{seen}. There are too many such lines to tell who is missing.", facts, set())
    if any(stall.member != stall.rank for stall in stalls):
        members = phrases.ranks(stall.member for stall in stalls)
        group = f"process group {first.group}" if first.group else "a subgroup"
        why = (
            f"as {members} of {group}. The log doesn't list that group's members; look at those that are"
            " silent."
        )
        return _absent(log, f"{seen}, {why}", facts, set())

    world = max(_least_world(log), max(waiting) + 1)
    if first.group and first.group != "1":  # frameworks often make group 1 as a copy of the world
        world = max(waiting) + 1
        seen += f" on process group {first.group}"
    silent = set(range(world)) - waiting
    if not silent and len(waiting) > 1:
        return _all_agree(log, seen, facts, counted=log.world_size == len(waiting))
    if not silent:
        return _absent(
            log, f"{seen}. The log shows no other rank, so it can't tell who is missing.", facts, set()
        )
    none_from = f"{phrases.ranks(silent, 'reports', 'report')} no timeout"
    if len(waiting) == 1 and len(silent) > 1 and (log.world_size or log.ranks - waiting):
        why = (
            f"and it is alone: {none_from}. A lone rank is often the faulty one, in a collective that the"
            " others never made; it may also just have timed out first."
        )
        return _absent(log, f"{seen}, {why}", facts, waiting)
    if len(silent) > 1 and len(silent) >= len(waiting) and not silent & log.ranks:
        why = (
            f"The log holds nothing from {phrases.ranks(silent)}: add the other hosts' logs to see who"
            " is missing."
        )
        return _absent(log, f"{seen}. {why}", facts, set())
    if len(silent) > 1 and len(silent) >= len(waiting) and (unheard := silent - log.ranks):
        why = (
            f"but the log holds nothing from {phrases.ranks(unheard)}: add the other hosts' logs to see who "
            "is missing."
        )
        return _absent(log, f"{seen}. {phrases.sentence(none_from)}, {why}", facts, set())
    why = "and so probably never made that call, being in another branch, still busy or dead."
    return _absent(log, f"{seen}. {phrases.sentence(none_from)}, {why}", facts, silent)


def _rerun(log: Log) -> str:
    ray = " and, in the driver, RAY_DEDUP_LOGS=0" if log.under_ray else ""
    return f"Rerun under `hanglab watch`, or with {RECORDER}{ray}, to see every rank's last calls."


def _absent(log: Log, message: str, facts: list[Fact], suspects: set[int]) -> Finding:
    whom = phrases.ranks(suspects) if suspects else "each rank"
    return cite(
        Cause.ABSENT_RANK,
        message,
        facts,
        likely=True,
        ranks=suspects,
        hosts=(host for rank, host in ranks_and_hosts(log) if rank in suspects),
        fix=(
            f"Take the stack of {whom} with `py-spy dump` during the wait. Look for work that only some ranks"
            " do (saving, evaluation, preprocessing) and for uneven numbers of batches; a longer timeout"
            f" helps only if the late rank does arrive. {_rerun(log)}"
        ),
    )


def _all_agree(log: Log, seen: str, facts: list[Fact], *, counted: bool) -> Finding:
    everyone = (
        "That is every rank" if counted else "If that is every rank (the log doesn't give the world size)"
    )
    trial = (
        "Test the network between these hosts with nccl-tests, and check their firewalls."
        if log.on_several_hosts
        else "On one host, try NCCL_P2P_DISABLE=1: if that helps, check PCIe ACS and the IOMMU."
    )
    return cite(
        Cause.STALLED_TRANSPORT,
        f"{seen}. {everyone}, {'so ' * counted}none is missing, and the fault is probably below the script:"
        " the network, a GPU, or peer-to-peer transfers between GPUs.",
        facts,
        likely=True,
        fix=(f"Rerun with NCCL_DEBUG=INFO and pass every host's log. {trial} {_rerun(log)}"),
    )
