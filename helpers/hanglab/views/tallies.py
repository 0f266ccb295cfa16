"""How often each rank made each call. Shows the odd call that is too early for the timeline."""

from collections import Counter
from pathlib import PurePath

from hanglab.model import phrases
from hanglab.model.evidence import Call, Evidence
from hanglab.views.markup import aside, join, table, tag
from hanglab.views.view import View


def tallies_view(evidence: Evidence) -> View:
    """For a small, short job: a column a rank, and only the calls that the probe kept."""
    counts: dict[tuple[tuple[int, ...], str, str], Counter[int]] = {}
    for worker in evidence.workers:
        for call in worker.calls:
            lines = tuple(frame.line for frame in call.site.frames)
            counts.setdefault((lines, _label(call), _origin(call)), Counter())[worker.rank] += 1
    if not counts:
        return View(aside("No rank made a call."), "No rank made a call.")
    ranks = [worker.rank for worker in evidence.workers]
    rows = [(*key[1:], [str(counts[key][rank] or "·") for rank in ranks]) for key in sorted(counts)]
    names = [f"rank {rank}" for rank in ranks]
    body = (
        tag("tr", tag("td", tag("code", label)), tag("td", origin, cls="quiet"), (tag("td", n) for n in made))
        for label, origin, made in rows
    )
    head = tag("tr", (tag("th", name, cls="whole") for name in ("call", "made at", *names)))
    html = join(table(head, body), aside("Calls begun, in the order of the script's lines."))
    text = [
        "  ".join(names),
        *(f"{'  '.join(f'{n:>6}' for n in made)}  {label}, {origin}" for label, origin, made in rows),
    ]
    return View(html, "\n".join(text))


def _label(call: Call) -> str:
    return "destroy_process_group()" if call.op.kind == "destroy" else phrases.signature(call.op)


def _origin(call: Call) -> str:
    """Such as "train.py:40, from line 96, via DDP forward"."""
    site = call.site
    parts = [phrases.place(site.frames)]
    # A helper's line says little without its caller's. The script's own top level says nothing.
    if len(site.frames) > 1 and (caller := site.frames[-2]).function != "<module>":
        same_file = caller.file == site.frames[-1].file
        parts.append(f"from {'line ' if same_file else f'{PurePath(caller.file).name}:'}{caller.line}")
    if site.via or (site.api and not _label(call).startswith(site.api)):
        parts.append(f"via {site.via or site.api}")
    return ", ".join(parts)
