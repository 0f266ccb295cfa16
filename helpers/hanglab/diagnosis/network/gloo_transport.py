"""Why ranks whose calls agree can't talk: compares their hosts, interfaces and settings.

Hosts differ in many harmless ways, such as what they call their interfaces. So a difference counts only
beside a failure or a stall that it would cause.
"""

import re

from hanglab.diagnosis.explanation import Explanation
from hanglab.diagnosis.failures import deaths
from hanglab.diagnosis.network import reachability
from hanglab.diagnosis.network.rank_facts import (
    GLOO,
    error_of,
    failed_with,
    finding,
    odd_ones,
    quote_error,
    setting,
    sides,
    who,
)
from hanglab.model.evidence import Evidence, Worker

_OTHER_FAMILY = re.compile(r"ss1\.ss_family == ss2\.ss_family")
_STORE_WAIT = re.compile(r"wait timeout after|Failed to recv|client socket has (timed out|failed)")
_NETWORK_ERRORS = (_OTHER_FAMILY, _STORE_WAIT, reachability.NO_INTERFACE, reachability.NO_CONNECTION)
# Variables that every rank must agree on, with the value that leaving one out stands for.
_NCCL_TRANSPORT = {"NCCL_NET": None, "NCCL_IB_DISABLE": "0"}
_NCCL_MESSAGES = dict.fromkeys(
    ["NCCL_ALGO", "NCCL_PROTO", "NCCL_BUFFSIZE", "NCCL_SOCKET_NTHREADS", "NCCL_NSOCKS_PERTHREAD"]
)
_UNEXPLAINED = ("stalled-transport", "rank-raised", "rank-killed")


def explain_hosts(evidence: Evidence, cause_so_far: str | None) -> Explanation | None:
    """For a job that failed or is held up. What it returns lies deeper than `cause_so_far`."""
    for worker in filter(deaths.has_failed, evidence.workers):
        if not deaths.is_victim(worker) and not any(one.search(error_of(worker)) for one in _NETWORK_ERRORS):
            return None  # it failed for a reason of its own, and the network's errors follow from that
    return (
        reachability.explain_unresolved(evidence)
        or reachability.explain_missing_interface(evidence)
        or _explain_families(evidence)
        or explain_interface_counts(evidence)
        or reachability.explain_unreachable(evidence)
        or (_explain_nccl_settings(evidence) if cause_so_far in _UNEXPLAINED else None)
    )


def _gloo_interfaces(worker: Worker) -> list[str]:
    return worker.settings.get(GLOO, "").split(",")


def explain_interface_counts(evidence: Evidence) -> Explanation | None:
    """gloo connects all the ranks once for each interface, so a rank with more waits for ever."""
    connecting = [one for one in evidence.workers if one.connected and one.calls]
    if "gloo" not in (evidence.backend or "gloo") or not connecting:
        return None
    epoch = max(one.calls[-1].op.group.epoch for one in connecting)
    workers = [one for one in connecting if one.calls[-1].op.group.epoch == epoch]
    by_count = sides(workers, lambda one: len(_gloo_interfaces(one)))
    fewest = min(by_count)
    stuck = [
        one
        for one in workers
        if len(_gloo_interfaces(one)) > fewest
        and one.calls[-1].op.kind == "init_process_group"
        and (one.calls[-1].finished is None or one.calls[-1].error)
    ]
    if not stuck:
        return None
    most = len(_gloo_interfaces(stuck[0]))
    message = (
        f"`{GLOO}` names {most} interfaces for {who(by_count[most])}, but {fewest} for "
        f"{who(by_count[fewest])}. gloo connects all the ranks once for each interface, so the side with "
        "more waits for connections that the other never offers."
    )
    values = sides(workers, lambda one: one.settings.get(GLOO))
    lines = [f"{who(alike)}: {setting(GLOO, value)}" for value, alike in values.items()]
    fix = (
        f"Name the same number of interfaces in `{GLOO}` on every host, with the networks in the same order."
    )
    return finding(evidence, "transport-mismatch", message, odd_ones(by_count.values()), lines, fix)


def _explain_families(evidence: Evidence) -> Explanation | None:
    if not (failed := failed_with(evidence, _OTHER_FAMILY)):
        return None

    def first_address(worker: Worker) -> str | None:
        return next(iter(worker.interfaces.get(_gloo_interfaces(worker)[0], ())), None)

    known = [one for one in evidence.workers if first_address(one)]
    families = sides(known, lambda one: "IPv6" if ":" in (first_address(one) or "") else "IPv4")
    uses = [f"{family} for {who(alike)}" for family, alike in sorted(families.items())]
    message = (
        f"gloo chose {', but '.join(uses)}, and one can't connect to the other."
        if len(uses) == 2
        else "gloo chose IPv4 on some hosts and IPv6 on others, and one can't connect to the other."
    )
    lines = [
        f"{who(alike)}: {setting(GLOO, alike[0].settings.get(GLOO))}, whose address is {address}"
        for address, alike in sides(known, first_address).items()
    ]
    fix = f"Set `{GLOO}` to an interface that has the same address family on every host."
    suspects = odd_ones(families.values()) if len(uses) == 2 else failed
    return finding(evidence, "transport-mismatch", message, suspects, [quote_error(failed[0]), *lines], fix)


def _explain_nccl_settings(evidence: Evidence) -> Explanation | None:
    workers = [one for one in evidence.workers if one.connected]
    if "nccl" not in (evidence.backend or ""):
        return None
    for name, default in (_NCCL_TRANSPORT | _NCCL_MESSAGES).items():
        values = sides(workers, lambda one: (one.settings.get(name) or default or "").lower())  # noqa: B023 (used at once)
        if len(values) > 1:
            lines = [
                f"{who(alike)}: {setting(name, alike[0].settings.get(name))}" for alike in values.values()
            ]
            suspects = odd_ones(values.values())
            return finding(
                evidence,
                "transport-mismatch" if name in _NCCL_TRANSPORT else "settings-mismatch",
                f"The ranks' calls agree, but `{name}` differs among {who(workers)}.",
                suspects,
                lines,
                f"Set `{name}` to the same value on every host, or on none. With NCCL_DEBUG=INFO, every rank "
                "should log the same `Using network` line.",
                certain=False,
            )
    return None
