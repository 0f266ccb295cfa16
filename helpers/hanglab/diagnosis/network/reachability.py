"""Ranks that can't reach each other: a name that doesn't resolve, or a missing or wrong interface."""

import ipaddress
import re
from collections.abc import Sequence

from hanglab.diagnosis.explanation import Explanation
from hanglab.diagnosis.network.rank_facts import (
    error_of,
    failed_with,
    finding,
    interface_with,
    quote_error,
    setting,
    sides,
    variable,
    who,
)
from hanglab.model.evidence import Evidence, Worker

NO_INTERFACE = re.compile(r"Unable to find address for|no socket interface found")
_NO_ROUTE = re.compile(r"Network is unreachable|No route to host")
NO_CONNECTION = re.compile(f"{_NO_ROUTE.pattern}|Connection refused|timed out connecting|Socket recv failed")
_UNRESOLVED = re.compile(r"network addresses of \(([^\s,]+), \d+\) cannot be retrieved")
_GLOO_ADDRESS = re.compile(r"(local|remote)=\[([0-9a-fA-F.:]+)\]")


def explain_unresolved(evidence: Evidence) -> Explanation | None:
    # A rank that got through the rendezvous only had to wait for the name to appear.
    lost = [one for one in evidence.workers if not one.connected and _UNRESOLVED.search(one.stderr)]
    text = lost[0].stderr if lost else "" if evidence.workers else evidence.launcher_output
    if not (found := _UNRESOLVED.search(text)):
        return None
    name = found[1]
    message = f"{who(lost) if lost else 'torchrun'} could not resolve the host name `{name}` to join the job."
    lines = [f"c10d logged: {found[0]}"]
    if joined := [one for one in evidence.workers if one.connected]:
        lines.append(f"{who(joined)} reached the rendezvous, and waited there")
    fix = f"Add `{name}` to DNS or to /etc/hosts on every host, or give torchrun `--local-addr` on each host."
    return finding(evidence, "unresolved-hostname", message, lost, lines, fix)


def explain_missing_interface(evidence: Evidence) -> Explanation | None:
    if not (failed := failed_with(evidence, NO_INTERFACE)):
        return None
    first, name = failed[0], variable(evidence)
    usable = ", ".join(interface for interface, addresses in first.interfaces.items() if addresses)
    problem = f"{who(failed)} had {setting(name, first.settings.get(name))}, and found no such interface"
    lines = [quote_error(first), *([f"interfaces with an address on {first.host}: {usable}"] * bool(usable))]
    fix = f"On {first.host}, set `{name}` to one of its own interfaces; `ip -br addr` lists them."
    return _blame_ray(evidence, problem, lines) or finding(
        evidence, "missing-interface", f"{problem} with an address.", failed, lines, fix
    )


def explain_unreachable(evidence: Evidence) -> Explanation | None:
    failed = [one for one in failed_with(evidence, NO_CONNECTION) if one.connected]
    if not failed or len({one.host for one in evidence.workers}) < 2:
        return None
    name = variable(evidence)
    bound = sides(filter(_bound, evidence.workers), lambda one: (one.host, _bound(one)))
    lines = [quote_error(failed[0])]
    lines += [
        f"{who(alike)} bound {_describe(alike[0], addresses)}" for (_, addresses), alike in bound.items()
    ]
    if under_ray := _blame_ray(evidence, f"{who(failed)} could not connect to a peer", lines):
        return under_ray
    fix = f"Set `{name}`, in every rank, to an interface that joins the hosts; `ip -br addr` lists them."
    private = [one for one in evidence.workers if _bound(one) and all(map(_is_host_only, _bound(one)))]
    if private:
        offered = _describe(private[0], _bound(private[0]))
        message = f"{who(private)} offered peers {offered}, which no other host can reach."
        return finding(evidence, "wrong-interface", message, private, lines, fix)
    remote = dict(_GLOO_ADDRESS.findall(error_of(failed[0]))).get("remote")
    if remote and _is_host_only(remote):
        message = f"{who(failed[:1])} was offered the address {remote}, which can't lead to another host."
        return finding(evidence, "wrong-interface", message, failed, lines, fix)
    if not (cut_off := [one for one in failed if _NO_ROUTE.search(error_of(one))]):
        return None  # a refusal is also what a peer that has died looks like
    message = f"{who(cut_off)} had no route to a peer, with {setting(name, cut_off[0].settings.get(name))}."
    return finding(evidence, "peer-unreachable", message, cut_off, lines, fix)


def _blame_ray(evidence: Evidence, problem: str, lines: list[str]) -> Explanation | None:
    """Only a driver's settings are recorded as the launcher's."""
    name = variable(evidence)
    wanted = evidence.launcher_settings.get(name)
    lacking = [one for one in evidence.workers if one.settings.get(name) != wanted]
    # An actor with a value of its own was perhaps meant to have it, unless that very value failed.
    lacking = [one for one in lacking if name not in one.settings or NO_INTERFACE.search(error_of(one))]
    if not wanted or not lacking:
        return None
    return finding(
        evidence,
        "ray-missing-ifname",
        f"The driver set {setting(name, wanted)}, but it never reached {who(lacking)}. So {problem}.",
        lacking,
        lines,
        f'Pass it on with `ray.init(runtime_env={{"env_vars": {{"{name}": "{wanted}"}}}})`, set it '
        "in each actor before init_process_group, or set it on each node before `ray start`.",
    )


def _bound(worker: Worker) -> tuple[str, ...]:
    """The addresses that it offered to its peers. Stores and Ray listen on the wildcard; gloo never does."""
    own = dict(_GLOO_ADDRESS.findall(error_of(worker))).get("local")
    addresses = [own] if own else worker.listening
    return tuple(address for address in addresses if address not in ("0.0.0.0", "::"))


def _is_host_only(address: str) -> bool:
    parsed = ipaddress.ip_address(address.partition("%")[0])
    return parsed.is_loopback or parsed.is_link_local


def _describe(worker: Worker, addresses: Sequence[str]) -> str:
    named = [(interface_with(worker, address), address) for address in addresses]
    return ", ".join(f"{address} ({name})" if name else address for name, address in named)
