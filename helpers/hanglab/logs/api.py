"""`hanglab.explain`. The rules are imported on the first call, since their patterns are slow to compile."""

import os
from typing import TYPE_CHECKING, Any, overload

from hanglab.model.errors import HanglabError

if TYPE_CHECKING:
    from hanglab.logs.explanation import Explanation

LogPath = str | os.PathLike[str]


@overload
def explain() -> Any: ...
@overload
def explain(log: LogPath, /, *logs: LogPath, text: str | None = None) -> "Explanation": ...
@overload
def explain(*, text: str) -> "Explanation": ...
def explain(*logs: Any, text: str | None = None) -> Any:
    """Diagnose the logs of a job, all hosts together.

    explain("node0.log", "node1.log.gz", folder) reads files and folders.
    explain(text=...) reads the log itself. So does a string with a line break; any other is a path.
    explain() returns a widget to paste or upload logs into.

    The result has `outcome`, `findings` (root cause first) and `to_json()`, and displays as a report.
    """
    from hanglab.logs.explanation import Explanation
    from hanglab.sources import log_files

    if not logs and text is None:
        from hanglab.views.paste import paste_widget

        return paste_widget(
            lambda files: Explanation([log_files.from_bytes(*file) for file in files])._view()
        )
    if text is not None and not isinstance(text, str):
        raise HanglabError(
            f"text= takes the log as a str, not as {type(text).__name__}. Pass a path without it."
        )
    for log in logs:
        if not isinstance(log, str | os.PathLike):
            raise HanglabError(
                f"explain takes paths or text, not {type(log).__name__}. Unpack a list with explain(*logs)."
            )
    texts = [log for log in logs if isinstance(log, str) and "\n" in log]
    paths = [log for log in logs if log not in texts]
    texts += [] if text is None else [text]
    for path in paths:
        if isinstance(path, str) and " " in path and not os.path.exists(os.path.expanduser(path)):
            raise HanglabError(
                f"There is no file {path[:200]!r}. If that is the log itself, pass it as text=."
            )
    pasted = [
        log_files.from_text("pasted" if len(texts) == 1 else f"pasted-{number}", one)
        for number, one in enumerate(texts, 1)
    ]
    return Explanation([*log_files.from_paths(paths), *pasted])
