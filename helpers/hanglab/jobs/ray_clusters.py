"""The private Ray clusters of labs. Jobs on the same hosts share one, since it takes seconds to start."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from hanglab.jobs.placement import Placement
from hanglab.model.errors import HanglabError
from hanglab_launchers.ray_cluster.cluster import Cluster

Starting = Callable[[int, int], None]  # how many Ray nodes are up, of how many

_lock = threading.Lock()
_shared: tuple[object, Cluster] | None = None  # the Ray cluster that jobs reuse, and what it was made from


@contextmanager
def head_node(
    placement: Placement, env: dict[str, str], warm: bool, on_starting: Starting
) -> Iterator[dict[str, Any]]:
    global _shared

    def start() -> Cluster:
        cluster = Cluster(placement.hosts, env, virtual=placement.virtual, warm=warm)
        cluster.wait_until_up(on_starting)
        return cluster

    if placement.own_cluster:
        cluster = start()
        try:
            yield _head_of(cluster)
        finally:
            cluster.stop()
        return
    with _lock:
        recipe = (placement.hosts, placement.virtual, warm)
        if _shared and (_shared[0] != recipe or not _shared[1].head()):
            _shared[1].stop()
            _shared = None
        _shared = _shared or (recipe, start())
        head = _head_of(_shared[1])
    yield head


def _head_of(cluster: Cluster) -> dict[str, Any]:
    if head := cluster.head():
        return head
    raise HanglabError(
        "The Ray cluster ended as soon as it had started. Check free memory, and run it again."
    )
