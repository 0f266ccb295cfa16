"""Puts the ranks' Flight Recorder dumps together. A dump does not say which rank wrote it."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from hanglab.model.errors import HanglabError
from hanglab.model.evidence import Call, Evidence, Group, Observed, Operation, Progress, Worker
from hanglab.model.garbage import without_collection
from hanglab.sources.dump_files import Dump, Entry

DEFAULT_GROUP = "default_pg"
_AFTER_RANK = re.compile(r"rank[\W_]?(\d{1,6})(?!\d)", re.IGNORECASE)
_NUMBER = re.compile(r"(?<!\d)(?<!\.bz)(?<! \()\d{1,6}(?!\d)")  # not in .bz2, or in a copy's "(1)"


@without_collection()
def with_dumps(evidence: Evidence, dumps: Sequence[Dump], damaged: Sequence[str]) -> Evidence:
    by_rank, notes = _by_rank(dumps)
    # A dump with no entries does not name its backend.
    usual = next((dump.backend for dump in dumps if dump.backend), None) or "nccl"
    for dump in dumps:
        dump.backend = dump.backend or usual
    _share_group_numbers(by_rank)
    unread = {rank for name in damaged for rank in ranks_in_name(name)[:1]} - by_rank.keys()
    listed = {id(members): members for dump in dumps for members in dump.members.values()}
    highest = max([*by_rank, *unread, *map(max, listed.values()), *evidence.mentioned_ranks])
    size = max(evidence.world_size or 0, highest + 1)
    groups = _Groups(by_rank, size)
    return replace(
        evidence,
        observed=Observed.QUEUES | (Observed.MESSAGES if evidence.facts.files else Observed(0)),
        workers=[_worker(rank, by_rank[rank], groups) for rank in sorted(by_rank)],
        mentioned_ranks={*evidence.mentioned_ranks, *unread},
        unread_ranks=unread,
        world_size=size,
        backend=usual,
        notes=[*evidence.notes, *notes, *groups.notes],
    )


def ranks_in_name(path: str) -> list[int]:
    """The likeliest first."""
    parts = path.split("/")[:-4:-1]
    labelled = [number for part in parts for number in _AFTER_RANK.findall(part)[::-1]]
    return list(map(int, (*labelled, *_NUMBER.findall(parts[0])[::-1], *filter(str.isdecimal, parts[1:2]))))


def _by_rank(dumps: Sequence[Dump]) -> tuple[dict[int, list[Dump]], list[str]]:
    """Of a rank's dumps for one backend, the latest."""
    latest: dict[tuple[int, str | None], Dump] = {}
    unplaced, notes = [], list[str]()
    for dump in sorted(dumps, key=lambda dump: dump.entries[-1].started if dump.entries else 0.0):
        if (rank := _rank_of(dump)) is None:
            unplaced.append(dump.file)
            continue
        if (rank, dump.backend) in latest and not notes:
            notes.append(f"Rank {rank} has several dumps, and only the latest was used: {dump.file}.")
        latest[rank, dump.backend] = dump
    if unplaced:
        raise HanglabError(
            f"Can't tell which rank wrote the dump {unplaced[0]}. A dump does not hold its rank, so end each "
            "file's name with it, as in trace_rank_3."
        )
    by_rank = defaultdict(list)
    for (rank, _), dump in latest.items():
        by_rank[rank].append(dump)
    return dict(by_rank), notes


def _rank_of(dump: Dump) -> int | None:
    """It is a member of each of its groups, and a message gives its place in one."""
    for entry in dump.entries:
        if entry.ends and (own := dump.members.get(entry.group, ())[entry.ends[0] :][:1]):
            return own[0]
    possible: Collection[int] = range(10**6)
    if groups := sorted(dump.members.values(), key=len):
        possible = set(groups[0]).intersection(*groups[1:])
    if len(possible) == 1:
        return min(possible)
    return next((rank for rank in ranks_in_name(dump.file) if rank in possible), None)


def _share_group_numbers(by_rank: dict[int, list[Dump]]) -> None:
    """A dump of unfinished calls has no entry of an idle group. Ranks with like groups number them alike."""
    names: defaultdict[tuple[frozenset[int], int], set[str]] = defaultdict(set)
    every = [dump for dumps in by_rank.values() for dump in dumps]
    for dump in every:
        numbers = frozenset(dump.statuses)
        for number, name in dump.groups_by_number.items():
            names[numbers, number].add(name)
    with_messages = {name for dump in every for name in dump.with_messages}
    for dump in every:
        numbers = frozenset(dump.statuses)
        for number in numbers - dump.groups_by_number.keys():
            fitting = dump.members.keys() & names[numbers, number]
            if len(fitting) == 1 and not fitting & with_messages:
                dump.progress.setdefault(min(fitting), dump.statuses[number])


class _Groups:
    def __init__(self, by_rank: dict[int, list[Dump]], size: int) -> None:
        self.notes: list[str] = []
        self._size = size
        self._made: dict[tuple[str | None, str, int], Group] = {}
        self._users: defaultdict[tuple[str | None, str], list[int]] = defaultdict(list)
        for rank in sorted(by_rank):
            for dump in by_rank[rank]:
                for name in dump.descriptions:
                    self._users[dump.backend, name].append(rank)
        self.operation = cache(Operation)

    def named(self, dump: Dump, name: str) -> Group:
        members, description = dump.members.get(name), dump.descriptions.get(name)
        key = dump.backend, name, members[0] if members else -1
        if key not in self._made:
            is_default = description == DEFAULT_GROUP or name == "0"
            if not members and not self.notes:
                self.notes.append(
                    "The dumps don't list their groups' members, so only ranks that used one count."
                )
            members = members or tuple(range(self._size) if is_default else self._users[dump.backend, name])
            described = None if description in ("undefined", "") else description
            self._made[key] = Group(name, members, dump.backend or "", described, default=is_default)
        return self._made[key]


def _worker(rank: int, dumps: list[Dump], groups: _Groups) -> Worker:
    entries = [(entry, dump) for dump in dumps for entry in dump.entries]
    if len(dumps) > 1:  # each backend numbers its own entries
        entries.sort(key=lambda pair: pair[0].started)
        entries = [(entry._replace(number=place), dump) for place, (entry, dump) in enumerate(entries)]
    progress: dict[Group, Progress] = {
        groups.named(dump, name): counts for dump in dumps for name, counts in dump.progress.items()
    }
    calls = [_call(rank, entry, groups.named(dump, entry.group), groups) for entry, dump in entries]
    return Worker(rank=rank, calls=calls, progress=progress)


def _call(rank: int, entry: Entry, group: Group, groups: _Groups) -> Call:
    peer = next(iter(group.members[entry.ends[1] :]), None) if entry.ends else None
    op = groups.operation(entry.kind, group, entry.shapes, entry.dtype, peer=peer)
    finished = entry.started if entry.is_finished else None  # a dump seldom says when
    return Call(rank, entry.number, entry.seq, op, entry.site, entry.started, finished)
