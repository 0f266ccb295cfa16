"""Every rule, in the order of cause before consequence.

A rule runs whenever the evidence holds what it needs and the job is in one of its states, whatever the
source was. What recorded calls prove comes before what messages suggest, and a cause that a message states
comes before the waits and deaths that follow from it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from hanglab.diagnosis.analysis import Analysis, State
from hanglab.diagnosis.calls import mismatches, pipelines, reported_mismatches, skipped_steps
from hanglab.diagnosis.delays import desync, ras, sampled, stragglers, timeouts, unfinished, watchdog
from hanglab.diagnosis.explanation import Explanation
from hanglab.diagnosis.failures import (
    crashes,
    exceptions,
    gpus,
    kills,
    lost_threads,
    memory,
    nccl_reasons,
    stops,
    unknown,
)
from hanglab.diagnosis.network import (
    agreement,
    connections,
    gloo_transport,
    interfaces,
    nccl_settings,
    reachability,
)
from hanglab.diagnosis.startup import duplicates, hostnames, joining, ports, rendezvous
from hanglab.diagnosis.values import batches, drift, key_order, spoiled
from hanglab.messages.log import Log
from hanglab.model.evidence import Observed
from hanglab.model.findings import Finding


class Role(Enum):
    WHOLE = auto()  # the whole story: tried only while nothing is explained; later findings become warnings
    FAULT = auto()  # a fault in itself, whatever else is wrong
    SYMPTOM = auto()  # any fault above can bring it about, and it is then reported as a consequence


@dataclass(frozen=True)
class Rule:
    find: Callable[[Analysis], Explanation | list[Explanation] | None]
    needs: Observed
    when: State
    role: Role = Role.WHOLE


CALLS = Observed.CALLS | Observed.STACKS | Observed.EXITS
NETWORK = CALLS | Observed.SETTINGS

ENDED = State.FINISHED | State.PARTLY_SEEN
STUCK = State.GAVE_UP | State.LAUNCH_FAILED | State.DEADLOCKED | State.OUT_OF_TIME | State.WAITING
MAY_HAVE_CRASHED = State.CRASHED | State.UNRECORDED
IN_TROUBLE = STUCK | MAY_HAVE_CRASHED
IN_ORDER = ENDED | State.RUNNING | State.WAITING | State.OUT_OF_TIME
ALWAYS = IN_TROUBLE | ENDED | State.RUNNING


def _logged(role: Role, find: Callable[[Log], Finding | None], when: State = IN_TROUBLE) -> Rule:
    """A rule that needs only what the job printed."""

    def explain(analysis: Analysis) -> Explanation | None:
        finding = find(analysis.log)
        return Explanation(finding) if finding else None

    return Rule(explain, Observed.MESSAGES, when, role)


RULES = (
    # Ranks that can't reach each other, from their recorded hosts and settings.
    Rule(lambda job: reachability.explain_unresolved(job.evidence), NETWORK, State.NO_OWN_ERROR),
    Rule(lambda job: reachability.explain_missing_interface(job.evidence), NETWORK, State.NO_OWN_ERROR),
    Rule(lambda job: gloo_transport.explain_families(job.evidence), NETWORK, State.NO_OWN_ERROR),
    Rule(lambda job: gloo_transport.explain_interface_counts(job.evidence), NETWORK, State.NO_OWN_ERROR),
    Rule(lambda job: reachability.explain_unreachable(job.evidence), NETWORK, State.NO_OWN_ERROR),
    # What the recorded calls prove.
    Rule(lambda job: stragglers.explain_late_arrival(job.ledger), CALLS, State.GAVE_UP),
    Rule(lambda job: joining.explain_rendezvous(job.ledger), CALLS, STUCK | ENDED),
    Rule(lambda job: lost_threads.explain_lost_thread(job.ledger, job.waits), CALLS, STUCK),
    Rule(pipelines.explain_stages, CALLS, STUCK | ENDED | State.CRASHED),
    Rule(mismatches.explain_blocked_calls, CALLS, STUCK),
    Rule(stragglers.explain_lock, CALLS, State.DEADLOCKED),
    Rule(lambda job: mismatches.explain_disagreement(job.ledger, job.script), CALLS, ENDED),
    Rule(lambda job: mismatches.explain_leftovers(job.ledger, job.script), CALLS, State.FINISHED),
    Rule(skipped_steps.explain_skipped_step, CALLS, ENDED),
    Rule(crashes.own_errors, Observed.EXCEPTIONS, State.CRASHED),
    # Causes that a message states.
    _logged(Role.FAULT, interfaces.missing_interface),
    _logged(Role.FAULT, ports.port_in_use),
    _logged(Role.FAULT, duplicates.duplicate_ranks),
    _logged(Role.FAULT, gpus.duplicate_gpu),
    _logged(Role.FAULT, memory.shared_memory),
    _logged(Role.FAULT, memory.locked_memory),
    _logged(Role.FAULT, agreement.transports_differ),
    _logged(Role.FAULT, agreement.versions_differ),
    _logged(Role.FAULT, nccl_settings.logged_settings_differ),
    _logged(Role.FAULT, interfaces.unreachable_address),
    _logged(Role.FAULT, hostnames.unresolved_hostname),
    _logged(Role.FAULT, reported_mismatches.unused_parameters),
    _logged(Role.FAULT, reported_mismatches.group_rank_mixup),
    _logged(Role.FAULT, gpus.missing_gpu),
    Rule(crashes.mismatch_before_crash, CALLS, State.CRASHED),
    _logged(Role.FAULT, exceptions.command_refused, MAY_HAVE_CRASHED),
    _logged(Role.FAULT, kills.out_of_memory, MAY_HAVE_CRASHED),
    _logged(Role.FAULT, exceptions.rank_raised, MAY_HAVE_CRASHED),
    _logged(Role.FAULT, reported_mismatches.fingerprints_differ),
    _logged(Role.FAULT, exceptions.fatal_error, MAY_HAVE_CRASHED),
    _logged(Role.FAULT, kills.rank_killed, MAY_HAVE_CRASHED),
    # Failures of the GPU, the network and the rendezvous.
    _logged(Role.SYMPTOM, gpus.cuda_failure),
    _logged(Role.SYMPTOM, agreement.wire_mismatch),
    _logged(Role.SYMPTOM, interfaces.unreachable_interface),
    _logged(Role.SYMPTOM, connections.infiniband_error),
    _logged(Role.SYMPTOM, connections.peer_unreachable),
    _logged(Role.SYMPTOM, interfaces.gloo_mesh_failed),
    _logged(Role.SYMPTOM, interfaces.socket_error_under_ray),
    _logged(Role.SYMPTOM, rendezvous.never_filled),
    _logged(Role.SYMPTOM, reported_mismatches.calls_differ),
    _logged(Role.SYMPTOM, reported_mismatches.sizes_differ),
    # Waits: first those that were recorded, then those that a timeout tells of.
    Rule(stragglers.explain_straggler, CALLS, STUCK),
    Rule(nccl_settings.recorded_settings_differ, NETWORK, IN_TROUBLE),
    Rule(stragglers.explain_stall, CALLS, STUCK),
    Rule(unfinished.explain_queues, Observed.QUEUES, State.UNRECORDED, Role.SYMPTOM),
    Rule(sampled.explain_stacks, Observed.STACKS, State.UNRECORDED, Role.SYMPTOM),
    _logged(Role.SYMPTOM, timeouts.monitored_barrier),
    _logged(Role.SYMPTOM, watchdog.calls_disagree),
    _logged(Role.SYMPTOM, desync.desync_report),
    _logged(Role.SYMPTOM, ras.process_gone),
    _logged(Role.SYMPTOM, ras.ranks_behind),
    _logged(Role.SYMPTOM, watchdog.collective_timeout),
    _logged(Role.SYMPTOM, timeouts.gloo_timeout),
    _logged(Role.SYMPTOM, timeouts.store_timeout),
    _logged(Role.SYMPTOM, timeouts.watchdog_stuck),
    _logged(Role.SYMPTOM, reported_mismatches.models_differ),
    _logged(Role.SYMPTOM, gpus.unhandled_cuda_error),
    _logged(Role.SYMPTOM, exceptions.native_exception, MAY_HAVE_CRASHED),
    _logged(Role.SYMPTOM, kills.stopped_otherwise, MAY_HAVE_CRASHED),
    # For wordings that no rule above knows. These go by an error's place or subject.
    _logged(Role.WHOLE, nccl_reasons.nccl_reason),
    _logged(Role.WHOLE, rendezvous.failed_while_joining),
    _logged(Role.WHOLE, timeouts.store_wait),
    Rule(stragglers.explain_unseen, CALLS, STUCK),
    Rule(crashes.first_to_fail, Observed.EXCEPTIONS, ALWAYS),
    _logged(Role.WHOLE, exceptions.first_exception, MAY_HAVE_CRASHED),
    Rule(crashes.launcher_failed, Observed.EXITS, State.LAUNCH_FAILED),
    # What can be said without a cause.
    Rule(
        unknown.nothing_seen,
        Observed.EXITS,
        State.PARTLY_SEEN | State.OUT_OF_TIME | State.WAITING | State.RUNNING,
    ),
    _logged(Role.WHOLE, stops.logged_stop, State.UNRECORDED),
    Rule(unfinished.nothing_unfinished, Observed.QUEUES, State.UNRECORDED),
    _logged(Role.WHOLE, unknown.too_little_evidence, State.UNRECORDED),
    # What the values show. In a job whose calls went wrong, they would only show the consequences.
    Rule(key_order.explain_key_order, Observed.VALUES, IN_ORDER, Role.FAULT),
    Rule(spoiled.explain_non_finite, Observed.VALUES, IN_ORDER | State.CRASHED, Role.FAULT),
    Rule(drift.explain_drift, Observed.VALUES, IN_ORDER, Role.FAULT),
    Rule(spoiled.explain_lost_result, Observed.VALUES, IN_ORDER, Role.FAULT),
    Rule(batches.explain_same_batches, Observed.VALUES, IN_ORDER, Role.FAULT),
    Rule(batches.explain_sampler, Observed.VALUES, IN_ORDER, Role.FAULT),
    Rule(unknown.not_observed, Observed(0), ALWAYS, Role.FAULT),
)
