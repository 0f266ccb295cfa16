"""Builds virtual hosts, and runs a function on each.

The first process of a new PID namespace holds one switch for each kind of interface, and forks a process
for each host. When it dies, however it dies, the kernel kills the rest and removes the network.
"""

import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from hanglab_launchers.hosts import namespaces
from hanglab_launchers.hosts.host import FABRIC, MANAGEMENT, Host
from hanglab_launchers.probe import record_files
from hanglab_launchers.process.keeper import fork

IP_LIMIT = 60.0
SHARED_MEMORY = Path("/dev/shm")
NAME_CACHE = "/var/run/nscd"  # it would look names up for us, from outside

# Given the host, and the pid of its process as the machine outside sees it. Returns an exit status.
Body = Callable[[Host, int], int]


def find_ip() -> str | None:
    """An ordinary user's PATH often lacks the sbin folders."""
    return shutil.which("ip", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))


def wait_for(pid: int) -> int:
    """A child's exit status, as a shell reports it."""
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return status if status >= 0 else 128 - status


def wait_for_all(pids: list[int]) -> int:
    return max([wait_for(pid) for pid in pids])


def run_on_hosts(
    hosts: Sequence[Host], scratch: Path, body: Body, wait: Callable[[list[int]], int] = wait_for_all
) -> int:
    """`wait` is given the hosts' pids. The hosts vanish when it returns, and its result is returned."""
    outer_proc = os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)
    namespaces.unshare("user", "mnt", "net", "pid")
    namespaces.die_with_parent()  # in case the keeper itself is killed
    _own_shared_memory(scratch)

    def on_host(host: Host, network: int) -> int:
        namespaces.enter(network)
        _take_name(host, hosts, scratch)
        return body(host, int(os.readlink("self", dir_fd=outer_proc)))

    def first_process() -> int:
        namespaces.die_with_parent()
        namespaces.mount("proc", "/proc")
        networks = _wire(hosts)
        return wait([fork(partial(on_host, *pair)) for pair in zip(hosts, networks, strict=True)])

    return wait_for(fork(first_process))


def _own_shared_memory(scratch: Path) -> None:
    """At each fork LLVM's OpenMP, which conda's torch uses, registers there by pid, and aborts the first
    process of a PID namespace if another such process has registered before."""
    needed = (scratch, Path.cwd(), record_files.runs_home(), Path(sys.prefix))
    if SHARED_MEMORY.is_dir() and not any(path.resolve().is_relative_to(SHARED_MEMORY) for path in needed):
        namespaces.mount("tmpfs", str(SHARED_MEMORY))


def _wire(hosts: Sequence[Host]) -> list[int]:
    """Returns each host's network namespace."""
    switches, networks = namespaces.handle("net"), []
    for _ in hosts:
        namespaces.unshare("net")
        networks.append(namespaces.handle("net"))
    namespaces.enter(switches)
    commands = []
    for name in (MANAGEMENT, FABRIC):
        commands.append(f"link add name to-{name} up type bridge mcast_snooping 0")
        commands += [
            f"link add name {name}-{number} up master to-{name} "
            f"type veth peer name {name} netns /proc/self/fd/{network}"
            for number, network in enumerate(networks)
        ]
    _ip(commands, networks)
    for host, network in zip(hosts, networks, strict=True):
        namespaces.enter(network)
        _ip(["link set lo up", *(line for pair in host.interfaces.items() for line in _configure(*pair))])
    namespaces.enter(switches)
    return networks


def _configure(interface: str, address: str) -> list[str]:
    # An interface gets the one address that was asked for, and no automatic link-local one.
    only = [f"link set {interface} addrgenmode none"] if has_ipv6() else []
    at_once = " nodad" if ":" in address else ""
    return [*only, f"address add {address} dev {interface}{at_once}", f"link set {interface} up"]


def has_ipv6() -> bool:
    return os.path.exists("/proc/net/if_inet6")


def _ip(commands: list[str], descriptors: Sequence[int] = ()) -> None:
    done = subprocess.run(
        [find_ip() or "ip", "-batch", "-"],
        input="\n".join([*commands, ""]),
        text=True,
        capture_output=True,
        pass_fds=descriptors,
        timeout=IP_LIMIT,
    )
    if done.returncode:
        raise OSError(f"ip: {' '.join(done.stderr.split())}")


def _take_name(host: Host, hosts: Sequence[Host], scratch: Path) -> None:
    namespaces.unshare("uts", "mnt")
    socket.sethostname(host.name)
    lines = ["127.0.0.1 localhost"]
    for known in hosts if host.resolves_others else [host]:
        lines += [f"{known.address(MANAGEMENT)} {known.name}", f"{known.address(FABRIC)} {known.name}-fabric"]
    # With `hosts: files`, a name that is not listed fails at once and asks no DNS server.
    for target, text in (("/etc/hosts", "\n".join(lines)), ("/etc/nsswitch.conf", "hosts: files")):
        if os.path.exists(target):
            ours = scratch / f"{host.name}.{os.path.basename(target)}"
            ours.write_text(text + "\n")
            namespaces.bind(ours, target)
    if os.path.isdir(NAME_CACHE):
        namespaces.mount("tmpfs", NAME_CACHE)
