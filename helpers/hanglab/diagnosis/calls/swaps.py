"""Different calls with equal arguments that were paired. They complete, and mix up the ranks' tensors."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import islice

from hanglab.diagnosis.calls.blame import explain_divergence
from hanglab.diagnosis.calls.divergence import sides_from
from hanglab.diagnosis.calls.shared_groups import explain_shared_group
from hanglab.diagnosis.explanation import Explanation, describe_call, explain, innermost
from hanglab.diagnosis.ledger import Ledger
from hanglab.diagnosis.script import Script, comes_first
from hanglab.diagnosis.sides import minority
from hanglab.model import phrases
from hanglab.model.causes import Cause, Trait
from hanglab.model.evidence import Call, Evidence, Site

LONGEST_SWAP = 16
MOST_TRIES = 200
_MIXED = "Their tensors look alike, so nothing failed, but unrelated values were mixed."

BySeq = Mapping[int, Mapping[int, Call]]


def explain_swap(ledger: Ledger, script: Script) -> Explanation | None:
    """Ranks may well make one call from different lines, so it takes more to tell that two calls differ."""
    for group, by_seq in ledger.collectives.items():
        diverged = (seq for seq in sorted(by_seq) if _diverges(by_seq[seq]))
        seqs = [] if group in ledger.abandoned else list(islice(diverged, MOST_TRIES))
        own_partners = _own_partners(by_seq) if seqs else set()
        for seq in seqs:
            if found := _explain_pairing(ledger, script, by_seq, seq, own_partners):
                return found
    return None


def _explain_pairing(
    ledger: Ledger, script: Script, by_seq: BySeq, seq: int, own_partners: set[Site]
) -> Explanation | None:
    calls = by_seq[seq]
    if shared := explain_shared_group(ledger, calls.values()):
        return shared
    if any(call.site.via for call in calls.values()):  # a library orders its own calls
        return None
    sides = sides_from(calls.values())
    first, *others = (side.calls[0] for side in sides)
    for other in others:
        known = [call.site in own_partners for call in (first, other)]
        if all(known) and (_is_extra(script, first, other) or _is_extra(script, other, first)):
            return explain_divergence(ledger, script, sides, remark=_MIXED)
        pairs = _reordered(ledger.evidence, by_seq, seq, first.rank, other.rank)
        if pairs and not any(_chose_again(script, *ends) for ends in zip(pairs[0], pairs[-1], strict=True)):
            found = _explain(ledger.evidence, calls, pairs)
            return found.as_warning() if _may_be_roles(ledger.evidence, pairs, known) else found
    return None


def _diverges(calls: Mapping[int, Call]) -> bool:
    first = next(iter(calls.values()))
    # Without a tensor there is nothing to mix up.
    return bool(first.op.shapes) and any(call.site is not first.site for call in calls.values())


def _own_partners(by_seq: BySeq) -> set[Site]:
    """The sites whose calls were at some time paired with calls from the same site."""
    found = {}
    for calls in by_seq.values():
        seen = set()
        for call in calls.values():
            if id(call.site) in seen:
                found[id(call.site)] = call.site
            seen.add(id(call.site))
    return set(found.values())


def _is_extra(script: Script, extra: Call, usual: Call) -> bool:
    """Whether a rank that makes the first call, in a branch, makes the other in the same pass as well."""
    ours, theirs = extra.site.frames, usual.site.frames
    around, around_usual = (
        [block for block in script.only_around(*order) if block.steers]
        for order in ((ours, theirs), (theirs, ours))
    )
    is_in_one_function = comes_first(ours, theirs) or comes_first(theirs, ours)
    falls_through = all(block.is_branch and not block.ends_in_a_jump for block in around)
    return bool(around) and falls_through and not around_usual and is_in_one_function


def _may_be_roles(evidence: Evidence, pairs: list[tuple[Call, Call]], known: list[bool]) -> bool:
    """The same lines may be two roles that ranks swap on purpose, as in `(give if mine else take)()`."""
    lines = [{innermost(call.site.frames) for call in side} for side in zip(*pairs, strict=True)]
    texts = (evidence.source_line(frame.file, frame.line) or "" for frame in pairs[0][0].site.frames)
    is_chosen = any(re.search(r"\sif\s.*\selse\s", text) for text in texts)
    return lines[0] == lines[1] and (is_chosen or known[0] != known[1])


def _reordered(
    evidence: Evidence, by_seq: BySeq, start: int, one: int, other: int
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
        f"in different orders. {_MIXED}"
    )
    return explain(
        Cause.COLLECTIVE_MISMATCH,
        message,
        minority([side.ranks for side in sides_from(calls.values())]) or calls,
        {rank: call.site.frames for rank, call in calls.items()},
        [describe_call(evidence, [call.rank], call) for pair in pairs for call in pair],
        certain=False,
        divergence=calls.values(),
        trait=Trait.REORDERED,
    )
