"""The script that torchrun starts to grade an exercise: `grade_driver.py REQUEST.json`.

Every rank makes all ranks' inputs from one fresh seed, works out the reference alone, calls the learner's
function on its own inputs, and leaves a report beside the request. No verdict travels through a collective,
because the learner's code may have left the group in any state.
"""

import copy
import inspect
import json
import os
import random
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

import torch
import torch.distributed as dist

# Loaded by path: importing hanglab would cost every rank time, and fails on a relative PYTHONPATH.
difference = runpy.run_path(str(Path(__file__).with_name("compare.py")))["difference"]
TRIAL_MARK = "# trial "


class Driver:
    def __init__(self, request_file: Path) -> None:
        self.request = json.loads(request_file.read_text(encoding="utf-8"))
        self.rank = int(os.environ.get("RANK", "0"))  # a Ray driver has none of torchrun's variables
        self.world_size = int(os.environ.get("WORLD_SIZE", "1"))
        self.report_file = request_file.with_name(f"report-{self.rank}.json")
        self.report: dict[str, Any] = {}
        self.device = torch.device("cpu")

    def run(self) -> None:
        with self._grader_at_fault():
            grader = runpy.run_path(self.request["grader"])
        function = self._load_function()
        if torch.cuda.is_available():
            self.device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
            torch.cuda.set_device(self.device)
        if self.request["init"]:
            dist.init_process_group("nccl" if self.device.type == "cuda" else "gloo")
        for trial in range(self.request["trials"]):
            self._trial(grader, function, trial)
            if self.request["init"]:
                # A call that was left unmatched must show now, not pair up with one from the next trial.
                dist.barrier()
                if self._has_failed_by(trial):
                    break
        if self.request["init"]:
            dist.destroy_process_group()
        self._tell(finished=True, checks_calls="check_calls" in grader)

    def _trial(self, grader: dict[str, Any], function: Callable[..., Any], trial: int) -> None:
        with self._grader_at_fault():
            _seed(self.request["seed"] + trial)
            inputs = grader["make_inputs"](self.world_size, trial)
            expected = grader["reference"](copy.deepcopy(inputs))
            if not len(inputs) == len(expected) == self.world_size:
                raise ValueError("make_inputs and reference must each return one item a rank")
            args = _moved(copy.deepcopy(tuple(inputs[self.rank])), self.device)
        # Ranks that shared a random stream would agree without communicating.
        _seed(random.SystemRandom().getrandbits(31))
        self._tell(trial=trial, arguments="")
        print(f"{TRIAL_MARK}{trial + 1}", flush=True)
        with self._no_exit():
            got = (
                grader["call"](self._noting(function), *args)
                if "call" in grader
                else self._noting(function)(*args)
            )
        problem = difference(got, expected[self.rank], self.request["tolerance"])
        if problem and "difference" not in self.report:
            self._tell(
                difference=problem + self._recognise(got, inputs[self.rank], expected), failed_in=trial
            )

    def _has_failed_by(self, trial: int) -> bool:
        """Every rank has reported on this trial before the barrier, so all get the same answer."""
        reports = (json.loads(file.read_bytes()) for file in self.report_file.parent.glob("report-*.json"))
        return any(report.get("failed_in", trial + 1) <= trial for report in reports)

    def _noting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The few arguments that tell one trial from another."""

        @wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = zip(inspect.signature(function).parameters, map(_in_brief, args), strict=False)
            self._tell(arguments=", ".join(f"{name}={text}" for name, text in given if text))
            return function(*args, **kwargs)

        return call

    def _recognise(self, got: Any, own_inputs: Any, expected: Any) -> str:
        """A wrong tensor is often a right one in the wrong place, which says more than its values do."""
        known = [(value, "that is its own input, unchanged") for value in own_inputs]
        known += [(value, f"that is what rank {rank} should return") for rank, value in enumerate(expected)]
        for value, remark in known:
            if isinstance(value, torch.Tensor) and not difference(got, value, self.request["tolerance"]):
                return f" ({remark})"
        return ""

    def _load_function(self) -> Callable[..., Any]:
        original, snapshot, name = (self.request[key] for key in ("file", "snapshot", "function"))
        module = sys.modules["exercise"] = ModuleType("exercise")
        module.__file__ = original
        sys.path.insert(0, os.path.dirname(original))
        with self._no_exit():
            exec(compile(Path(snapshot).read_bytes(), snapshot, "exec"), module.__dict__)
        function: Callable[..., Any] | None = getattr(module, name, None)
        if not callable(function):
            self._give_up(f"There is no function called {name}. The grader calls it, so keep its name.")
        if dist.is_initialized():
            self._give_up(
                "The file joins a process group as soon as it is imported. The grader does that itself: "
                'keep your own start-up under `if __name__ == "__main__":`.'
            )
        return function

    @contextmanager
    def _no_exit(self) -> Iterator[None]:
        try:
            yield
        except SystemExit as stop:
            frames = traceback.extract_tb(stop.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == self.request["snapshot"]]
            self._give_up(
                f"Your code called sys.exit{f' on line {lines[-1]}' if lines else ''}, so there is no result "
                f"to grade. {self.request['function']} has to return on every rank."
            )

    @contextmanager
    def _grader_at_fault(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._tell(grader_error=f"{type(error).__name__}: {error}")
            raise

    def _give_up(self, reason: str) -> NoReturn:
        self._tell(refusal=reason)
        sys.exit(1)

    def _tell(self, **facts: Any) -> None:
        # Written at once and in one step: this rank may be killed at any moment.
        self.report.update(facts)
        partial = self.report_file.with_suffix(".partial")
        partial.write_text(json.dumps(self.report), encoding="utf-8")
        partial.replace(self.report_file)


def _in_brief(value: Any) -> str | None:
    if isinstance(value, dist.ProcessGroup):
        return f"<ranks {', '.join(map(str, dist.get_process_group_ranks(value)))}>"
    return f"{value:.6g}" if isinstance(value, float) else repr(value) if isinstance(value, int) else None


def _seed(seed: int) -> None:
    random.seed(seed)
    torch.manual_seed(seed)


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor | torch.nn.Module):
        return value.to(device)
    if type(value) in (list, tuple):
        return type(value)(_moved(item, device) for item in value)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return value


if __name__ == "__main__":
    Driver(Path(sys.argv[1])).run()
