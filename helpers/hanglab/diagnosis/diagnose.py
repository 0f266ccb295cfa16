"""From evidence to an outcome and its findings, root cause first."""

import signal
from dataclasses import replace

from hanglab.diagnosis.calls.mismatches import explain_disagreement, explain_leftovers, explain_stuck
from hanglab.diagnosis.delays.stragglers import explain_delay, explain_late_arrival
from hanglab.diagnosis.explanation import Explanation, explain
from hanglab.diagnosis.failures import deaths, stops
from hanglab.diagnosis.failures.lost_threads import explain_lost_thread
from hanglab.diagnosis.ledger import Ledger
from hanglab.diagnosis.network.gloo_transport import explain_hosts
from hanglab.diagnosis.script import Source
from hanglab.diagnosis.startup.joining import explain_rendezvous
from hanglab.diagnosis.waiting import Hold, holds_of, is_deadlocked, merge
from hanglab.model import phrases
from hanglab.model.evidence import Call, Evidence, Stop, Worker
from hanglab.model.findings import Finding, Outcome
from hanglab.model.garbage import without_collection
from hanglab.model.report import Verdict, Wait

# Ranks of a healthy job wait for each other all the time. At a stop, only a longer wait is worth a finding.
NOTABLE_WAIT = 5.0


@without_collection()
def diagnose(evidence: Evidence) -> Verdict:
    if evidence.gaps:
        return _diagnose_with_gaps(evidence)
    return _diagnose_stopped(evidence, evidence.stop) if evidence.stop else _diagnose_whole(evidence)


def _diagnose_with_gaps(evidence: Evidence) -> Verdict:
    """A call or an exit that is missing may just be unrecorded, so only what a rank raised counts."""
    stood = stops.before(evidence.stop, evidence) if evidence.stop else evidence
    raised = [one for one in stood.workers if one.raised and not deaths.is_victim(one)]
    outcome: Outcome = "unknown"
    if evidence.stop:
        outcome = "stopped"
    elif evidence.stop_reason == "timeout":
        outcome = "timeout"
    elif evidence.launcher_status:
        outcome = "crash"
    status = f" It exited with status {evidence.launcher_status}." if outcome == "crash" else ""
    message = f"The job could not be observed in full. {' '.join(evidence.gaps[:3])}{status}"
    found = [*deaths.explain_deaths(stood, raised), explain("not-observed", message, (), {}, ()).as_warning()]
    return Verdict(outcome, tuple((one if outcome == "crash" else one.as_warning()).finding for one in found))


def _diagnose_stopped(evidence: Evidence, stop: Stop) -> Verdict:
    """A fault from before the stop is still the job's outcome."""
    stood = stops.before(stop, evidence)
    if evidence.stop_reason == "finished" and not evidence.launcher_status and _was_over(evidence, stop):
        return _diagnose_whole(evidence)
    verdict = _diagnose_whole(replace(stood, stop_reason="interrupted"))
    is_old = all(wait.call.started < stop.time for wait in verdict.waits)
    if verdict.outcome == "crash" or (verdict.outcome == "hang" and is_old):
        return verdict

    ledger = Ledger(stood)
    waiting = {rank for wait in verdict.waits for rank in wait.ranks}
    waited = max((one.still_for for one in stood.workers if one.rank in waiting), default=0.0)
    if (
        verdict.waits
        and is_old
        and (waited >= NOTABLE_WAIT or explain_lost_thread(ledger, list(verdict.waits)))
    ):
        earlier = verdict.findings
    else:
        # Signal handlers make calls of their own, out of step with the ranks that have yet to run theirs.
        found = explain_disagreement(ledger, Source(evidence.sources))
        is_earlier = found and all(call.started < stop.time - stops.SPREAD for call in found.divergence)
        earlier = (found.as_warning().finding,) if found and is_earlier else ()
    return Verdict(
        "stopped", (*earlier, stops.explain_stop(stop, evidence, stood).finding), (), verdict.waits
    )


def _was_over(evidence: Evidence, stop: Stop) -> bool:
    """An earlier job of the command, which the stop did not touch."""
    return all(one.ended is not None and one.ended < stop.time - stops.SPREAD for one in evidence.workers)


