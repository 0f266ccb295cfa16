"""What can be checked of the NCCL path without a GPU: choices, settings, and reading torch's own record."""

import pytest

from hanglab import HanglabError
from hanglab.jobs import devices, runner
from hanglab.jobs.job import Job
from hanglab.jobs.runner import execute
from support.jobs import run_job


@pytest.fixture
def machine(monkeypatch):
    def equip(gpus, failure=None):
        monkeypatch.setattr(devices, "usable_gpus", lambda: gpus)
        monkeypatch.setattr(runner, "self_test", lambda mode: failure)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    return equip


@pytest.mark.parametrize(
    ("gpus", "is_lab", "failure", "mode", "note"),
    [
        (0, True, None, "cpu", None),
        (4, False, None, "gpu", None),
        (1, True, None, "shared-gpu", None),
        (1, False, None, "cpu", "need 4 GPUs"),
        (4, True, "ncclSystemError", "cpu", "ncclSystemError"),
    ],
)
def test_auto(machine, gpus, is_lab, failure, mode, note):
    machine(gpus, failure)
    choice = runner.choose_device("auto", 4, may_share_gpu=is_lab)
    assert choice.mode == mode
    assert note in choice.note if note else choice.note is None


@pytest.mark.parametrize(("mode", "gpus"), [("gpu", 0), ("gpu", 3), ("shared-gpu", 0)])
def test_an_explicit_mode_never_falls_back(machine, mode, gpus):
    machine(gpus)
    with pytest.raises(HanglabError, match="--device cpu"):
        runner.choose_device(mode, 4, may_share_gpu=True)


def test_shared_gpu_workers_each_pose_as_a_one_gpu_host(machine, tmp_path, monkeypatch):
    machine(2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,5")
    script = tmp_path / "job.py"
    names = ("RANK", "LOCAL_RANK", "CUDA_VISIBLE_DEVICES", "NCCL_HOSTID", "NCCL_NET", "NCCL_SOCKET_IFNAME")
    script.write_text(f"import os\nprint(*(os.environ[name] for name in {names}))\n")
    run = execute(Job(script=script, device="shared-gpu", warm=True))
    assert [worker.stdout.split() for worker in run.workers] == [
        [str(rank), "0", "5", f"hanglab-rank-{rank}", "Socket", "lo"] for rank in range(2)
    ]


def test_unfinished_calls_are_found_in_the_flight_recorder(tmp_path):
    """On NCCL this is the only sign that a call is stuck. gloo writes the same record."""
    body = """
        from hanglab_launchers.probe import current, flight_recorder
        side = dist.new_group()
        dist.all_reduce(t)
        if rank == 0:
            work = dist.all_reduce(torch.ones(7), group=side, async_op=True)
        dist.all_reduce(t)
        calls = list(current.recorder.threads[threading.get_ident()].recent)
        deadline = time.monotonic() + 30
        while len(flight_recorder.unretired_entries()) > 1 - rank and time.monotonic() < deadline:
            time.sleep(0.01)
        unfinished = flight_recorder.unfinished(calls, flight_recorder.unretired_entries())
        print([call.op.shapes for call in unfinished])
        dist.barrier()
        work.wait() if rank == 0 else dist.all_reduce(torch.ones(7), group=side)
        dist.barrier()
    """
    run = run_job(tmp_path, body)
    assert [worker.stdout for worker in run.workers] == ["[((7,),)]\n", "[]\n"], run.workers[0].stderr


def test_a_call_that_only_the_device_waits_for_still_counts_as_blocking(tmp_path):
    """As on NCCL: the call returns at once, and the thread stops later, on a line that reads the result."""
    body = """
        from hanglab_launchers.probe import current
        side = dist.new_group()
        work = dist.all_reduce(t, group=[None, side][rank], async_op=True)
        call = current.recorder.threads[threading.get_ident()].newest
        call.on_gpu, call.handed_out = True, False
        print(time.sleep(600), t[0].item())
    """
    run = run_job(tmp_path, body)
    assert (run.outcome, run.findings[0].cause) == ("hang", "cross-group-order")


def test_a_barrier_on_the_device_also_waits_for_the_calls_queued_before_it(tmp_path):
    """gloo can't hold a barrier back as a stream does, so here a lock stands for the barrier's wait."""
    body = """
        from hanglab_launchers.probe import current
        side = [dist.new_group(), dist.new_group()][rank]
        state = current.recorder.threads[threading.get_ident()]
        work = dist.all_reduce(t, group=side, async_op=True)
        state.newest.on_gpu, state.newest.handed_out = True, False
        dist.barrier()
        state.newest.on_gpu, state.blocked_in = True, state.newest
        threading.Event().wait()
    """
    run = run_job(tmp_path, body)
    assert (run.outcome, run.findings[0].cause) == ("hang", "cross-group-order")
