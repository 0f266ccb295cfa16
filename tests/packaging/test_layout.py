from collections import Counter
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
NAMED_BY_PYTHON = {"__init__.py", "sitecustomize.py"}


def test_no_two_modules_share_a_name():
    files = [file for top in ("helpers", "launchers") for file in (CHECKOUT / top).rglob("*.py")]
    names = Counter(file.name for file in files if "labs" not in file.relative_to(CHECKOUT).parts)
    assert {name for name, count in names.items() if count > 1} == NAMED_BY_PYTHON
