"""Reads a TOML table key by key, so that every complaint can name the file and the key."""

import math
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

from hanglab.model.errors import HanglabError, suggestion

T = TypeVar("T")

KINDS: dict[type, str] = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a table",
}


class Table:
    def __init__(self, file: Path, values: Mapping[str, Any], path: str = "") -> None:
        self.file = file
        self._values = values
        self._path = path

    @classmethod
    def read(cls, file: Path) -> Self:
        try:
            return cls(file, tomllib.loads(file.read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise HanglabError(f"Can't read {file}: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise HanglabError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            raise HanglabError(f"{file} is not valid TOML: {error}.") from None

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def names(self) -> list[str]:
        return list(self._values)

    def refuse(self, key: str, complaint: str) -> NoReturn:
        raise HanglabError(f"{self.file}: {self._path}{key} {complaint}")

    def allow(self, *keys: str) -> None:
        """Call this first: a misspelt key is then reported as such, not as a missing one."""
        for key in self._values:
            if key not in keys:
                self.refuse(key, f"is not a known key. {suggestion(key, keys)}")

    def need(self, key: str, kind: type[T]) -> T:
        if key not in self:
            self.refuse(key, f"is missing. Add it, as {KINDS[kind]}.")
        return self._checked(key, self._values[key], kind)

    def get(self, key: str, kind: type[T], default: T) -> T:
        return self.need(key, kind) if key in self else default

    def positive(self, key: str, kind: type[T], default: T | None = None) -> T:
        value = self.need(key, kind) if default is None else self.get(key, kind, default)
        assert isinstance(value, int | float)
        if not 0 < value < math.inf:
            self.refuse(key, f"must be more than 0, and finite, not {value}.")
        return value

    def many(self, key: str, kind: type[T], *, allow_empty: bool = False) -> tuple[T, ...]:
        """A list, empty if the key is absent. One value stands for a list of one."""
        value = self._values.get(key, [])
        if not isinstance(value, list):
            return (self._checked(key, value, kind, allow_empty),)
        return tuple(self._checked(f"{key}[{at}]", item, kind, allow_empty) for at, item in enumerate(value))

    def settings(self, key: str) -> dict[str, str]:
        """A table of environment variables or flags, whose values may be empty."""
        table = self.table(key)
        for name in table.names():
            if not re.fullmatch(r"[\w.-]+", name):
                table.refuse(repr(name), "is not a name. Use letters, digits, underscores and dashes.")
        return {name: table._checked(name, value, str, True) for name, value in table._values.items()}

    def among(self, key: str, known: Collection[str]) -> tuple[str, ...]:
        words = self.many(key, str)
        for word in words:
            if word not in known:
                self.refuse(key, f"can't be '{word}'. {suggestion(word, known)}")
        return words

    def table(self, key: str) -> "Table":
        """A table, empty if the key is absent."""
        return Table(self.file, self.get(key, dict, {}), f"{self._path}{key}.")

    def tables(self, key: str) -> list["Table"]:
        items = enumerate(self.many(key, dict))
        return [Table(self.file, item, f"{self._path}{key}[{index}].") for index, item in items]

    def _checked(self, key: str, value: Any, kind: type[T], allow_empty: bool = False) -> T:
        if kind is float and type(value) is int:
            value = float(value)
        # Not isinstance, which would take true for a whole number.
        if type(value) is not kind:
            self.refuse(key, f"must be {KINDS[kind]}, not {value!r}.")
        if isinstance(value, str) and not value.strip() and not allow_empty:
            self.refuse(key, "is empty. Fill it in.")
        return value