def _diagnose_whole(evidence: Evidence) -> Verdict:
    ledger, source = Ledger(evidence), Source(evidence.sources)
    holds = {rank: holds_of(worker, ledger) for rank, worker in ledger.workers.items()}
    waits = merge(hold for of_rank in holds.values() for hold in of_rank)
    failed = [worker for worker in evidence.workers if deaths.has_failed(worker)]
    finished = bool(evidence.workers) and all(worker.ended is not None for worker in evidence.workers)
    outcome: Outcome

    if failed or (evidence.launcher_status and evidence.stop_reason == "finished"):
        outcome = _outcome_of_failure(evidence, ledger, failed, waits)
        found = _explain_failure(ledger, source, failed, waits, holds)
    elif is_deadlocked(ledger, holds, source):
        outcome, found = "hang", _explain_standstill(ledger, source, waits, holds)
    elif finished and evidence.stop_reason in ("finished", None):
        outcome, found = _judge_finished(ledger, source)
    elif evidence.stop_reason == "timeout":
        outcome = "timeout"
        found = _explain_standstill(ledger, source, waits, holds) or [_explain_nothing_seen(evidence)]
    else:
        outcome = "unknown"
        found = _explain_standstill(ledger, source, waits, holds) if waits else []
        found = [one.as_warning() for one in found or [_explain_nothing_seen(evidence)]]

    cause = found[0].finding.cause if found else None
    if outcome not in ("ok", "wrong") and (deeper := explain_hosts(evidence, cause)):
        found = [deeper.as_warning() if outcome == "unknown" else deeper]

    divergence = next((one.divergence for one in found if one.divergence), ())
    if outcome == "crash" and not divergence:  # the first calls that the dead rank left unanswered
        divergence = tuple(of_rank[0].call for of_rank in holds.values() if of_rank and of_rank[0].awaited)
    findings = tuple(_with_hosts(one.finding, ledger) for one in found)
    return Verdict(outcome, findings, divergence, tuple(waits))


def _outcome_of_failure(
    evidence: Evidence, ledger: Ledger, failed: list[Worker], waits: list[Wait]
) -> Outcome:
    """When one node stops a stuck job, the other nodes' ranks crash. That is not how the job failed."""
    stopped_first = (
        evidence.stop_reason in ("hang", "timeout")
        and all(map(deaths.is_victim, failed))
        and not any("timed out" in (one.raised.message.lower() if one.raised else "") for one in failed)
        and any(worker.ended is None and not worker.torn_down for worker in evidence.workers)
        and len({worker.host for worker in evidence.workers}) > 1
    )
    if not stopped_first:
        return "crash"
    unmatched = {rank for wait in waits if ledger.awaited(wait.call) is not None for rank in wait.ranks}
    everyone = all(one.rank in unmatched or deaths.has_left(one) for one in evidence.workers)
    return "hang" if everyone and len(ledger.workers) == evidence.world_size else "timeout"


def _explain_failure(
    ledger: Ledger, source: Source, failed: list[Worker], waits: list[Wait], holds: dict[int, list[Hold]]
) -> list[Explanation]:
    evidence = ledger.evidence
    culprits = [worker for worker in failed if not deaths.is_victim(worker)]
    if not culprits:
        late = explain_late_arrival(ledger)
        found = [late] if late else _explain_standstill(ledger, source, waits, holds)
        if failed and (not found or found[0].finding.cause == "stalled-transport"):
            return deaths.explain_deaths(evidence, [min(failed, key=deaths.time_of_failure)])
        return found or [_explain_launcher(evidence)]

    own = deaths.explain_deaths(evidence, culprits)
    # An error that names its cause outranks the mismatch that it leaves behind.
    if own[0].finding.cause not in ("rank-raised", "rank-killed"):
        return own
    mismatch = explain_disagreement(ledger, source)
    if mismatch and any(_is_aftermath(call, culprits) for call in mismatch.divergence):
        mismatch = None
    if mismatch:
        # gloo aborts a rank that gets too many bytes, and torch chokes on the data of another call.
        others = [one for one in culprits if not _died_of_mismatch(one, bool(ledger.first_clash))]
        own = deaths.explain_deaths(evidence, others)
    rendezvous = explain_rendezvous(ledger)
    if rendezvous and rendezvous.finding.confidence != "certain":
        rendezvous = None
    return [one for one in (rendezvous or mismatch, *own) if one]


