"""Calls with equal arguments made in another order. They complete, and mix up the ranks' tensors."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice

from hanglab.diagnosis.calls.divergence import sides_from
from hanglab.diagnosis.explanation import Explanation, describe_call, explain, innermost
from hanglab.diagnosis.ledger import Ledger
from hanglab.diagnosis.script import Script
from hanglab.diagnosis.sides import minority
from hanglab.model import phrases
from hanglab.model.causes import Cause, Trait
from hanglab.model.evidence import Call, Evidence

LONGEST_SWAP = 16
MOST_TRIES = 200


def explain_swap(ledger: Ledger, script: Script) -> Explanation | None:
    """Ranks may well make one call from different lines. A swap is the same lines in another order."""
    diverged = (
        (by_seq, seq)
        for group, by_seq in ledger.collectives.items()
        if group not in ledger.abandoned
        for seq in sorted(by_seq)
        if _diverges(by_seq[seq])
    )
    for by_seq, seq in islice(diverged, MOST_TRIES):
        first, *others = (side.calls[0] for side in sides_from(by_seq[seq].values()))
        for other in others:
            pairs = _reordered(ledger.evidence, by_seq, seq, first.rank, other.rank)
            if pairs and not any(
                _chose_again(script, *ends) for ends in zip(pairs[0], pairs[-1], strict=True)
            ):
                return _explain(ledger.evidence, by_seq[seq], pairs)
    return None


def _diverges(calls: Mapping[int, Call]) -> bool:
    first = next(iter(calls.values()))
    # Without a tensor there is nothing to mix up, and a library orders its own calls.
    if not first.op.shapes or first.site.via:
        return False
    return any(call.site is not first.site for call in calls.values())


def _reordered(
    evidence: Evidence, by_seq: Mapping[int, Mapping[int, Call]], start: int, one: int, other: int
) -> list[tuple[Call, Call]]:
    """The calls from `start` on after which both ranks have run the same statements."""
    balance, pairs = Counter[object](), []
    for seq in range(start, start + LONGEST_SWAP):
        calls = by_seq.get(seq, {})
        if one not in calls or other not in calls:
            break
        pairs.append((calls[one], calls[other]))
        balance[_statement(evidence, calls[one])] += 1
        balance[_statement(evidence, calls[other])] -= 1
        if not any(balance.values()):
            return pairs if len(pairs) > 1 else []
    return []


def _chose_again(script: Script, first: Call, last: Call) -> bool:
    """Ranks that branch anew for each call are taking turns at two roles."""
    return any(block.is_branch for block in script.only_around(last.site.frames, first.site.frames))


def _statement(evidence: Evidence, call: Call) -> object:
    frame = innermost(call.site.frames)
    text = frame and evidence.source_line(frame.file, frame.line)
    return (text or "").partition("#")[0].strip() or frame, call.op.root


def _explain(evidence: Evidence, calls: Mapping[int, Call], pairs: list[tuple[Call, Call]]) -> Explanation:
    ours, theirs = pairs[0]
    message = (
        f"rank {ours.rank}'s {phrases.name(ours)} at {phrases.place(ours.site.frames)} was paired with rank "
        f"{theirs.rank}'s at {phrases.place(theirs.site.frames)}. The ranks make the same {len(pairs)} calls "
        "in different orders. Their tensors look alike, so nothing failed, but unrelated values were mixed."
    )
    explanation = explain(
        Cause.COLLECTIVE_MISMATCH,
        message,
        minority([side.ranks for side in sides_from(calls.values())]) or calls,
        {rank: call.site.frames for rank, call in calls.items()},
        [describe_call(evidence, [call.rank], call) for pair in pairs for call in pair],
        certain=False,
        divergence=calls.values(),
        fix="Make these calls in one order on every rank.",
        trait=Trait.REORDERED,
    )
    # Written out in both orders, it is a fault. The very same lines may be roles swapped on purpose.
    lines = [{innermost(call.site.frames) for call in side} for side in zip(*pairs, strict=True)]
    return explanation.as_warning() if lines[0] == lines[1] else explanation
