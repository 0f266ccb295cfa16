"""Timeouts other than a NCCL collective's: gloo's, the store's and monitored_barrier's."""

import re
from collections import defaultdict

from hanglab.diagnosis.quoting import on, ranks_of, report, who, whom
from hanglab.messages import lines
from hanglab.messages.signature import RANK, signature
from hanglab.messages.tracebacks import JOINING
from hanglab.model import phrases
from hanglab.model.facts import Fact, Log
from hanglab.model.findings import Finding

GLOO_TIMEOUT = signature(
    "operation to complete",
    r"Timed out waiting (?P<ms>\d+)ms for (?:send|recv) operation to complete",
    failure=True,
)
BARRIER_MISSED = signature(
    "failed to pass monitoredBarrier",
    rf"Ranks? (?P<absent>{RANK}(?:, {RANK}){{0,200}}) failed to pass monitoredBarrier",
    failure=True,
)
_EXPIRED = r"(?:Socket Timeout|wait timeout after|Timeout waiting for key)"
UNIQUE_ID_TIMEOUT = signature(
    "is setting up NCCL",
    rf"\[(?P<rank>{RANK})\] is setting up NCCL communicator.{{0,200}}?{_EXPIRED}",
    failure=True,
)
STORE_TIMEOUT = signature(
    "Socket Timeout|wait timeout after|waiting for key", rf"Error: {_EXPIRED}", failure=True
)
STORE_WAIT_EXPIRED = signature("waitForInput", r"waitForInput: socket .{0,300}?timed out after \d+ms")
EXIT_BARRIER = signature("on exit barrier", "Error waiting on exit barrier")
WATCHDOG_STUCK = signature(
    "watchdog got stuck|watchdog hang",
    r"watchdog got stuck for (?P<seconds>\d+) seconds",
    "due to ProcessGroupNCCL watchdog hang",
    failure=True,
)

_POINT_TO_POINT = {"send", "recv", "isend", "irecv", "send_object_list", "recv_object_list"}


def _call(fact: Fact) -> str:
    return fact.trace.call or "" if fact.trace else ""


def monitored_barrier(log: Log) -> Finding | None:
    facts = log.all(BARRIER_MISSED)
    if not facts:
        return None
    absent = {int(rank) for rank in re.findall(r"\d+", facts[0]["absent"])}
    message = f"{phrases.sentence(phrases.ranks(absent))} did not reach monitored_barrier before its timeout."
    return report("absent-rank", message, facts, ranks=absent, hosts=())


def gloo_timeout(log: Log) -> Finding | None:
    expired = log.all(GLOO_TIMEOUT)
    if not expired:
        return None
    # The first rank to give up closes its connections, and the others' tracebacks then show where they were.
    waiting = [*expired, *log.all(lines.PEER_LOST, STORE_TIMEOUT)]
    by_call: dict[str, list[Fact]] = defaultdict(list)
    for fact in waiting:
        if _call(fact):
            by_call[_call(fact)].append(fact)
    parts = sorted(by_call.values(), key=lambda facts: len(ranks_of(facts)))
    where = "; ".join(f"{whom(part)} in {_call(part[0])}" for part in parts[:4])
    quoted = [*(part[0] for part in parts), *waiting]
    if len(parts) > 1 and not set(by_call) <= _POINT_TO_POINT:
        cause = "unmatched-p2p" if set(by_call) & _POINT_TO_POINT else "collective-mismatch"
        cause = "group-creation-mismatch" if "new_group" in by_call else cause
        tied = len(ranks_of(parts[-1])) == len(ranks_of(parts[-2]))
        odd = ranks_of(fact for part in (parts if tied else parts[:-1]) for fact in part)
        return report(
            cause,
            f"gloo's timeout found the ranks in different calls: {where}.",
            quoted,
            likely=True,
            ranks=odd,
        )
    silent = set(range(log.world_size or max(log.ranks, default=0) + 1)) - ranks_of(waiting)
    if len(ranks_of(waiting)) > 1 and parts and set(by_call) <= _POINT_TO_POINT:
        cause = "send-recv-cycle" if len(parts) == 1 and not silent else "wrong-peer"
        return report(
            cause, f"gloo's timeout found {where}, and no call met its other half.", quoted, likely=True
        )
    call = f" in {_call(parts[0][0])}" if parts else ""
    message = f"{who(waiting)} waited{call} until gloo's timeout of {expired[0]['ms']} ms."
    if silent and ranks_of(waiting):
        reports = phrases.sentence(phrases.ranks(silent, "reports", "report"))
        message += f" {reports} no such wait, and probably never made the call."
    else:
        silent = set()
        message += " The log doesn't show for whom: a rank made another call, or none."
    return report("absent-rank", message, quoted, likely=True, ranks=silent, hosts=())


