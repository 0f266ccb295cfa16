"""The logs in tests/fixtures/logs, with what each must give."""

import json
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "fixtures" / "logs"
CASES = json.loads((FOLDER / "index.json").read_text())


def text_of(name):
    return (FOLDER / name).read_text(encoding="utf-8")


def gist(result):
    """What must not depend on how a log was saved or pasted."""
    first = result.findings[0]
    return result.outcome, first.cause, first.severity, first.ranks
