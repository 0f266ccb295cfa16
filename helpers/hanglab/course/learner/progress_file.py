"""The format of a learner's progress file."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

from hanglab.model.errors import HanglabError

SCHEMA = 1
STATUSES = ("unattempted", "failed", "passed", "skipped")

T = TypeVar("T")


class DamagedProgressError(HanglabError):
    """The file is not a progress file of any version."""


@dataclass(frozen=True)
class Prediction:
    choice: str
    correct: bool


@dataclass(frozen=True)
class GradeRecord:
    status: str
    file: str  # relative to the learner's folder, where it lies inside it
    sha256: str


@dataclass
class LabRecord:
    started: datetime
    updated: datetime
    runs: dict[str, str] = field(default_factory=dict)  # each variant's latest outcome
    prediction: Prediction | None = None
    hints: int = 0
    solution_seen: bool = False
    failed_checks: int = 0
    grade: GradeRecord | None = None


def content_hash(content: bytes) -> str:
    """Ignores line endings, which git and mail change when a folder is handed in."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def file_hash(file: Path) -> str:
    return content_hash(file.read_bytes())


def dump_records(records: dict[str, LabRecord]) -> str:
    labs = {slug: asdict(record) for slug, record in records.items()}
    return json.dumps({"schema": SCHEMA, "labs": labs}, indent=2, default=datetime.isoformat) + "\n"


def load_records(file: Path) -> dict[str, LabRecord]:
    """Each lab's record by slug. Changes nothing on disk."""
    try:
        content = file.read_bytes()
    except OSError as error:
        raise HanglabError(f"Can't read {file}: {error.strerror}.") from None
    try:
        # Given bytes, json also accepts the byte order marks and UTF-16 that Windows tools write.
        document = _typed(json.loads(content), dict, "the file")
        schema = _get(document, "schema", int)
        if schema <= SCHEMA:
            return {slug: _lab_record(slug, lab) for slug, lab in _get(document, "labs", dict).items()}
    except (ValueError, OverflowError, RecursionError) as error:
        raise DamagedProgressError(f"{file} is damaged, or is not a progress file: {error}.") from None
    raise HanglabError(f"{file} was written by a newer hanglab (format {schema}). Upgrade hanglab.")


def _lab_record(slug: str, value: object) -> LabRecord:
    lab = _typed(value, dict, repr(slug))
    record = LabRecord(
        started=_time(lab, "started"),
        updated=_time(lab, "updated"),
        runs={
            variant: _typed(outcome, str, "an outcome")
            for variant, outcome in _get(lab, "runs", dict).items()
        },
        hints=_get(lab, "hints", int),
        solution_seen=_get(lab, "solution_seen", bool),
        failed_checks=_get(lab, "failed_checks", int),
    )
    if lab.get("prediction") is not None:
        prediction = _get(lab, "prediction", dict)
        record.prediction = Prediction(_get(prediction, "choice", str), _get(prediction, "correct", bool))
    if lab.get("grade") is not None:
        grade = _get(lab, "grade", dict)
        record.grade = GradeRecord(*(_get(grade, key, str) for key in ("status", "file", "sha256")))
        if record.grade.status not in STATUSES:
            raise ValueError(f"{record.grade.status!r} is not a grade")
    return record


def _time(table: dict[str, Any], key: str) -> datetime:
    time = datetime.fromisoformat(_get(table, key, str))
    if time.tzinfo is None:
        raise ValueError(f"{key!r} has no time zone")
    return time.astimezone(UTC)


def _get(table: dict[str, Any], key: str, kind: type[T]) -> T:
    if key not in table:
        raise ValueError(f"{key!r} is missing")
    return _typed(table[key], kind, repr(key))


_KINDS = {dict: "an object", str: "text", int: "a count", bool: "true or false"}


def _typed(value: object, kind: type[T], name: str) -> T:
    # `type(...) is` keeps true from passing for a count.
    if not isinstance(value, kind) or type(value) is not kind or (isinstance(value, int) and value < 0):
        raise ValueError(f"{name} should be {_KINDS[kind]}")
    return value
