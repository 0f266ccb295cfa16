"""The hosts that a lab.toml declares, and the form in which this machine can run them."""

import ipaddress
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hanglab.course.table import Table
from hanglab.jobs import devices
from hanglab.jobs.placement import FABRIC, Host, Placement, has_ipv6, obstacle_to_virtual_hosts
from hanglab.model.errors import HanglabError

LAB_KEYS = ("launcher", "hosts", "loopback")
JOB_KEYS = ("hosts", "torchrun", "needs_hosts")
ADDRESS_VARIABLE = "HANGLAB_RAY_ADDRESS"
FABRIC_VARIABLE = "FABRIC_IFNAME"  # tells a Ray driver which interface joins the nodes
MOST_HOSTS = 8


@dataclass(frozen=True, kw_only=True)
class Hosts:
    members: tuple[Host, ...]
    ray: bool
    loopback_note: str
    loopback_env: Mapping[str, str]
    changed: bool = False  # by the variant, so a Ray cluster has to be started for it alone
    torchrun: Mapping[str, str] = field(default_factory=dict)
    no_loopback: str | None = None  # why the job has no loopback form

    @property
    def ranks(self) -> int:
        return sum(host.ranks for host in self.members)


def read_lab_hosts(table: Table) -> Hosts | None:
    ray = table.among("launcher", ("torchrun", "ray")) == ("ray",)
    declared, loopback = table.table("hosts"), table.table("loopback")
    if not declared.names():
        if ray or "loopback" in table:
            table.refuse("hosts", "is missing. Add a table such as [hosts.node-a].")
        return None
    if len(declared.names()) > MOST_HOSTS:
        table.refuse("hosts", f"must hold at most {MOST_HOSTS} hosts.")
    members = []
    for number, name in enumerate(declared.names(), start=1):
        if not re.fullmatch(r"[a-z][a-z0-9-]{0,30}", name) or name == "localhost":
            declared.refuse(name, "is not a host name. Use small letters, digits and dashes.")
        plain = Host(name=name, management=f"192.0.2.{number}/24", fabric=f"198.51.100.{number}/24", ranks=1)
        members.append(_read_host(declared.table(name), plain))
    loopback.allow("note", "env")
    return Hosts(
        members=tuple(members),
        ray=ray,
        loopback_note=loopback.need("note", str),
        loopback_env=loopback.settings("env"),
    )


def read_job_hosts(table: Table, lab: Hosts | None) -> Hosts | None:
    """The lab's hosts, with the changes that a variant or the exercise makes."""
    if lab is None:
        for key in filter(table.__contains__, JOB_KEYS):
            table.refuse(key, "needs the lab to declare its hosts. Add a table such as [hosts.node-a].")
        return None
    changes = table.table("hosts")
    changes.allow(*(host.name for host in lab.members))
    hosts = replace(
        lab,
        members=tuple(_read_host(changes.table(host.name), host) for host in lab.members),
        changed=bool(changes.names()),
        torchrun=table.settings("torchrun"),
        no_loopback=table.get("needs_hosts", str, "") or None,
    )
    if hosts.ray and hosts.torchrun:
        table.refuse("torchrun", "has no meaning in a Ray lab. Remove it.")
    if not hosts.ray and ("ranks" in table or not hosts.ranks):
        table.refuse("ranks", "is the sum of the hosts' ranks, and at least 1. Set it on each host.")
    return hosts


def _read_host(table: Table, base: Host) -> Host:
    table.allow("ranks", "management", "fabric", "env", "resolves_others")
    if (ranks := table.get("ranks", int, base.ranks)) < 0:
        table.refuse("ranks", f"must be 0 or more, not {ranks}.")
    return Host(
        name=base.name,
        management=_address(table, "management", base.management),
        fabric=_address(table, "fabric", base.fabric),
        ranks=ranks,
        env={**base.env, **table.settings("env")},
        resolves_others=table.get("resolves_others", bool, base.resolves_others),
    )


def _address(table: Table, key: str, default: str) -> str:
    text = table.get(key, str, default)
    try:
        address = ipaddress.ip_interface(text)
    except ValueError:
        address = None
    if not address or not re.fullmatch(r"[0-9a-fA-F.:]+/\d+", text):
        table.refuse(key, f"must be an address with its prefix length, such as {default}, not {text!r}.")
    return str(address)


def obstacle(hosts: Hosts) -> str | None:
    if _given_address(hosts):
        return None
    if missing := obstacle_to_virtual_hosts():
        if not hosts.no_loopback:
            return None
        return (
            f"needs virtual hosts, because {hosts.no_loopback}; but {missing.reason} (see `hanglab doctor`)"
        )
    if not has_ipv6() and any(":" in host.fabric + host.management for host in hosts.members):
        return "needs IPv6, which this kernel has turned off"
    return None


def is_on_loopback(hosts: Hosts) -> bool:
    return not _given_address(hosts) and obstacle_to_virtual_hosts() is not None


def place(hosts: Hosts, env: Mapping[str, str]) -> tuple[Placement, dict[str, str]]:
    """Where the job runs on this machine, and its environment there."""
    if address := _given_address(hosts):
        if not os.environ.get(FABRIC_VARIABLE):
            raise HanglabError(
                f"With {ADDRESS_VARIABLE}, also set {FABRIC_VARIABLE} to the interface that joins the "
                "cluster's nodes. `ip -br addr` on a node lists them."
            )
        note = (
            f"Ran on your Ray cluster at {address}. Whether the bug shows there depends on which interface "
            "its nodes choose when none is named."
        )
        return Placement(hosts=(), virtual=False, ray=True, ray_address=address, note=note), dict(env)
    env = {**({FABRIC_VARIABLE: FABRIC} if hosts.ray else {}), **env}
    used = [host for host in hosts.members if hosts.ray or host.ranks]
    if missing := obstacle_to_virtual_hosts():
        used = [replace(host, env={**hosts.loopback_env, **_on_loopback(host.env)}) for host in used]
        note = f"Ran on loopback, without virtual hosts: {missing.reason}. {hosts.loopback_note}"
        env = _on_loopback(env)
    else:
        note = f"Ran on virtual hosts on this machine: {', '.join(host.name for host in used)}."
    placement = Placement(
        hosts=tuple(used), virtual=not missing, ray=hosts.ray, own_cluster=hosts.changed, note=note
    )
    return placement, dict(env)


def _given_address(hosts: Hosts) -> str | None:
    """A job that changes the hosts can't use the learner's cluster, which we never restart."""
    address = os.environ.get(ADDRESS_VARIABLE) if hosts.ray and not hosts.changed else None
    if address and not re.fullmatch(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):\d{1,5}", address):
        raise HanglabError(
            f"{ADDRESS_VARIABLE} is {address!r}. Give the head node as HOST:PORT, as `ray start` printed it."
        )
    return address or None


def _on_loopback(env: Mapping[str, str]) -> dict[str, str]:
    """Each interface that a variable names becomes the loopback interface."""
    return {
        name: re.sub(r"[^,]+", devices.LOOPBACK_INTERFACE, value) if name.endswith("_IFNAME") else value
        for name, value in env.items()
    }
