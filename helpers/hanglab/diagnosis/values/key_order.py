"""Loops that make a collective for each key of a dict, in another order on each rank."""

from collections import defaultdict
from collections.abc import Mapping

from hanglab.diagnosis.analysis import Analysis
from hanglab.diagnosis.explanation import Explanation, explain, quote
from hanglab.diagnosis.sides import sides, suspects_among
from hanglab.model import phrases
from hanglab.model.causes import Cause
from hanglab.model.values import Key

MOST_TRIES = 50

Noted = Mapping[int, Mapping[int, Key]]  # by the call's number in its group, then by rank


def explain_key_order(analysis: Analysis) -> Explanation | None:
    by_group: defaultdict[object, defaultdict[int, dict[int, Key]]] = defaultdict(lambda: defaultdict(dict))
    for worker in analysis.evidence.workers:
        groups = {call.op.group.name: call.op.group for call in worker.calls if worker.values.keys}
        for key in worker.values.keys:
            by_group[groups.get(key.group, worker.rank)][key.number][worker.rank] = key
    for noted in by_group.values():
        differing = (
            number for number in sorted(noted) if len({one.checksum for one in noted[number].values()}) > 1
        )
        for number, _ in zip(differing, range(MOST_TRIES), strict=False):
            if _is_displaced(noted, number):
                return _explain(analysis, noted[number])
    return None


def _is_displaced(noted: Noted, number: int) -> bool:
    """Ranks may have keys of their own, such as their shards' names. A shared key must pair with itself."""
    here = noted[number]
    ranks = [ranks[0] for ranks in sides(here, lambda rank: here[rank].checksum).values()][:2]
    if here[ranks[0]].site != here[ranks[1]].site:
        return False
    for ours, theirs in (ranks, ranks[::-1]):
        for direction in (1, -1):
            seen, at = {here[theirs].checksum}, number + direction
            while (key := noted.get(at, {}).get(theirs)) and key.checksum not in seen:
                if key.checksum == here[ours].checksum and key[2:4] == here[theirs][2:4]:
                    return True
                seen.add(key.checksum)
                at += direction
    return False


def _explain(analysis: Analysis, here: Mapping[int, Key]) -> Explanation:
    alike = list(sides(here, lambda rank: here[rank].checksum).values())
    key = here[alike[0][0]]
    message = (
        f"The loop over `{key.variable}` goes through its keys in one order on {phrases.ranks(alike[0])}, "
        "and "
        f"in another on {phrases.ranks(alike[1])}. Its collectives at {phrases.place(key.site.frames)} pair "
        "up by "
        "their order, so the values of different keys were mixed."
    )
    stacks = {rank: one.site.frames for rank, one in here.items()}
    lines = [quote(analysis.evidence, key.site.frames)]
    callers = [(rank, frame) for rank, stack in stacks.items() for frame in stack[-2:-1]]
    return explain(
        Cause.KEY_ORDER, message, suspects_among(alike), stacks, lines, certain=False, also_at=callers
    )
