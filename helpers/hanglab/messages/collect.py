"""Reads sources into a Log, in bounded memory."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence

from hanglab.messages import runs
from hanglab.messages.attribution import attribute_hosts
from hanglab.messages.prefixes import speaker
from hanglab.messages.scanner import Found, Scanner
from hanglab.messages.signature import SIGNATURES, Signature
from hanglab.messages.tracebacks import TRACE_PARTS, Tracebacks
from hanglab.messages.training_lines import Landmarks
from hanglab.model.errors import HanglabError
from hanglab.model.facts import Fact, File, Log
from hanglab.sources.log_files import Source, UnreadableLog

# Facts of one kind: a failure is at the start of a log or at its end.
KEEP_FIRST, KEEP_LAST = 8192, 1024
MOST_NOTES = 5


class _Store:
    def __init__(self) -> None:
        self.first: dict[Signature, dict[Hashable, Fact]] = defaultdict(dict)
        self.last: dict[Signature, deque[Fact]] = defaultdict(lambda: deque(maxlen=KEEP_LAST))

    def add(self, fact: Fact) -> None:
        kept = self.first[fact.kind]
        key = (fact.file, fact.speaker, fact.kind.keep == "all" and fact.line, *fact.fields.items())
        if key in kept:
            # A warning that comes back as an exception is quoted as the exception.
            if fact.trace and not kept[key].trace:
                kept[key] = fact
        elif len(kept) < KEEP_FIRST:
            kept[key] = fact
        else:
            self.last[fact.kind].append(fact)


def collect(sources: Sequence[Source]) -> Log:
    log, store = Log(), _Store()
    problems: list[str] = []
    ends: dict[File, tuple[Landmarks, int]] = {}
    for source in sources:
        file, scanner, tracebacks = File(source.name, len(log.files)), Scanner(SIGNATURES), Tracebacks()
        for kind, match, line, head in _read(source, scanner, problems):
            fact = Fact(kind, match.fields, speaker(match.lead), file, line, head, match.quote)
            tracebacks.follow(fact)
            if kind not in TRACE_PARTS:
                store.add(fact)
        if scanner.has_text:
            ends[file] = scanner.landmarks, scanner.last_line
            log.files.append(file)
            log.prefixed_ranks |= scanner.ranks
    if not log.files:
        raise HanglabError(
            " ".join(_few(problems)) or "The log holds no text. Check that it is the right one."
        )
    log.facts = {kind: [*kept.values(), *store.last.get(kind, ())] for kind, kept in store.first.items()}
    log.trimmed = set(store.last)
    log.notes = _few(problems)
    if log.trimmed:
        log.notes.append(
            f"Of some kinds of line only the first {KEEP_FIRST} and the last {KEEP_LAST} were used."
        )
    by_file: dict[File, list[Fact]] = defaultdict(list)
    for fact in log.all(*log.facts):
        by_file[fact.file].append(fact)
    for file in log.files:
        runs.divide(file, by_file[file], *ends[file])
    log = runs.without_working_runs(log)
    attribute_hosts(log)
    return log


def _read(source: Source, scanner: Scanner, problems: list[str]) -> Iterator[Found]:
    """An empty or cut file beside good ones is only noted; a named one that won't open is an error."""
    try:
        yield from scanner.scan(source.blocks())
    except UnreadableLog as error:
        if error.refused and not source.optional:
            raise
        problems.append(str(error))
    yield from scanner.finish()


def _few(problems: Iterable[str]) -> list[str]:
    listed = list(problems)
    more = len(listed) - MOST_NOTES
    return listed[:MOST_NOTES] + ([f"{more} more files could not be read."] if more > 0 else [])
