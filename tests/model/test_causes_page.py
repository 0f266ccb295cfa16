import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_page_is_in_step_with_the_code():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_causes.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), (
        "Run .venv/bin/python docs/generate_causes.py"
    )
