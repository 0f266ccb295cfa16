"""Hosts whose gloo interfaces don't fit together, in their number or in their address family.

Hosts differ in many harmless ways, such as what they call their interfaces. So a difference counts only
beside a failure or a stall that it would cause.
"""

from hanglab.diagnosis.explanation import Explanation
from hanglab.diagnosis.network.rank_facts import GLOO, failed_with, finding, quote_error, setting, who
from hanglab.diagnosis.sides import sides, suspects_among
from hanglab.messages import lines
from hanglab.model.causes import Cause
from hanglab.model.evidence import Evidence, Worker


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
    told = [f"{who(alike)}: {setting(GLOO, value)}" for value, alike in values.items()]
    fix = (
        f"Name the same number of interfaces in `{GLOO}` on every host, with the networks in the same order."
    )
    return finding(evidence, Cause.TRANSPORT_MISMATCH, message, suspects_among(by_count.values()), told, fix)


def explain_families(evidence: Evidence) -> Explanation | None:
    if not (failed := failed_with(evidence, lines.FAMILIES_DIFFER.search)):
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
    told = [
        f"{who(alike)}: {setting(GLOO, alike[0].settings.get(GLOO))}, whose address is {address}"
        for address, alike in sides(known, first_address).items()
    ]
    fix = f"Set `{GLOO}` to an interface that has the same address family on every host."
    suspects = suspects_among(families.values()) if len(uses) == 2 else failed
    return finding(
        evidence, Cause.TRANSPORT_MISMATCH, message, suspects, [quote_error(failed[0]), *told], fix
    )
