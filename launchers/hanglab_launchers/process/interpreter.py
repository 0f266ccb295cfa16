"""The command that starts one of this package's processes."""

import sys
from pathlib import Path

PACKAGE_PARENT = Path(__file__).resolve().parents[2]


def call_main(module: str) -> list[str]:
    """Works from a plain checkout too, and keeps the current folder's modules from shadowing any."""
    code = (
        f"import sys; sys.path.append({str(PACKAGE_PARENT)!r}); "
        f"from {module} import main; sys.path.pop(); main()"
    )
    return [sys.executable, "-P", "-c", code]
