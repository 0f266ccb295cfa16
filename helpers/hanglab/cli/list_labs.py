"""`hanglab list`: the labs, what each needs, and the learner's progress."""

from hanglab.cli.common import JsonOption
from hanglab.cli.outputs import protect, write_json
from hanglab.cli.start import FolderOption


def list_labs(folder: FolderOption = None, json: JsonOption = None) -> None:
    """Show the labs, what each needs, and your progress."""
    from rich.console import Console

    from hanglab.course.catalog import INSTALLED
    from hanglab.course.learner.states import course_entries, other_notebooks
    from hanglab.course.learner.workspace import learner_folder
    from hanglab.course.widgets.course_map import print_course

    root = learner_folder(folder)
    protect([json], [root])
    entries = course_entries(root)
    others = [file.relative_to(INSTALLED).as_posix() for file in other_notebooks()]
    print_course(Console(), entries, others, recorded=root is not None)
    labs = [
        {
            "lab": entry.spec.slug,
            "number": entry.spec.number,
            "title": entry.spec.title,
            "track": entry.spec.track,
            "minutes": entry.spec.minutes,
            "ranks": entry.spec.ranks,
            "needs": entry.needs,
            "obstacle": entry.obstacle,
            "state": entry.state if root else None,
        }
        for entry in entries
    ]
    where = str(root.absolute()) if root else None
    write_json(json, {"schema": 1, "folder": where, "labs": labs, "other_notebooks": others})
