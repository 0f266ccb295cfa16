"""A TCPStore that listens on loopback alone. torch's own listens on every interface, whatever it is told."""

import socket
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch._C._distributed_c10d import TCPStore

LOOPBACK = "127.0.0.1"


def loopback_store(port: int, address: str = LOOPBACK) -> "TCPStore":
    """While it lives, a multi-tenant store that this process opens on the same port shares its socket."""
    from torch._C._distributed_c10d import TCPStore

    listener = socket.create_server((address, port))
    port = listener.getsockname()[1]
    return TCPStore(
        address, port, is_master=True, wait_for_workers=False, multi_tenant=True,
        master_listen_fd=listener.detach(),
    )  # fmt: skip
