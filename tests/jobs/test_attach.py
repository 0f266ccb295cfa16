"""`attach` on jobs that were started without hanglab. Each must still be running afterwards."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import hanglab
from hanglab_launchers.process import spying
from hanglab_launchers.process.launch import LaunchError
from support.jobs import IMPORTS, cli, marked_lines, wait_until

PY_SPY = Path(sys.executable).with_name("py-spy")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
JOIN = 'dist.init_process_group("gloo")\n'
READY = 'open(f"ready-{rank}", "w").close()\n'


@pytest.fixture(autouse=True, scope="module")
def may_read_other_processes():
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    if os.geteuid() and scope.exists() and scope.read_text().strip() != "0":
        pytest.skip("this user may not read other processes")


@contextmanager
def running(folder, body, commands, nproc):
    """Yields once every rank has reached its fault, and has had the moment that it takes to block there."""
    (folder / "job.py").write_text(IMPORTS + textwrap.dedent(body).replace("READY\n", READY))
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    started = [
        psutil.Popen([*command, "job.py"], cwd=folder, env=env | own, stderr=subprocess.DEVNULL)
        for command, own in commands
    ]
    try:
        wait_until(lambda: len(list(folder.glob("ready-*"))) == nproc)
        family = [one for top in started for one in (top, *top.children(recursive=True))]
        yield started[0]
        assert all(
            one.status() in (psutil.STATUS_SLEEPING, psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
            for one in family
        )
    finally:
        for one in [one for top in started for one in (*top.children(recursive=True), top)]:
            with suppress(psutil.Error):
                one.kill()
        for top in started:
            top.wait(30)


def under_torchrun(folder, body, nproc):
    return running(
        folder, JOIN + textwrap.dedent(body), [([*TORCHRUN, f"--nproc-per-node={nproc}"], {})], nproc
    )


def attach(folder, *args, until=None):
    """`until` lets ranks that are still on their way to the fault get there."""

    def once():
        done = cli("attach", "--json", folder / "a.json", *args)
        assert done.returncode < 2, done.stderr
        result = json.loads((folder / "a.json").read_text()) | {
            "status": done.returncode,
            "text": done.stdout,
        }
        return result if until in (None, result["outcome"]) else None

    return wait_until(once, 30)


def lines_of(result):
    return {at["line"] for at in result["findings"][0]["locations"]}


def test_a_hung_torchrun_job_by_any_of_its_processes_and_from_py_spy(tmp_path):
    body = """
        def train(token):
            READY
            if rank == 2:
                dist.broadcast(t, src=2)  # here
            dist.barrier()  # here
        train("hunter2" + "-secret")
    """
    with under_torchrun(tmp_path, body, 3) as launcher:
        result = attach(
            tmp_path,
            launcher.pid,
            "--html",
            tmp_path / "a.html",
            "--run-folder",
            tmp_path / "run",
            until="hang",
        )
        root = result["findings"][0]
        assert (result["status"], root["cause"], root["confidence"], root["ranks"]) == (
            1,
            "collective-mismatch",
            "likely",
            [2],
        )
        assert lines_of(result) == marked_lines(tmp_path / "job.py")
        assert attach(tmp_path, launcher.children()[0].pid)["observed_ranks"] == [0, 1, 2]

        for flags in ([], ["--locals", "--full-filenames"]):
            text = subprocess.run(
                [PY_SPY, "dump", "-s", *flags, f"--pid={launcher.pid}"], capture_output=True, text=True
            )
            assert hanglab.explain(text=text.stdout).findings[0].cause == "collective-mismatch", text.stdout
        for rank in launcher.children():
            dump = subprocess.check_output([PY_SPY, "dump", "--json", f"--pid={rank.pid}"])
            (tmp_path / f"rank{rank.environ()['RANK']}.stacks").write_bytes(dump)
        assert hanglab.explain(*tmp_path.glob("*.stacks")).findings[0].ranks == (2,)
    assert cli("show", tmp_path / "run").returncode == 1
    assert not any("hunter2-secret" in file.read_text() for file in (tmp_path / "run").rglob("*.json"))


def test_a_hung_spawn_job_whose_loader_worker_is_stuck(tmp_path):
    body = """
        class Data(torch.utils.data.Dataset):
            def __init__(self, rank):
                self.rank = rank
            def __len__(self):
                return 1
            def __getitem__(self, index):
                rank = self.rank
                READY
                if rank == 1:
                    threading.Event().wait()  # here
                return 0

        def work(rank):
            dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
            data = torch.utils.data.DataLoader(Data(rank), num_workers=1, multiprocessing_context="fork")
            for batch in data:
                dist.all_reduce(t)

        if __name__ == "__main__":
            torch.multiprocessing.spawn(work, nprocs=2)
    """
    with running(tmp_path, body, [([sys.executable], {})], 2) as launcher:
        result = attach(tmp_path, launcher.pid, until="timeout")
    assert (result["findings"][0]["cause"], result["findings"][0]["ranks"]) == ("straggler", [1])
    assert "DataLoader worker" in result["findings"][0]["message"]
    assert marked_lines(tmp_path / "job.py") <= lines_of(result)


def test_a_healthy_job_and_then_a_slow_rank_get_no_error(tmp_path):
    body = """
        READY
        while not t[0] < 0:
            torch.randn(200, 200).svd()
            t.fill_(-os.path.exists("slow"))
            dist.all_reduce(t)
        open(f"slow-{rank}", "w").close()
        while rank:
            torch.randn(200, 200).svd()
        dist.barrier()
    """
    with under_torchrun(tmp_path, body, 2) as launcher:
        healthy = attach(tmp_path, launcher.pid)
        (tmp_path / "slow").touch()
        wait_until(lambda: len(list(tmp_path.glob("slow-*"))) == 2)
        slow = attach(tmp_path, launcher.pid)
    assert [(one["status"], one["outcome"]) for one in (healthy, slow)] == 2 * [(0, "unknown")]
    assert (slow["findings"][0]["cause"], slow["findings"][0]["ranks"]) == ("straggler", [1])


def test_nodes_share_a_folder_and_a_file_lock_names_its_holder(tmp_path):
    body = """
        import fcntl
        rank = int(os.environ["SLURM_PROCID"])
        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=2)
        lock = open("vocabulary.lock", "w")
        if rank == 0:
            fcntl.flock(lock, fcntl.LOCK_EX)
        dist.barrier()
        READY
        fcntl.flock(lock, fcntl.LOCK_EX)
        dist.all_reduce(t)
    """
    slurm = {"SLURM_JOB_ID": str(os.getpid()), "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2"}
    tasks = [([sys.executable], slurm | {"SLURM_PROCID": str(rank)}) for rank in range(2)]
    with running(tmp_path, body, tasks, 2) as task:
        result = attach(tmp_path, task.pid, "--run-folder", tmp_path / "run", until="hang")
    assert (result["findings"][0]["cause"], result["findings"][0]["ranks"]) == ("lock-held", [0])

    # As if each rank had been on a node of its own, where the other's lock can't be seen.
    node = json.loads(max((tmp_path / "run").glob("*/snapshot.json"), key=os.path.getmtime).read_text())
    [(job, rows)] = node["attached"].items()
    for row in rows:
        folder = tmp_path / "nodes" / f"node-{row['rank']}"
        folder.mkdir(parents=True)
        (folder / "snapshot.json").write_text(
            json.dumps(node | {"host": folder.name, "attached": {job: [row]}})
        )
    cli("show", "--json", tmp_path / "both.json", tmp_path / "nodes")
    root = json.loads((tmp_path / "both.json").read_text())["findings"][0]
    assert (root["cause"], root["ranks"], root["hosts"]) == ("straggler", [1], ["node-1"])
    assert cli("show", tmp_path / "nodes" / "node-0").returncode == 0


def test_what_is_no_job_is_refused_with_a_remedy():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        refused = cli("attach", other.pid)
    assert (refused.returncode, "Found no torch.distributed job" in refused.stderr) == (2, True)
    assert f"There is no process {other.pid}" in cli("attach", other.pid).stderr


def test_a_refusal_gives_the_remedy():
    if os.geteuid():
        pytest.skip("needs root, to become another user")
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        run = subprocess.run
        with pytest.MonkeyPatch.context() as patch, open(PY_SPY, "rb") as program:
            # By descriptor, since that user may be unable to enter the checkout.
            as_nobody = {
                "user": 65534,
                "executable": f"/proc/self/fd/{program.fileno()}",
                "pass_fds": [program.fileno()],
            }
            patch.setattr(subprocess, "run", lambda *args, **options: run(*args, **options, **as_nobody))
            with pytest.raises(LaunchError, match="sudo"):
                spying.dump_all([other.pid])
