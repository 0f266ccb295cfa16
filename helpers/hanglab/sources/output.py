"""Reads what a recorded job printed with the same catalogue as a log."""

from collections.abc import Iterator

from hanglab.messages.collect import Text, collect
from hanglab.model.evidence import Evidence, Raised
from hanglab.model.facts import Facts


def facts_of(evidence: Evidence) -> Facts:
    return collect(_texts(evidence))


def _texts(evidence: Evidence) -> Iterator[Text]:
    several_hosts = len({worker.host for worker in evidence.workers}) > 1
    for worker in evidence.workers:
        streams = {"stdout": worker.stdout, "stderr": worker.stderr}
        # Under `watch`, or with --redirects, the exception is recorded though the output is not.
        if worker.raised and worker.raised.message.strip()[-40:] not in worker.stderr:
            streams["exception"] = _traceback(worker.raised)
        for name, text in streams.items():
            if text:
                blocks, host = [text.encode(errors="replace")], worker.host if several_hosts else None
                is_signed = "[rank" in text or "[Rank " in text
                yield Text(f"rank {worker.rank} {name}", blocks, worker.rank, host, is_signed)
    if evidence.launcher_output:
        yield Text("launcher", [evidence.launcher_output.encode(errors="replace")])


def _traceback(error: Raised) -> str:
    frames = "".join(f'  File "{one.file}", line {one.line}, in {one.function}\n' for one in error.stack)
    return f"Traceback (most recent call last):\n{frames}{error.type}: {error.message}\n"
