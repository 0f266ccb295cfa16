"""What the index notebook and an instructor's notebook call."""

import math
import os
from pathlib import Path
from typing import Any

from hanglab.model.errors import HanglabError


def course_map() -> Any:
    """The labs by track, with your progress, and the symptoms that each one explains."""
    from hanglab.course.learner.progress import nearest_learner_folder
    from hanglab.course.learner.states import course_entries
    from hanglab.course.widgets.course_map import course_view

    root = nearest_learner_folder()
    return course_view(course_entries(root), recorded=root is not None)


def classroom(*paths: str | os.PathLike[str], every: float = 5) -> Any:
    """What `hanglab class` shows for these folders or progress files, read again every so many seconds."""
    from hanglab.teaching.class_view import class_view
    from hanglab.teaching.overview import read_overview
    from hanglab.teaching.refreshing import refreshing_widget

    if not paths:
        raise HanglabError('Name the folder that holds the learners\' folders, as in classroom("/home").')
    if not (isinstance(every, int | float) and 0 < every < math.inf):
        raise HanglabError(f"every must be a number of seconds above 0, not {every!r}.")
    folders = [Path(path).expanduser().absolute() for path in paths]
    return refreshing_widget(lambda: class_view(read_overview(folders)), every)
