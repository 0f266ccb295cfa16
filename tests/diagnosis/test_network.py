"""Findings about hosts, from evidence made by hand. The labs' own runs cover gloo's real failures."""

import pytest

from hanglab.diagnosis.diagnose import diagnose
from hanglab.model.evidence import Call, Evidence, Group, Operation, Raised, Site, Thread, Worker

GLOO, NCCL = "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"
REFUSED = "Gloo connectFullMesh failed: Connection refused, remote=[10.0.0.1]:4000"


def job(*sides, backend="gloo", stop="failed", driver=None):
    """One rank a host. A side has `settings`, and is `done`, or fails with `error`, or waits `at` a call."""
    group = Group("0", tuple(range(len(sides))), backend, default=True)
    workers = []
    for rank, side in enumerate(sides):
        calls = [Call(rank, 0, 0, Operation("init_process_group", group), Site(), 0)]
        if side.get("at") != "init":
            calls[0].finished = 1
            calls.append(Call(rank, 1, 0, Operation("barrier", group), Site(), 1))
        worker = Worker(
            rank=rank,
            host=f"host{rank}",
            calls=calls,
            connected=side.get("connected", True),
            world_size=len(sides),
            settings=side.get("settings", {}),
            interfaces={"lo": ["127.0.0.1"], f"eth{rank}": [f"10.0.0.{rank + 1}"]},
            listening=side.get("listening", [f"10.0.0.{rank + 1}"]),
            stderr=side.get("stderr", ""),
            still_for=side.get("still_for", 9),
            sampled=20,
        )
        if side.get("done"):
            calls[-1].finished, worker.ended, worker.exit_code = 2, 3, 0
        elif error := side.get("error"):
            worker.raised = Raised(side.get("type", "RuntimeError"), error, (), 2 + rank)
            worker.ended, worker.exit_code = 3 + rank, 1
        else:
            worker.threads = [Thread("main", "waiting", (), (calls[-1].index,))]
        workers.append(worker)
    evidence = Evidence(
        workers=workers,
        world_size=len(sides),
        backend=backend,
        captured=20,
        stop_reason=stop,
        launcher_settings=driver or {},
    )
    return diagnose(evidence)


def test_a_job_that_finished_is_never_accused():
    report = job(
        {"done": True, "settings": {NCCL: "eth0", "NCCL_NET": "Socket"}, "listening": ["127.0.0.1"]},
        {"done": True, "settings": {NCCL: "eth1,ib0"}},
        backend="nccl",
        stop="finished",
        driver={NCCL: "bond0"},
    )
    assert (report.outcome, report.findings) == ("ok", ())


@pytest.mark.parametrize(("backend", "name"), [("gloo", GLOO), ("nccl", NCCL)])
def test_interfaces_with_different_names_are_not_the_cause_of_a_stall(backend, name):
    sides = [{"settings": {name: "eth0"}}, {"settings": {name: "eth1", "NCCL_IB_DISABLE": "0"}}]
    assert job(*sides, backend=backend, stop="timeout").findings[0].cause == "stalled-transport"


def test_a_refusal_from_a_peer_that_died_leaves_the_blame_on_its_death():
    report = job({"error": "label", "type": "KeyError"}, {"error": REFUSED}, driver={GLOO: "eth9"})
    assert (report.findings[0].cause, report.findings[0].ranks) == ("rank-raised", (0,))


@pytest.mark.parametrize(
    ("stop", "error", "outcome"),
    [
        ("timeout", "gloo: Connection closed by peer", "timeout"),
        ("failed", "gloo: Connection closed by peer", "crash"),
        ("timeout", "gloo: Timed out waiting 500ms", "crash"),
    ],
)
def test_a_crash_that_another_nodes_stop_caused_is_not_the_outcome(stop, error, outcome):
    assert job({}, {"error": error}, stop=stop).outcome == outcome


def test_a_refusal_alone_proves_nothing_about_interfaces():
    assert job({"at": "init"}, {"at": "init", "error": REFUSED}).findings[0].cause == "rank-raised"


def test_the_host_that_bound_loopback_is_named():
    first = job({"at": "init", "listening": ["127.0.1.1", "::"]}, {"error": REFUSED}).findings[0]
    assert (first.cause, first.hosts) == ("wrong-interface", ("host0",))
    assert "127.0.1.1 (loopback)" in first.message
    assert GLOO in first.fix


def test_a_missing_route_is_shown_with_what_each_host_bound():
    first = job({}, {"error": "connect: Network is unreachable"}).findings[0]
    assert (first.cause, first.hosts) == ("peer-unreachable", ("host1",))
    assert "rank 0 on host0 bound 10.0.0.1 (eth0)" in first.evidence


def test_a_missing_interface_is_shown_with_those_that_exist():
    failing = {"at": "init", "settings": {GLOO: "eth0"}, "error": "Unable to find address for: eth0"}
    first = job({"at": "init", "settings": {GLOO: "eth0"}}, failing).findings[0]
    assert (first.cause, first.hosts) == ("missing-interface", ("host1",))
    assert "interfaces with an address on host1: lo, eth1" in first.evidence


def test_under_ray_the_backends_own_variable_is_named():
    error = "NCCL error: ncclInternalError: Socket recv failed while polling for opId=0x1"
    first = job({}, {"error": error}, backend="nccl", driver={NCCL: "ib0", GLOO: "ib0"}).findings[0]
    assert (first.cause, first.ranks) == ("ray-missing-ifname", (0, 1))
    assert f'{{"{NCCL}": "ib0"}}' in first.fix


def test_actors_with_an_interface_of_their_own_are_not_said_to_lack_the_drivers():
    sides = [{"settings": {GLOO: "eth0"}}, {"settings": {GLOO: "eth1"}, "error": "No route to host"}]
    assert job(*sides, driver={GLOO: "wlan0"}).findings[0].cause == "peer-unreachable"


@pytest.mark.parametrize(("still_for", "outcome"), [(9, "hang"), (0.5, "unknown")])
def test_more_interfaces_on_one_host_is_a_hang_once_it_has_settled(still_for, outcome):
    more = {"at": "init", "settings": {GLOO: "eth2,ib0"}, "still_for": still_for}
    report = job({}, {}, more, stop=None)
    first = report.findings[0]
    assert (report.outcome, first.cause, first.hosts) == (outcome, "transport-mismatch", ("host2",))


@pytest.mark.parametrize(
    ("setting", "cause"),
    [({"NCCL_IB_DISABLE": "1"}, "transport-mismatch"), ({"NCCL_PROTO": "LL"}, "settings-mismatch")],
)
def test_nccl_settings_that_differ_explain_a_stall(setting, cause):
    report = job({}, {}, {"settings": setting}, backend="nccl", stop="timeout")
    first = report.findings[0]
    assert (report.outcome, first.cause, first.confidence) == ("timeout", cause, "likely")
    assert first.hosts == ("host2",)
    assert next(iter(setting)) in first.message


@pytest.mark.parametrize(("connected", "blamed"), [(False, True), (True, False)])
def test_a_name_is_blamed_only_if_it_never_resolved(connected, blamed):
    warning = "[c10d] The IPv6 network addresses of (host0, 29500) cannot be retrieved (gai error: -2)"
    waiting = {"at": "init", "stderr": warning, "connected": connected}
    first = job({"at": "init"}, waiting, stop="timeout").findings[0]
    assert (first.cause == "unresolved-hostname") == blamed
