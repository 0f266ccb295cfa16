"""Reads logs into evidence."""

from collections.abc import Iterator, Sequence

from hanglab.messages import lines
from hanglab.messages.collect import Text, collect
from hanglab.messages.log import Log
from hanglab.model.errors import HanglabError
from hanglab.model.evidence import Evidence, Observed
from hanglab.sources.log_files import LogFile, UnreadableLog

MOST_NOTES = 5


def read_logs(files: Sequence[LogFile]) -> Evidence:
    problems: list[str] = []
    log = collect(Text(file.name, _blocks(file, problems)) for file in files)
    if (more := len(problems) - MOST_NOTES) > 0:
        problems[MOST_NOTES:] = [f"{more} more files could not be read."]
    if not log.files:
        raise HanglabError(" ".join(problems) or "The log holds no text. Check that it is the right one.")
    timed_out = {
        int(fact["rank"]) for fact in log.all(lines.WORK_TIMEOUT) if fact["rank"] and fact.rank is None
    }
    return Evidence(
        observed=Observed.MESSAGES,
        facts=log,
        mentioned_ranks=log.ranks | timed_out,
        world_size=log.world_size,
        backend=_backend(log),
        notes=[*problems, *log.notes],
    )


def _blocks(file: LogFile, problems: list[str]) -> Iterator[bytes]:
    """An empty or cut file beside good ones is only noted; a named one that won't open is an error."""
    try:
        yield from file.blocks()
    except UnreadableLog as error:
        if error.refused and not file.optional:
            raise
        problems.append(str(error))


def _backend(log: Log) -> str | None:
    nccl = log.all(*lines.NCCL_SETUP, lines.NCCL_VERSION, lines.NCCL_ERROR, lines.WORK_TIMEOUT)
    return "nccl" if nccl else "gloo" if log.all(lines.GLOO) else None
