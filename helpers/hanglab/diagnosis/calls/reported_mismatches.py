"""Mistakes in the script that torch or a backend reports in so many words."""

import re
from collections import Counter
from dataclasses import dataclass

from hanglab.diagnosis.quoting import on, report, who
from hanglab.messages.signature import RANK, signature
from hanglab.model import phrases
from hanglab.model.facts import Fact, Log
from hanglab.model.findings import Finding

_RUNNING = r"is running (?:inconsistent )?collective:"
FINGERPRINTS = signature(
    "Detected mismatch between",
    rf"Detected mismatch between collectives on ranks\. Rank (?P<rank>{RANK}) {_RUNNING}"
    r" (?P<call>.{1,900}?),"
    rf" but Rank (?P<other>{RANK}) {_RUNNING} (?P<other_call>.{{1,300}}?(?:TensorDevice|\)|\.))",
    rf"Detected mismatch between collectives on ranks\. Rank (?P<rank>{RANK}) {_RUNNING}"
    r" (?P<call>.{1,300})",
    "Detected mismatch between collectives on ranks",
    failure=True,
)
NCCL_MISMATCH = signature(
    "Mismatched collective",
    rf"Mismatched collective detected(?:.{{0,80}}?around rank (?P<rank>{RANK})\.)?",
    failure=True,
)
SIZE_MISMATCH = signature(
    "truncated : receiving|mismatch error|preamble.length",
    r"message truncated : receiving (?P<got>\d+) bytes instead of (?P<expected>\d+)",
    r"collective mismatch error,? local size (?P<got>\d+) remote (?:size )?(?P<expected>\d+)",
    r"op\.preamble\.length <= op\.nbytes\. (?P<got>\d+) vs (?P<expected>\d+)",
    failure=True,
)
UNFINISHED_REDUCTION = signature(
    "finished reduction|Module has parameters",
    "Expected to have finished reduction in the prior iteration",
    "your LightningModule has parameters that were not used",
    failure=True,
)
NO_GRADIENT = signature(
    "did not receive grad for",
    rf"Parameter(?:s|(?P<indices> indices)) which did not receive grad for rank (?P<rank>{RANK}):"
    r" (?P<which>[^\n]{1,160})",
    failure=True,
)
PARAMETERS_DIFFER = signature(
    "expects same model|appears not to match",
    rf"DDP expects same model across all ranks, but Rank (?P<rank>{RANK}) has (?P<count>\d+) params,"
    rf" while rank (?P<other>{RANK}) has inconsistent (?P<other_count>-?\d+) params",
    r"(?P<shape>params\[\d+\] in this process with \w+ \[[\d,\s]{0,80}\]) appears not to match",
    failure=True,
)
NOT_IN_GROUP = signature(
    "is not part of group", rf"Global rank (?P<rank>{RANK}) is not part of group", failure=True
)


@dataclass(frozen=True)
class _Fingerprint:
    op: str
    sequence: str
    shape: str
    dtype: str

    @classmethod
    def read(cls, text: str) -> "_Fingerprint":
        text = "".join(text.split())
        patterns = (r"(?:OpType=|^)([A-Z_]+)(?![a-z])", r"Number=(\d+)", r"Shape=(\[.*?\])", r"Dtypes=(\w+)")
        found = (re.search(pattern, text) for pattern in patterns)
        return cls(*(one[1] if one else "" for one in found))

    def __str__(self) -> str:
        tensor = f" of {self.dtype}{self.shape}" if self.shape else ""
        return f"{self.op or 'a collective'}{tensor}" + (f" (call {self.sequence})" if self.sequence else "")


def fingerprints_differ(log: Log) -> Finding | None:
    facts = sorted(log.all(FINGERPRINTS), key=lambda fact: not fact["other"])
    if not facts:
        return None
    first = facts[0]
    if not first["other"]:
        call = _Fingerprint.read(first["call"])
        detail = f" Rank {first['rank']} was in {call}." if first["rank"] else ""
        return report("collective-mismatch", f"The ranks made different collectives.{detail}", facts)
    ours, theirs = _Fingerprint.read(first["call"]), _Fingerprint.read(first["other_call"])
    cause = "collective-mismatch"
    if (ours.op, ours.sequence) == (theirs.op, theirs.sequence) and ours.shape and theirs.shape:
        if ours.shape != theirs.shape:
            cause = "shape-mismatch"
        elif ours.dtype != theirs.dtype:
            cause = "dtype-mismatch"
    return report(
        cause,
        f"The ranks' collectives don't match: rank {first['rank']} was in {ours} while rank {first['other']} "
        f"was in {theirs}.",
        facts,
        ranks=_minority(facts),
    )


