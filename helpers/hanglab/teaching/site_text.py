"""Takes out of an executed lesson what speaks only to someone who has a kernel."""

import re
from typing import Any

_NEEDS_A_KERNEL = re.compile(
    r"Shift\+Enter|[Ww]ithout\s+(a\s+click|the\s+buttons?)|in\s+a\s+new\s+cell|Run All"
    r"|[Rr]un\s+(the|this|that)\s+cell|This\s+cell\s+starts|grade\s+is\s+.unattempted|^Try\s[^.]*\sranks\."
)
_CONTROL = re.compile(
    r"(lab\.(predict|hints|playground)|case\.(evidence|answer)|(import hanglab\s+)?hanglab\.course_map)\(\)"
)
_POINTLESS = re.compile(r"(lab|case)\.check\(\)|import hanglab\s+lab = hanglab\.lab\(.*\)\s+lab")


def for_readers(cells: list[Any]) -> list[Any]:
    kept = []
    for cell in cells:
        source, has_failed = (
            cell.source.strip(),
            any(one.output_type == "error" for one in cell.get("outputs", ())),
        )
        is_parameters = {"parameters", "injected-parameters"} & set(cell.metadata.get("tags", ()))
        if cell.cell_type == "markdown":
            cell.source = "\n\n".join(filter(None, map(_paragraph, cell.source.split("\n\n"))))
        elif not has_failed and (is_parameters or _POINTLESS.fullmatch(source)):
            continue
        elif not has_failed and _CONTROL.fullmatch(source):
            cell.metadata["transient"] = {"remove_source": True}
        if cell.source.strip():
            kept.append(cell)
    return kept


def _paragraph(text: str) -> str:
    """The page has its own link to the next one."""
    if text.startswith("Next: ["):
        return ""
    if not _NEEDS_A_KERNEL.search(text) or text.startswith(("|", "```", "- ", "1. ")):
        return text
    return " ".join(one for one in re.split(r"(?<=[.?!])\s+", text) if not _NEEDS_A_KERNEL.search(one))
