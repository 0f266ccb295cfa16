"""Sorts ranks, or hosts, into sides that agree, and tells which of them to suspect."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
Key = TypeVar("Key")


def sides(members: Iterable[T], value_of: Callable[[T], Key]) -> dict[Key, list[T]]:
    alike: defaultdict[Key, list[T]] = defaultdict(list)
    for member in members:
        alike[value_of(member)].append(member)
    return dict(alike)


def minority(groups: Iterable[Collection[T]], usual_on_a_tie: Callable[[T], Any] | None = None) -> list[T]:
    """The members outside the largest side. In a tie, nobody, unless `usual_on_a_tie` ranks the members."""
    every = list(groups)
    weights = [(len(side), max(map(usual_on_a_tie, side)) if usual_on_a_tie else 0) for side in every]
    if not usual_on_a_tie and weights.count(max(weights, default=(0, 0))) != 1:
        return []
    usual = max(range(len(every)), key=weights.__getitem__, default=0)
    return [member for place, side in enumerate(every) if place != usual for member in side]


def suspects_among(groups: Iterable[Collection[T]]) -> list[T]:
    """The minority; everyone, if no side is the largest."""
    every = list(groups)
    return minority(every) or [member for side in every for member in side]