def _minority(facts: list[Fact]) -> set[int]:
    """Each report sets a rank against the first that differs from it, so the odd one is named most."""
    pairs = {(int(fact["rank"]), int(fact["other"])) for fact in facts if fact["other"]}
    mentions = Counter(rank for pair in pairs for rank in pair)
    if any(fact.rank not in (None, int(fact["rank"])) for fact in facts if fact["rank"]):
        return {fact.rank for fact in facts if fact.rank is not None}  # a subgroup's own numbering
    return {rank for rank, count in mentions.items() if count == max(mentions.values())}


def calls_differ(log: Log) -> Finding | None:
    facts = log.all(NCCL_MISMATCH)
    if not facts:
        return None
    near = f" at or near its rank {facts[0]['rank']}" if facts[0]["rank"] else ""
    message = f"NCCL{on(facts)} found mismatched collectives{near}: they differ in order or in size."
    return report("collective-mismatch", message, facts, likely=True)


def sizes_differ(log: Log) -> Finding | None:
    facts = log.all(SIZE_MISMATCH)
    if not facts:
        return None
    return report(
        "shape-mismatch",
        f"A message of {facts[0]['got']} bytes met a buffer of {facts[0]['expected']}{on(facts)}: a size "
        "mismatch. The ranks passed tensors of different shapes or dtypes, or were in different collectives.",
        facts,
        likely=True,
        fix=(
            "Pass tensors of one shape and dtype on every rank; TORCH_DISTRIBUTED_DEBUG=DETAIL names the call"
            " that differs. If they do agree, compare the hosts' NCCL versions and NCCL_* settings."
        ),
    )


def unused_parameters(log: Log) -> Finding | None:
    listed = sorted(log.all(NO_GRADIENT), key=lambda fact: bool(fact["indices"]))
    facts = [*log.all(UNFINISHED_REDUCTION), *listed]
    if not facts:
        return None
    which = " Rerun with TORCH_DISTRIBUTED_DEBUG=INFO to get their names."
    if listed and listed[0]["indices"]:
        which = f" Rank {listed[0]['rank']} lists the indices {listed[0]['which']}.{which}"
    elif listed:
        which = f" Rank {listed[0]['rank']} lists {listed[0]['which']}."
    return report(
        "unused-parameters",
        f"DDP was still waiting for the gradients of unused parameters when the next step began.{which}",
        [facts[0], *listed[:1], *facts],
        ranks={int(fact["rank"]) for fact in listed} or None,
    )


def models_differ(log: Log) -> Finding | None:
    facts = log.all(PARAMETERS_DIFFER)
    if not facts:
        return None
    first = facts[0]
    if first["shape"]:
        return report(
            "model-mismatch", f"{who(facts)} built another model than rank 0: {first['shape']}.", facts
        )
    counts = (
        f"{first['count']} parameters on rank {first['rank']} and {first['other_count']} on rank"
        f" {first['other']}"
    )
    if first["other_count"] != "0":
        return report(
            "model-mismatch", f"DDP counted {counts}.", facts, ranks=(int(first["rank"]), int(first["other"]))
        )
    return report(
        "model-mismatch",
        f"DDP counted {counts}. A count of 0 may not be a different model at all: it is also what is left"
        " when the collective that gathers the counts fails or times out.",
        facts,
        likely=True,
        ranks=(),
        fix=(
            "See that every rank reaches the DDP constructor, and rerun with NCCL_DEBUG=INFO to look for an "
            "earlier failure or timeout. Then compare len(list(model.parameters())) across the ranks."
        ),
    )


def group_rank_mixup(log: Log) -> Finding | None:
    facts = log.all(NOT_IN_GROUP)
    if not facts:
        return None
    given = phrases.ranks(int(fact["rank"]) for fact in facts)
    return report("group-rank-mixup", f"{who(facts)} named global {given}, outside the call's group.", facts)
