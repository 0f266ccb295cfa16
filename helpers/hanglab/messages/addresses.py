"""Network interfaces as NCCL lists them, and which of them other hosts can't reach."""

import ipaddress
import re
from dataclasses import dataclass

LOOPBACK, LINK_LOCAL, BRIDGE = "loopback", "link-local", "container-bridge"

_BRIDGE_NAME = re.compile(r"docker|virbr|br-[0-9a-f]{6}|veth[0-9a-f]{4}|cni\d|flannel|lxcbr|lxdbr|podman")
# The defaults of Docker and libvirt. A real network may use them too, so they prove less than a name does.
_BRIDGE_NETWORKS = (ipaddress.ip_network("172.17.0.0/16"), ipaddress.ip_network("192.168.122.0/24"))


@dataclass(frozen=True)
class Interface:
    name: str
    address: str

    def __str__(self) -> str:
        return f"{self.name} ({self.address})"

    @property
    def confined(self) -> str | None:
        """Why only its own host can reach it, if that is so."""
        if self.name == "lo":
            return LOOPBACK
        if _BRIDGE_NAME.match(self.name):
            return BRIDGE
        kind = confinement(self.address)
        return None if kind == BRIDGE else kind


def _parsed(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(address.partition("%")[0].removeprefix("::ffff:"))
    except ValueError:
        return None


def is_address(text: str) -> bool:
    return _parsed(text) is not None


def confinement(address: str) -> str | None:
    parsed = _parsed(address)
    if parsed is None:  # a name, or masked by the poster
        if address.startswith(("127.", "localhost")):
            return LOOPBACK
        return LINK_LOCAL if address.startswith(("fe80:", "169.254.")) else None
    if parsed.is_loopback:
        return LOOPBACK
    if parsed.is_link_local:
        return LINK_LOCAL
    return BRIDGE if any(parsed in network for network in _BRIDGE_NETWORKS) else None


def interfaces(listed: str) -> list[Interface]:
    """From "[0]eth0:192.0.2.1<0> [1]eno1:avahi:169.254.0.7<0>". Names and addresses may both hold colons."""
    found = []
    for item in filter(None, re.split(r"<\d*>\s*", listed)):
        parts = re.sub(r"^\[\d+\]", "", item).split(":")
        cut = next((at for at in range(1, len(parts)) if is_address(":".join(parts[at:]))), 1)
        found.append(Interface(":".join(parts[:cut]), ":".join(parts[cut:]).partition("%")[0]))
    return found
