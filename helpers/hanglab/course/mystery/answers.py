"""Reads a learner's answer, and says how it compares with the truth."""

from hanglab.course.mystery.case import EVERY_RANK, NO_RANK, Case
from hanglab.course.mystery.data import RANKS
from hanglab.course.mystery.faults import FAULTS
from hanglab.model.errors import HanglabError, suggestion

RANK_CHOICES = {str(rank): f"rank {rank}" for rank in range(RANKS)} | {
    EVERY_RANK: "all ranks alike",
    NO_RANK: "no rank",
}
CAUSE_CHOICES = {name: fault.choice for name, fault in FAULTS.items()}


def read_answer(rank: object, cause: object) -> tuple[str, str]:
    if rank is None or cause is None:
        raise HanglabError(
            'Name both a rank and a cause. If nothing is wrong, answer rank="none", cause="none".'
        )
    rank_name, cause_name = (str(one).strip().lower() for one in (rank, cause))
    if rank_name not in RANK_CHOICES:
        raise HanglabError(
            f"{rank!r} is not one of the ranks. Answer with one of: {', '.join(RANK_CHOICES)}."
        )
    if cause_name not in CAUSE_CHOICES:
        raise HanglabError(f"{cause!r} is not one of the causes. {suggestion(cause_name, CAUSE_CHOICES)}")
    return rank_name, cause_name


def judgement(case: Case, rank: str, cause: str) -> str:
    if (rank, cause) == (case.rank, case.cause):
        return f"It is {RANK_CHOICES[rank]}, and `{cause}`."
    half = "The rank is right. " if rank == case.rank else "The cause is right. " * (cause == case.cause)
    return (
        f"{half}You said {RANK_CHOICES[rank]} and `{cause}`; "
        f"it is {RANK_CHOICES[case.rank]} and `{case.cause}`."
    )
