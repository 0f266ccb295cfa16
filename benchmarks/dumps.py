"""`hanglab explain` on Flight Recorder dumps, against torchfrtrace: .venv/bin/python benchmarks/dumps.py

The dumps are made up: 2,000 entries a rank with four frames each, in a job of tensor and data parallelism
whose last rank stops early. Times are CPU time, start-up included. Exits 1 if a target is missed.
"""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.recorder_dumps import Job

EXPLAIN = [sys.executable, "-m", "hanglab", "explain"]
ROUNDS = 5
ENTRIES = 2000
WIDTH = 8  # of a tensor-parallel group
FRAMES = [{"name": f"level{depth}", "filename": "/job/train.py", "line": depth + 1} for depth in range(4)]


def write_dumps(folder: Path, size: int) -> None:
    rows = [range(first, first + WIDTH) for first in range(0, size, WIDTH)]
    job = Job(size, *rows, *(range(column, size, WIDTH) for column in range(WIDTH)))
    for rank in range(size):
        row, column = str(1 + rank // WIDTH), str(1 + len(rows) + rank % WIDTH)
        calls = ENTRIES // 2 * [(row, "all_reduce"), (column, "all_reduce")]
        finished = ENTRIES - 1 - (rank >= size - WIDTH)
        dump = job.dump(rank, calls[: finished if rank == size - 1 else None], finished, frames=FRAMES)
        (folder / f"rank_{rank}").write_bytes(pickle.dumps(dump))


def cost(*command: object) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode != ("explain" in command):
        sys.exit(f"{command} exited {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--compare-at", type=int, default=1024, help="ranks; torchfrtrace needs 7 MB for each"
    )
    compared = parser.parse_args().compare_at
    samples: dict[int, list[tuple[float, float]]] = {size: [] for size in sorted({128, compared, 1024})}
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "result.json")
        folders = {size: Path(scratch, str(size)) for size in samples}
        for size, folder in folders.items():
            folder.mkdir()
            write_dumps(folder, size)
        for _ in range(ROUNDS):  # in turns, so that drift in the machine hits every size alike
            for size, folder in folders.items():
                samples[size].append(cost(*EXPLAIN, "--json", result, folder))
                assert json.loads(result.read_text())["findings"][0]["ranks"] == [size - 1]
        theirs = cost(Path(sys.executable).with_name("torchfrtrace"), folders[compared], "--prefix", "rank_")
    ours = {size: statistics.median_low(costs) for size, costs in samples.items()}
    for size, (seconds, megabytes) in ours.items():
        print(f"{size} ranks: {seconds:.1f} s, {megabytes:.0f} MB")
    print(f"torchfrtrace, {compared} ranks: {theirs[0]:.1f} s, {theirs[1]:.0f} MB")
    speed, growth = theirs[0] / ours[compared][0], ours[1024][0] / ours[128][0]
    print(
        f"{speed:.1f}x as fast (target 5); 8 times the ranks take {growth:.1f}x (target 9.6); memory target "
        "1,000 MB"
    )
    return int(speed < 5 or growth > 9.6 or ours[1024][1] > 1000)


if __name__ == "__main__":
    sys.exit(main())