def _died_of_mismatch(worker: Worker, calls_clash: bool) -> bool:
    inside_torch = bool(worker.raised and worker.stack and not worker.stack[-1].user)
    return worker.exit_code == -signal.SIGABRT or (calls_clash and inside_torch)


def _is_aftermath(call: Call, culprits: list[Worker]) -> bool:
    """Survivors that clean up, say with a barrier in `finally`, may well fall out of step."""
    first_death = min(map(deaths.time_of_failure, culprits))
    return bool(call.site.handling) or (call.started > first_death and all(one.raised for one in culprits))


def _explain_standstill(
    ledger: Ledger, source: Source, waits: list[Wait], holds: dict[int, list[Hold]]
) -> list[Explanation]:
    if rendezvous := explain_rendezvous(ledger):
        return [rendezvous]
    if lost_thread := explain_lost_thread(ledger, waits):
        return [lost_thread]
    disagreement = explain_disagreement(ledger, source)
    if disagreement and (ledger.first_clash or ledger.contested):
        return [disagreement]
    stuck = explain_stuck(ledger, source, waits, holds) or explain_delay(ledger, waits)
    if disagreement and stuck and stuck.finding.cause == "stalled-transport":
        return [disagreement]  # DETAIL refuses calls that the transport would have carried
    return [one for one in (disagreement, stuck) if one]


def _judge_finished(ledger: Ledger, source: Source) -> tuple[Outcome, list[Explanation]]:
    evidence = ledger.evidence
    if mismatch := explain_rendezvous(ledger) or explain_disagreement(ledger, source):
        return "wrong", [mismatch]
    if len(ledger.workers) < (evidence.world_size or 0) or any(one.torn_down for one in evidence.workers):
        return "unknown", [_explain_nothing_seen(evidence).as_warning()]
    found = explain_leftovers(ledger, source)
    return "wrong" if any(one.finding.severity == "error" for one in found) else "ok", found


def _explain_launcher(evidence: Evidence) -> Explanation:
    lines = [line.strip() for line in evidence.launcher_output.splitlines() if line.strip()][-3:]
    cause = deaths.known_cause(evidence.launcher_output) or "launch-failed"
    when = "although no rank failed" if evidence.workers else "before any rank started"
    message = f"The launcher exited with status {evidence.launcher_status} {when}."
    return explain(cause, " ".join([message, *lines[-1:]]), (), {}, lines)


def _explain_nothing_seen(evidence: Evidence) -> Explanation:
    seen = {worker.rank for worker in evidence.workers}
    unseen = [rank for rank in range(evidence.world_size or 0) if rank not in seen]
    fix = None
    if not seen:
        message = (
            "No rank was observed: no process had started as a torchrun worker or called init_process_group."
        )
        fix = (
            "If the job had time to start, check that its Python processes inherit PYTHONPATH and don't run "
            "with -I, -E or -S. With several nodes, check that every node was started."
        )
    elif unseen:
        message = (
            f"{phrases.ranks(unseen, 'was', 'were')} not observed. Nothing is wrong with the others' calls."
        )
    else:
        message = "The job had not finished, and no rank was waiting for another."
        fix = "Let it run on, or look again with `hanglab show`."
    return explain("too-little-evidence", message, (), {}, (), certain=False, fix=fix)


def _with_hosts(finding: Finding, ledger: Ledger) -> Finding:
    """Hosts are worth naming only when there are several."""
    workers = ledger.evidence.workers
    if finding.hosts or len({worker.host for worker in workers}) < 2:
        return finding
    suspects = set(finding.ranks)
    return replace(finding, hosts=tuple(sorted({one.host for one in workers if one.rank in suspects})))
