"""The tensors that ranks printed, as heat maps: a panel for each label and a row for each rank."""

import io
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from hanglab.model import phrases
from hanglab.model.evidence import Evidence
from hanglab.model.report import Report
from hanglab.views.markup import Html, aside, drawing, fold, join, table, tag
from hanglab.views.printed import Values, printed_labels, printed_values
from hanglab.views.rank_states import folds_if_many, most_telling, rank_states
from hanglab.views.text import one_line
from hanglab.views.view import View

_MOST_LABELS = 6
_MOST_ROWS = 8
_MOST_VALUES = 16
_CELL_WIDTH, _CELL_HEIGHT, _WIDEST = 0.62, 0.42, 10.5  # inches
# Drawn in this colour, then swapped for the page's text colour, so that the plot follows the theme.
_INK = "#010203"


@dataclass(frozen=True)
class _Row:
    name: str
    tensors: list[Values | None]  # by label; None where the rank printed nothing


def tensors_view(evidence: Evidence, labels: Sequence[str]) -> View:
    labels = labels or printed_labels(evidence.workers)[:_MOST_LABELS]
    values = {worker: [printed_values(worker, label) for label in labels] for worker in evidence.workers}
    if all(tensor is None for tensors in values.values() for tensor in tensors):
        return _nothing_printed(evidence, labels)
    # Compared as text, since NaN is not equal to itself.
    every = folds_if_many(rank_states(Report(evidence)), lambda one: repr(values[one.worker]))
    shown, left_out = most_telling(every, _MOST_ROWS)
    rows = [_Row(ranks.name, values[ranks.first.worker]) for ranks in shown]
    remarks = [f"Not shown: {phrases.ranks(left_out)}."] if left_out else []
    if any(len(tensor or ()) > _MOST_VALUES for row in rows for tensor in row.tensors):
        remarks.append(f"Only the first {_MOST_VALUES} values of each tensor are shown.")
    head = tag("tr", tag("th"), (tag("th", label) for label in labels))
    body = (
        tag("tr", tag("th", row.name), (tag("td", tag("code", _written(tensor))) for tensor in row.tensors))
        for row in rows
    )
    html = join(
        drawing(_svg(labels, rows)),
        fold(tag("span", "The values as a table", cls="quiet"), table(head, body)),
        map(aside, remarks),
    )
    lines = [
        f"{row.name} {label}: {_written(row.tensors[n])}" for n, label in enumerate(labels) for row in rows
    ]
    return View(html, "\n".join([*lines, *remarks]))


def _nothing_printed(evidence: Evidence, labels: Sequence[str]) -> View:
    text = f"No rank printed a line like '{labels[0] if labels else 'label'}: [1.0, 2.0]'."
    if seen := printed_labels(evidence.workers)[:_MOST_LABELS]:
        text += f" These labels were printed: {', '.join(seen)}."
    return View(aside(text), text)


def _written(tensor: Values | None) -> str:
    if tensor is None:
        return "not printed"
    more = ", ..." if len(tensor) > _MOST_VALUES else ""
    return f"[{', '.join(f'{value:.7g}' for value in tensor[:_MOST_VALUES])}{more}]"


def _svg(labels: Sequence[str], rows: Sequence[_Row]) -> Html:
    panels = [[row.tensors[n] for row in rows] for n in range(len(labels))]
    columns = max(2, min(_MOST_VALUES, max(len(tensor or ()) for panel in panels for tensor in panel)))
    finite = [v for panel in panels for t in panel for v in (t or ())[:columns] if math.isfinite(v)]
    scale = min(finite, default=0.0), max(finite, default=0.0)
    panel_width, panel_height = columns * _CELL_WIDTH + 0.3, len(rows) * _CELL_HEIGHT + 0.45
    across = max(1, min(len(labels), int((_WIDEST - 1) / panel_width)))
    down = math.ceil(len(labels) / across)
    written = io.StringIO()
    settings = {"svg.fonttype": "none", "text.parse_math": False, "text.usetex": False, "font.size": 10}
    with matplotlib.rc_context(settings):  # type: ignore[arg-type]
        figure = Figure(figsize=(across * panel_width, down * panel_height))
        figure.subplots_adjust(0, 0, 1, 1, wspace=0.3 / panel_width, hspace=0.6 / panel_height)
        for n, (label, panel) in enumerate(zip(labels, panels, strict=True)):
            axes = figure.add_subplot(down, across, n + 1, xlim=(0, columns), ylim=(len(rows), 0))
            axes.set_axis_off()
            axes.set_title(one_line(label, 40), color=_INK, fontweight="bold", fontsize=11, loc="left")
            for y, (row, tensor) in enumerate(zip(rows, panel, strict=True)):
                if n % across == 0:
                    axes.text(-0.15, y + 0.5, row.name, color=_INK, ha="right", va="center")
                _draw_tensor(axes, y, tensor, columns, scale)
        figure.savefig(written, format="svg", transparent=True, bbox_inches="tight")
    svg = written.getvalue()
    # Its style sheet would apply to the whole page.
    svg = re.sub(r"<(style|metadata)\b.*?</\1>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    svg = svg.replace("<svg", '<svg role="img" aria-label="A heat map of the values in the table below"', 1)
    return Html(svg.replace(f": {_INK}", ": currentColor"))


def _draw_tensor(axes: Axes, y: int, tensor: Values | None, columns: int, scale: tuple[float, float]) -> None:
    if not tensor:
        axes.add_patch(Rectangle((0.03, y + 0.06), columns - 0.06, 0.88, fill=False, ec="#808890", ls="--"))
        words = "not printed" if tensor is None else "empty"
        axes.text(columns / 2, y + 0.5, words, color=_INK, ha="center", va="center", style="italic")
        return
    low, high = scale
    for x, value in enumerate(tensor[:columns]):
        share = (value - low) / (high - low) if high > low else 0.0
        fill = matplotlib.colormaps["Blues"](0.08 + 0.85 * share) if math.isfinite(value) else "#f4a6a8"
        # Where white and black stand out equally from this blue.
        ink = "white" if math.isfinite(value) and share > 0.75 else "black"
        axes.add_patch(Rectangle((x + 0.03, y + 0.06), 0.94, 0.88, fc=fill, ec="#80889088", lw=0.6))
        number = f"{value:.5g}" if len(f"{value:.5g}") <= 6 else f"{value:.2g}"
        size = 10 if len(number) <= 6 else 8
        axes.text(x + 0.5, y + 0.52, number, color=ink, ha="center", va="center", fontsize=size)