def store_timeout(log: Log) -> Finding | None:
    if facts := log.all(UNIQUE_ID_TIMEOUT):
        # The message numbers ranks within the group.
        in_world = all(fact.rank in (None, int(fact["rank"])) for fact in facts)
        waiting = {int(fact["rank"]) if fact.rank is None else fact.rank for fact in facts}
        return report(
            "absent-rank",
            f"{phrases.sentence(phrases.ranks(waiting))} waited until the timeout for rank 0 of the group to"
            " create the NCCL communicator. Rank 0 never reached the group's first collective: it was still"
            " busy, often with preprocessing or a download, or it took another branch.",
            facts,
            likely=True,
            ranks=(0,) if in_world else (),
            hosts=(),
            fix=(
                "Take rank 0's stack with `py-spy dump` during the wait. If its work is legitimate, do it "
                "before the job, or give init_process_group a longer timeout."
            ),
        )
    facts = log.all(STORE_TIMEOUT)
    if creating := [fact for fact in facts if _call(fact) == "new_group"]:
        message = (
            f"{who(creating)} timed out in new_group, waiting for members that never made the same call."
        )
        return report("group-creation-mismatch", message, creating, likely=True)
    if finished := log.all(EXIT_BARRIER) if facts else []:
        return report(
            "straggler",
            f"The workers{on(finished)} finished, and torchrun timed out waiting for those of another node.",
            [*finished, *facts],
            likely=True,
            fix="Read the other nodes' logs. If one has work of its own at the end, put a barrier after it.",
        )
    if joining := [fact for fact in facts if _call(fact) in JOINING]:
        message = f"{who(joining)} timed out in {_call(joining[0])}, waiting for ranks that never joined."
        return report("rendezvous-incomplete", message, joining, likely=True, ranks=())
    return None


def store_wait(log: Log) -> Finding | None:
    """A wait on the store that ran out, in a call that the log doesn't name or that no rule knows."""
    facts = [*log.all(STORE_TIMEOUT), *log.unrecovered(log.all(STORE_WAIT_EXPIRED))]
    if not facts or any(fact.kind in (lines.PEER_LOST, lines.NCCL_ERROR) for fact in log.failures):
        return None
    waited = f"{who(facts)} timed out on the store, waiting for another rank"
    if log.prefixed_ranks or log.all(lines.ALL_JOINED, *lines.NCCL_SETUP) or any(map(_call, facts)):
        message = f"{waited} that had joined the job, but was busy, dead or in another branch."
        return report("absent-rank", message, facts, likely=True, ranks=(), hosts=())
    message = f"{waited}. Nothing shows that the job had started, so that rank probably never joined."
    return report("rendezvous-incomplete", message, facts, likely=True, ranks=())


def watchdog_stuck(log: Log) -> Finding | None:
    facts = log.all(WATCHDOG_STUCK)
    if not facts:
        return None
    seconds = next((f" for {fact['seconds']} s" for fact in facts if fact["seconds"]), "")
    return report(
        "straggler",
        f"The watchdog thread of {whom(facts)} was stuck{seconds}: a CUDA or NCCL call hung, or another"
        " thread held the GIL.",
        facts,
        likely=True,
        fix=(
            "Take that rank's stack with `py-spy dump --native`, and check dmesg for Xid errors. If the pause"
            " is legitimate, raise TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC."
        ),
    )
