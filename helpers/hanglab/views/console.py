"""What every terminal view shares."""

import io
from collections.abc import Callable

from rich.console import Console
from rich.text import Text

from hanglab.views.text import one_line


def as_text(draw: Callable[[Console], None]) -> str:
    """What `draw` prints, without colour."""
    written = io.StringIO()
    draw(Console(file=written, width=100, color_system=None, force_jupyter=False, force_terminal=False))
    return "\n".join(line.rstrip() for line in written.getvalue().splitlines())


def cell(console: Console, content: object, style: str = "") -> Text:
    """One line that rich won't read as markup, in characters that this terminal can print."""
    encoding = console.encoding
    return Text(one_line(str(content)).encode(encoding, "backslashreplace").decode(encoding), style)
