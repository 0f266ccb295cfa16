"""Timeouts other than a NCCL collective's: gloo's, the store's and monitored_barrier's."""

import re

from hanglab.diagnosis.quoting import cite, on, ranks_of, who, whom
from hanglab.diagnosis.sides import sides, suspects_among
from hanglab.messages import lines
from hanglab.messages.log import Log
from hanglab.messages.tracebacks import JOINING
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.facts import Fact
from hanglab.model.findings import Finding

_POINT_TO_POINT = {"send", "recv", "isend", "irecv", "send_object_list", "recv_object_list"}


def _call(fact: Fact) -> str:
    return fact.trace.call or "" if fact.trace else ""


def monitored_barrier(log: Log) -> Finding | None:
    facts = log.all(lines.BARRIER_MISSED)
    if not facts:
        return None
    absent = {int(rank) for rank in re.findall(r"\d+", facts[0]["absent"])}
    message = f"{phrases.sentence(phrases.ranks(absent))} did not reach monitored_barrier before its timeout."
    return cite(Cause.ABSENT_RANK, message, facts, ranks=absent, hosts=())


def gloo_timeout(log: Log) -> Finding | None:
    expired = log.all(lines.GLOO_TIMEOUT)
    if not expired:
        return None
    # The first rank to give up closes its connections, and the others' tracebacks then show where they were.
    waiting = [*expired, *log.all(lines.PEER_LOST, lines.STORE_TIMEOUT)]
    by_call = sides(filter(_call, waiting), _call)
    parts = sorted(by_call.values(), key=lambda facts: len(ranks_of(facts)))
    where = "; ".join(f"{whom(part)} in {_call(part[0])}" for part in parts[:4])
    quoted = [*(part[0] for part in parts), *waiting]
    if len(parts) > 1 and not set(by_call) <= _POINT_TO_POINT:
        cause = Cause.UNMATCHED_P2P if set(by_call) & _POINT_TO_POINT else Cause.COLLECTIVE_MISMATCH
        cause = Cause.GROUP_CREATION_MISMATCH if "new_group" in by_call else cause
        return cite(
            cause,
            f"gloo's timeout found the ranks in different calls: {where}.",
            quoted,
            likely=True,
            ranks=suspects_among(map(ranks_of, parts)),
        )
    silent = set(range(log.world_size or max(log.ranks, default=0) + 1)) - ranks_of(waiting)
    if len(ranks_of(waiting)) > 1 and parts and set(by_call) <= _POINT_TO_POINT:
        cause = Cause.SEND_RECV_CYCLE if len(parts) == 1 and not silent else Cause.WRONG_PEER
        return cite(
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
    return cite(Cause.ABSENT_RANK, message, quoted, likely=True, ranks=silent, hosts=())


def store_timeout(log: Log) -> Finding | None:
    if facts := log.all(lines.UNIQUE_ID_TIMEOUT):
        # The message numbers ranks within the group.
        in_world = all(fact.rank in (None, int(fact["rank"])) for fact in facts)
        waiting = {int(fact["rank"]) if fact.rank is None else fact.rank for fact in facts}
        return cite(
            Cause.ABSENT_RANK,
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
    facts = log.all(lines.STORE_TIMEOUT)
    if creating := [fact for fact in facts if _call(fact) == "new_group"]:
        message = (
            f"{who(creating)} timed out in new_group, waiting for members that never made the same call."
        )
        return cite(Cause.GROUP_CREATION_MISMATCH, message, creating, likely=True)
    if finished := log.all(lines.EXIT_BARRIER) if facts else []:
        return cite(
            Cause.STRAGGLER,
            f"The workers{on(finished)} finished, and torchrun timed out waiting for those of another node.",
            [*finished, *facts],
            likely=True,
            fix="Read the other nodes' logs. If one has work of its own at the end, put a barrier after it.",
        )
    if joining := [fact for fact in facts if _call(fact) in JOINING]:
        message = f"{who(joining)} timed out in {_call(joining[0])}, waiting for ranks that never joined."
        return cite(Cause.RENDEZVOUS_INCOMPLETE, message, joining, likely=True, ranks=())
    return None


def store_wait(log: Log) -> Finding | None:
    """A wait on the store that ran out, in a call that the log doesn't name or that no rule knows."""
    facts = [*log.all(lines.STORE_TIMEOUT), *log.unrecovered(log.all(lines.STORE_WAIT_EXPIRED))]
    if not facts or any(fact.kind in (lines.PEER_LOST, lines.NCCL_ERROR) for fact in log.failures):
        return None
    waited = f"{who(facts)} timed out on the store, waiting for another rank"
    if log.prefixed_ranks or log.all(lines.ALL_JOINED, *lines.NCCL_SETUP) or any(map(_call, facts)):
        message = f"{waited} that had joined the job, but was busy, dead or in another branch."
        return cite(Cause.ABSENT_RANK, message, facts, likely=True, ranks=(), hosts=())
    message = f"{waited}. Nothing shows that the job had started, so that rank probably never joined."
    return cite(Cause.RENDEZVOUS_INCOMPLETE, message, facts, likely=True, ranks=())


def watchdog_stuck(log: Log) -> Finding | None:
    facts = log.all(lines.WATCHDOG_STUCK)
    if not facts:
        return None
    seconds = next((f" for {fact['seconds']} s" for fact in facts if fact["seconds"]), "")
    return cite(
        Cause.STRAGGLER,
        f"The watchdog thread of {whom(facts)} was stuck{seconds}: a CUDA or NCCL call hung, or another"
        " thread held the GIL.",
        facts,
        likely=True,
        fix=(
            "Take that rank's stack with `py-spy dump --native`, and check dmesg for Xid errors. If the pause"
            " is legitimate, raise TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC."
        ),
    )
