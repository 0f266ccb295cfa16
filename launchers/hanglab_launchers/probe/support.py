"""Which jobs the probe can observe."""

from __future__ import annotations

OLDEST_TORCH = (2, 8)
OLDEST_PYTHON = (3, 10)


def obstacle(python: str, torch: str) -> str | None:
    """Why a job with these versions can't be observed; None if it can."""
    for name, version, oldest in (("Python", python, OLDEST_PYTHON), ("torch", torch, OLDEST_TORCH)):
        if tuple(int(part) for part in version.split(".")[:2]) < oldest:
            return f"The job uses {name} {version}, and hanglab observes {oldest[0]}.{oldest[1]} and later."
    return None
