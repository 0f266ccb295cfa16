"""The hosts that a lab's job runs on, and whether this machine can make virtual ones."""

import os
from dataclasses import dataclass

from hanglab.model.errors import HanglabError
from hanglab_launchers.hosts import availability
from hanglab_launchers.hosts.host import FABRIC, Host
from hanglab_launchers.hosts.wiring import has_ipv6

__all__ = ["FABRIC", "Host", "Placement", "has_ipv6", "obstacle_to_virtual_hosts"]

FORM_VARIABLE = "HANGLAB_HOSTS"


@dataclass(frozen=True, kw_only=True)
class Placement:
    hosts: tuple[Host, ...]
    virtual: bool  # if not, everything runs on this machine's loopback, or at `ray_address`
    ray: bool = False  # the script is a Ray driver, and its actors are the ranks
    own_cluster: bool = False  # start a Ray cluster for this job alone
    ray_address: str | None = None  # the user's own cluster
    note: str = ""  # tells the reader which of these forms ran


def obstacle_to_virtual_hosts() -> availability.Obstacle | None:
    form = os.environ.get(FORM_VARIABLE) or "auto"
    if form not in ("auto", "loopback"):
        raise HanglabError(f"{FORM_VARIABLE} is {form!r}. Set it to auto or loopback, or unset it.")
    if form == "loopback":
        return availability.Obstacle(f"{FORM_VARIABLE} is set to loopback", "Unset it.")
    return availability.obstacle()
