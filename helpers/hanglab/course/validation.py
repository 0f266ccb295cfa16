"""What the declared file formats share: their field types, and complaints that name the key."""

import math
from collections.abc import Collection
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from hanglab.model.errors import suggestion

T = TypeVar("T")

_KINDS: dict[object, str] = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
}
_WANTED = {"string_type": str, "int_type": int, "float_type": float, "bool_type": bool}


class Complaint(ValueError):
    """`key` leads from the value that was being checked to the one at fault."""

    def __init__(self, text: str, key: str = "") -> None:
        super().__init__(text)
        self.key = key


def first_complaint(invalid: ValidationError) -> str:
    """Such as "sources[0].url must start with https://"."""
    error = invalid.errors()[0]
    ours = error.get("ctx", {}).get("error")
    path = [*error["loc"], *filter(None, [getattr(ours, "key", "")])]
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in path).removeprefix(".")
    if ours:
        return f"{key} {ours}"
    if error["type"].endswith("_type"):
        wanted = _KINDS.get(_WANTED.get(error["type"]), "a table")
        return f"{key} must be {wanted}, not {error['input']!r:.80}."
    return f"{key}: {error['msg']}."


class Table(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _keys_are_right(cls, given: Any) -> Any:
        """A misspelt key is reported as such, and not as a missing one."""
        if isinstance(given, dict):
            allow(given, cls.model_fields)
            for name, field in cls.model_fields.items():
                if field.is_required() and name not in given:
                    kind = _KINDS.get(field.annotation)
                    raise Complaint(f"is missing. Add it{f', as {kind}' * bool(kind)}.", name)
        return given


def allow(keys: Collection[str], known: Collection[str], within: str = "") -> None:
    for key in keys:
        if key not in known:
            raise Complaint(f"is not a known key. {suggestion(key, known)}", within + key)


def check(is_right: Any, complaint: str) -> AfterValidator:
    """`complaint` may quote the {value}."""

    def validate(value: Any) -> Any:
        if not is_right(value):
            raise Complaint(complaint.format(value=value))
        return value

    return AfterValidator(validate)


def among(known: Collection[str]) -> AfterValidator:
    def validate(value: str | tuple[str, ...]) -> Any:
        for word in [value] if isinstance(value, str) else value:
            if word not in known:
                raise Complaint(f"can't be '{word}'. {suggestion(word, known)}")
        return value

    return AfterValidator(validate)


Text = Annotated[str, check(str.strip, "is empty. Fill it in.")]
Positive = Annotated[
    T, check(lambda number: 0 < number < math.inf, "must be more than 0, and finite, not {value}.")
]
# One value stands for a list of one.
Many = Annotated[
    tuple[T, ...], BeforeValidator(lambda given: tuple(given) if isinstance(given, list) else (given,))
]
