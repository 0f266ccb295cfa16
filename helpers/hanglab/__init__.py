"""Learn to debug torch.distributed and NCCL, and diagnose your own jobs.

The names in `__all__` are the public interface; every module is private.
"""

from hanglab.api import run
from hanglab.course.api import lab
from hanglab.course.displays import classroom, course_map
from hanglab.course.mystery.api import mystery
from hanglab.jobs.results import Run
from hanglab.logs.api import explain
from hanglab.model.errors import HanglabError
from hanglab.model.findings import Finding

__all__ = ["Finding", "HanglabError", "Run", "classroom", "course_map", "explain", "lab", "mystery", "run"]
