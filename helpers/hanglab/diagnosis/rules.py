"""The rules, each a function from a Log to a Finding or None, in the order of cause before consequence."""

from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from hanglab.diagnosis.calls import reported_mismatches
from hanglab.diagnosis.delays import desync, ras, timeouts, watchdog
from hanglab.diagnosis.failures import exceptions, gpus, kills, memory, nccl_reasons, unknown
from hanglab.diagnosis.network import agreement, connections, interfaces
from hanglab.diagnosis.startup import duplicates, hostnames, ports, rendezvous
from hanglab.model.facts import Log
from hanglab.model.findings import Finding

Rule = Callable[[Log], Finding | None]

# Each is a fault in itself, whatever else is wrong.
FAULTS: tuple[Rule, ...] = (
    interfaces.missing_interface,
    ports.port_in_use,
    duplicates.duplicate_ranks,
    gpus.duplicate_gpu,
    memory.shared_memory,
    memory.locked_memory,
    agreement.transports_differ,
    agreement.versions_differ,
    agreement.settings_differ,
    interfaces.unreachable_address,
    hostnames.unresolved_hostname,
    reported_mismatches.unused_parameters,
    reported_mismatches.group_rank_mixup,
    gpus.missing_gpu,
    exceptions.command_refused,
    exceptions.rank_raised,
    reported_mismatches.fingerprints_differ,
    kills.rank_killed,
)
# Any fault can bring these about, and each can bring about those below it.
SYMPTOMS: tuple[Rule, ...] = (
    gpus.cuda_failure,
    agreement.wire_mismatch,
    interfaces.unreachable_interface,
    connections.infiniband_error,
    connections.peer_unreachable,
    interfaces.gloo_mesh_failed,
    interfaces.socket_error_under_ray,
    rendezvous.never_filled,
    reported_mismatches.calls_differ,
    reported_mismatches.sizes_differ,
    timeouts.monitored_barrier,
    watchdog.calls_disagree,
    desync.desync_report,
    ras.process_gone,
    ras.ranks_behind,
    watchdog.collective_timeout,
    timeouts.gloo_timeout,
    timeouts.store_timeout,
    timeouts.watchdog_stuck,
    reported_mismatches.models_differ,
    gpus.unhandled_cuda_error,
    exceptions.native_exception,
    kills.stopped_otherwise,
)
# For wordings that no rule above knows. They go by an error's place or subject. The first one counts.
FALLBACKS: tuple[Rule, ...] = (
    nccl_reasons.nccl_reason,
    rendezvous.failed_while_joining,
    timeouts.store_wait,
    exceptions.first_exception,
)


def diagnose(log: Log) -> list[Finding]:
    findings: list[Finding] = []
    for rule in (*FAULTS, *SYMPTOMS):
        finding = rule(log)
        if finding is None or any(finding.cause == earlier.cause for earlier in findings):
            continue
        if rule in SYMPTOMS and _errors(findings):
            message = f"Probably a consequence of the above. {finding.message}"
            finding = replace(finding, severity="warning", confidence="likely", message=message, fix=None)
        findings.append(finding)
    if not _errors(findings):
        guesses = (rule(log) for rule in (*FALLBACKS, unknown.too_little_evidence))
        findings += islice(filter(None, guesses), 1)
    return sorted(findings, key=lambda finding: finding.severity != "error")


def _errors(findings: list[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)
