"""What the logs say. Plain data: the rules judge it."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from hanglab.messages import lines
from hanglab.messages.prefixes import Speaker
from hanglab.messages.signature import Signature


@dataclass(eq=False)
class Part:
    """A stretch of a file that is of one run. A file that a job wrote is mostly a single part."""

    first_line: int
    last_line: int
    last_training_line: int  # the last that reports a loss, step or epoch; 0 if none does


@dataclass(eq=False)
class File:
    name: str
    index: int
    parts: list[Part] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Trace:
    """What matters of a traceback."""

    file: str | None = None  # the innermost frame of the user's code
    line: int = 0
    call: str | None = None  # the outermost torch.distributed function below that frame
    ignored: bool = False  # Python printed it and went on
    from_top: bool = False  # it reaches the top level of the user's script, so probably nothing caught it


@dataclass(slots=True, eq=False)
class Fact:
    kind: Signature
    fields: dict[str, str]
    speaker: Speaker
    file: File
    line: int
    head: int  # the line that `line` continues, if it was wrapped; else the same
    quote: str
    trace: Trace | None = None
    host: str | None = None  # the speaker's, or worked out from other lines

    def __getitem__(self, name: str) -> str:
        """A named group of the pattern, or "" if it took no part in the match."""
        return self.fields.get(name, "")

    @property
    def rank(self) -> int | None:
        return self.speaker.rank

    @property
    def part(self) -> Part:
        return self.file.parts[bisect_right(self.file.parts, self.line, key=lambda one: one.first_line) - 1]

    @property
    def position(self) -> tuple[int, int]:
        return self.file.index, self.line

    @property
    def passage(self) -> tuple[int, int]:
        return self.file.index, self.head

    def precedes(self, other: "Fact") -> bool:
        """Only lines of one file have an order."""
        return self.file is other.file and self.line < other.line


@dataclass
class Log:
    """The facts of all sources together."""

    facts: dict[Signature, list[Fact]] = field(default_factory=dict)
    files: list[File] = field(default_factory=list)
    prefixed_ranks: set[int] = field(default_factory=set)
    trimmed: set[Signature] = field(default_factory=set)  # kinds with too many facts to keep
    notes: list[str] = field(default_factory=list)

    def all(self, *kinds: Signature) -> list[Fact]:
        return sorted((fact for kind in kinds for fact in self.facts.get(kind, ())), key=lambda f: f.position)

    @cached_property
    def failures(self) -> list[Fact]:
        warnings = {fact.passage for fact in self.all(lines.STORE_WARNING)}
        facts = self.all(*(kind for kind in self.facts if kind.failure))
        return [fact for fact in facts if fact.kind is not lines.PEER_LOST or fact.passage not in warnings]

    @cached_property
    def ranks(self) -> set[int]:
        named = {int(fact["rank"]) for fact in self.all(lines.JOINED, lines.FAILURE_RANK)}
        return self.prefixed_ranks | named | {f.rank for f in self.all(*self.facts) if f.rank is not None}

    @cached_property
    def world_size(self) -> int | None:
        """The largest that is stated, since subgroups state theirs too."""
        stated = self.all(lines.JOINED, lines.COMMUNICATOR, lines.WORLD_SIZE)
        size = max((int(fact["size"]) for fact in stated if fact["size"]), default=0)
        return size if size > max(self.ranks, default=0) else None

    @cached_property
    def under_ray(self) -> bool:
        return any(fact.speaker.ray or fact.kind is lines.RAY for fact in self.all(*self.facts))

    @cached_property
    def files_with_hosts(self) -> set[File]:
        return {fact.file for fact in self.all(*self.facts) if fact.host}

    @cached_property
    def on_several_hosts(self) -> bool:
        # NCCL, the launcher's prefix and torchrun's summary may each have a name of their own for one host.
        facts = self.all(*self.facts)
        namings: tuple[set[str | None], ...] = (
            {fact.host for fact in facts if fact.speaker.host != fact.speaker.alias},
            {fact.speaker.alias for fact in facts},
            {fact["name"] for fact in self.all(lines.FAILURE_HOST)},
        )
        counts = [int(fact["nodes"]) for fact in self.all(lines.NODE_COUNT)]
        return any(len(names - {None}) > 1 for names in namings) or max(counts, default=1) > 1

    @cached_property
    def _last_progress(self) -> dict[Part, int]:
        last = {part: part.last_training_line for file in self.files for part in file.parts}
        for fact in self.all(lines.ALL_JOINED, lines.INIT_COMPLETE, lines.FINISHED):
            last[fact.part] = max(last[fact.part], fact.line)
        # People quote the warning that worries them above the log of a job that goes well.
        traced = [fact for fact in self.all(lines.RAISED) if fact.trace and fact.trace.from_top]
        runs = {fact.part for fact in (*self.all(*lines.NCCL_SETUP, lines.JOINED), *traced)}
        for file in () if self.failures else self.files:
            latest = max(last[part] for part in file.parts)
            last |= {part: latest for part in file.parts if part not in runs}
        return last

    @cached_property
    def _raising_lines(self) -> set[tuple[int, int]]:
        return {fact.passage for fact in self.all(lines.RAISED)}

    def progress_after(self, fact: Fact) -> int:
        """For how many lines after this one its run still shows the job getting on."""
        return max(self._last_progress[fact.part] - fact.line, 0)

    def raised(self, fact: Fact) -> bool:
        """Whether the line is an exception's message, and not a warning."""
        return fact.passage in self._raising_lines

    def unrecovered(self, facts: Iterable[Fact]) -> list[Fact]:
        """Without the warnings after which the job got going all the same."""
        return [fact for fact in facts if self.raised(fact) or not self.progress_after(fact)]
