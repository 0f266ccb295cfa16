"""The order of work on a GPU.

NCCL calls return once queued, so every rank may have made every call and still be deadlocked. A call
that is queued behind an unfinished one has not begun, and so can't be anybody's partner yet.
"""

import re

from hanglab.diagnosis.explanation import innermost
from hanglab.model.evidence import Call, Evidence, Worker

_USES_STREAMS = re.compile(r"Stream\(|stream\(")


def not_begun(evidence: Evidence, worker: Worker) -> set[int]:
    """The indexes of this rank's calls that stand behind an unfinished call on their stream."""
    fenced = [thread for thread in worker.threads if thread.fences]
    if not fenced:
        return set()
    waits = {index for thread in fenced for index in thread.waits}
    own = {call.index for call in worker.calls if call.index in waits and _on_plain_stream(evidence, call)}
    behind: set[int] = set()
    for thread in fenced:
        if fences := [fence for index, fence in thread.fences if index in own]:
            behind.update(index for index in thread.waits if index in own and index >= min(fences))
    return behind


def _on_plain_stream(evidence: Evidence, call: Call) -> bool:
    """Streams are not recorded. Libraries use several, so only the script's own calls count."""
    frame = innermost(call.site.frames)
    if frame is None or call.site.via or not call.site.api:
        return False
    texts = [evidence.sources.get(one.file, "") for one in call.site.frames]
    spelled_out = call.site.api in (evidence.source_line(frame.file, frame.line) or "")
    return spelled_out and not any(map(_USES_STREAMS.search, texts))
