"""Finds the tensors that ranks printed as `label: [1.0, 2.0]`."""

import re
from collections.abc import Iterable

from hanglab.model.evidence import Worker
from hanglab.views.text import clean

Values = tuple[float, ...]

_NUMBER = r"[-+]?(?:\d+\.?\d*(?:e[-+]?\d+)?|\.\d+|nan|inf)"
_LIST = re.compile(r": +(?:tensor\()?(\[[-+\d\[\].,\senaif]*\])")


def printed_values(worker: Worker, label: str) -> Values | None:
    """The last list that the rank printed under `label`, flattened."""
    text = clean(worker.stdout)
    for start in reversed(list(re.finditer(rf"(?<!\w){re.escape(label)}(?=: )", text))):
        if found := _LIST.match(text, start.end()):
            return tuple(map(float, re.findall(_NUMBER, _balanced(found[1]))))
    return None


def _balanced(text: str) -> str:
    """Up to the bracket that closes the first, since the next line may start with one too."""
    depth = 0
    for bracket in re.finditer(r"[\[\]]", text):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return text[: bracket.end()]
    return text


def printed_labels(workers: Iterable[Worker]) -> list[str]:
    """The word before each printed list, in order of first appearance."""
    labels: dict[str, None] = {}
    for worker in workers:
        text = clean(worker.stdout)
        for found in _LIST.finditer(text):
            if word := re.search(r"\w+$", text[max(found.start() - 40, 0) : found.start()]):
                labels[word[0]] = None
    return list(labels)
