"""What can be checked of the NCCL path without a GPU: the choice of a mode, and its settings."""

import pytest

from hanglab import HanglabError
from hanglab.jobs import devices, runner
from hanglab.jobs.job import Job
from hanglab.jobs.runner import execute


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
