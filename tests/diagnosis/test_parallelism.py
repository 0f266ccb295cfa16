"""Diagnosis in the terms of FSDP, pipelines, experts, meshes and threads."""

import re
import tomllib
from pathlib import Path

import pytest

from support.jobs import marked_lines, run_job

JOBS = tomllib.loads(Path(__file__).with_name("parallel_jobs.toml").read_text())
PREAMBLE = """\
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
"""
PIPELINES = """\
from torch.distributed import pipelining
def run(schedule, batch):
    schedule.step(*[batch][: rank == 0], target=batch if rank == world - 1 else None)  # here
"""


def run_named(name, folder):
    job = JOBS[name]
    body = PREAMBLE + PIPELINES * ("pipelining" in job["body"]) + job["body"]
    return run_job(folder, f"{body}dist.barrier()\ndist.destroy_process_group()\n", job.get("nproc", 2))


@pytest.mark.parametrize("name", [name for name in JOBS if "cause" in JOBS[name]])
def test_a_fault_is_told_in_the_frameworks_terms(name, tmp_path):
    job, run = JOBS[name], run_named(name, tmp_path)
    assert run.outcome in job["outcome"], str(run)
    root = run.findings[0]
    assert (root.cause, root.severity, root.lab) == (job["cause"], "error", job.get("lab", root.lab)), str(
        run
    )
    assert list(root.ranks) == job.get("suspects", list(root.ranks)), str(run)
    assert {at.line for at in root.locations} & marked_lines(tmp_path / "job.py"), str(run)
    said = f"{root.message} {root.fix}"
    assert [pattern for pattern in job.get("says", []) if not re.search(pattern, said)] == [], said
    assert job.get("never", "unknown line") not in repr(run.findings)


@pytest.mark.parametrize("name", [name for name in JOBS if "cause" not in JOBS[name]])
def test_a_healthy_job_is_not_accused(name, tmp_path):
    run = run_named(name, tmp_path)
    assert (run.outcome, run.findings, run.report.evidence.notes) == ("ok", [], []), str(run)


def test_the_keys_of_a_dict_stay_out_of_the_record(tmp_path):
    run = run_named("metrics-in-each-ranks-own-order", tmp_path)
    records = [file for file in run.folder.rglob("values*") if file.is_file()]
    assert records
    assert not any(b"secret" in file.read_bytes() for file in records)
