"""A pipeline's schedule as it ran: a row for each rank, with each micro-batch in its earliest turn."""

from typing import NamedTuple

from hanglab.model.evidence import Call, MicroBatch, Worker
from hanglab.model.report import Report
from hanglab.views.markup import Html, aside, join, table, tag
from hanglab.views.text import one_line
from hanglab.views.view import View

MOST_ROWS = 16
MOST_TURNS = 48
_KEY = (
    "F2 is the forward of micro-batch 2, and B2 its backward. A question mark shows where a stage waits "
    "for a "
    "message. Each rank's latest step is drawn. The order is recorded, and the turns all have one width."
)
_Name = tuple[int, bool, int]  # the stage, whether it is backward, and the micro-batch


class _Action(NamedTuple):
    carried: MicroBatch
    is_waiting: bool

    @property
    def name(self) -> _Name:
        return self.carried[:3]

    @property
    def needs(self) -> _Name:
        stage, is_backward, number = self.name
        return stage + (1 if is_backward else -1), is_backward, number

    @property
    def label(self) -> str:
        return f"{'B' if self.carried.is_backward else 'F'}{self.carried.number}{'?' * self.is_waiting}"


def has_schedule(report: Report) -> bool:
    return any(call.site.micro_batch for worker in report.evidence.workers for call in worker.calls)


def schedule_view(report: Report) -> View:
    by_rank = {worker.rank: calls for worker in report.evidence.workers if (calls := _latest_step(worker))}
    if not by_rank:
        why = "No schedule of torch.distributed.pipelining was recorded."
        return View(aside(why), why)
    members = next(iter(by_rank.values()))[0].op.group.members  # of the first pipeline
    drawn = [rank for rank in members if rank in by_rank][:MOST_ROWS]
    waits = {(rank, wait.call.index) for wait in report.waits for rank in wait.ranks}
    turns = _in_turns({rank: _actions(by_rank[rank], waits) for rank in drawn})
    end = max(turn for row in turns.values() for turn in row) + 1
    shown = range(max(end - MOST_TURNS, 0), end)
    key = _KEY + f" Not drawn: the first {shown.start} turns." * bool(shown.start)
    key += f" Not drawn: {len(by_rank) - len(drawn)} other ranks." * (len(by_rank) > len(drawn))
    rows = [
        tag(
            "tr",
            tag("th", _title(rank, row), tag("div", _plan(row), cls="quiet")),
            map(_cell, map(row.get, shown)),
        )
        for rank, row in turns.items()
    ]
    labels = {rank: [row[at].label if at in row else "·" for at in shown] for rank, row in turns.items()}
    lines = [
        f"{_title(rank, row)}  {''.join(label.ljust(4) for label in labels[rank])} {_plan(row)}"
        for rank, row in turns.items()
    ]
    head = tag("tr", tag("th"), tag("th", "time →", colspan=len(shown), cls="quiet"))
    return View(join(table(head, rows, "schedule"), aside(key)), "\n".join([*lines, key]))


def _latest_step(worker: Worker) -> list[Call]:
    """A step is over when a message is posted for the second time."""
    posted: dict[object, Call] = {}
    previous = None
    for call in worker.calls:
        if carried := call.site.micro_batch:
            message = call.op.kind, carried[:3]
            if message in posted and message != previous:  # one message may be several tensors
                posted = {}
            posted[message], previous = call, message
    return list(posted.values())


def _actions(calls: list[Call], waits: set[tuple[int, int]]) -> list[_Action]:
    """A stage computes between its recv and its send, and a recv may be posted long before."""
    last: dict[_Name, tuple[int, _Action]] = {}
    for call in calls:
        if carried := call.site.micro_batch:
            is_open = call.op.kind == "recv" and call.finished is None and not call.error
            is_waiting = (call.rank, call.index) in waits or bool(call.error) or (is_open and bool(waits))
            last[carried[:3]] = call.index, _Action(carried, is_waiting)
    return [action for _, action in sorted(last.values())]


def _in_turns(actions: dict[int, list[_Action]]) -> dict[int, dict[int, _Action]]:
    turns: dict[int, dict[int, _Action]] = {rank: {} for rank in actions}
    unplaced = {action.name for row in actions.values() for action in row}
    turn = 0
    while fronts := {rank: row[len(turns[rank])] for rank, row in actions.items() if row[len(turns[rank]) :]}:
        ready = {rank: one for rank, one in fronts.items() if one.needs not in unplaced} or fronts
        for rank, action in ready.items():
            turns[rank][turn] = action
            unplaced.discard(action.name)
        turn += 1
    return turns


def _title(rank: int, row: dict[int, _Action]) -> str:
    stages = sorted({action.carried.stage for action in row.values()})
    return f"stage {', '.join(map(str, stages))} (rank {rank})"


def _plan(row: dict[int, _Action]) -> str:
    carried = next(iter(row.values())).carried
    return f"{one_line(carried.schedule, 40)}, {carried.total} micro-batches"


def _cell(action: _Action | None) -> Html:
    if action is None:
        return tag("td")
    tone = "warn" if action.is_waiting else "good" if action.carried.is_backward else "busy"
    return tag("td", tag("div", action.label, cls=f"call {tone}"), title=f"stage {action.carried.stage}")
