import random
import re

import pytest

from hanglab.model.evidence import Group, Thread
from hanglab.model.report import Report
from hanglab.views.lanes import MOST_LANES, MOST_ROWS, Gap, Row, lay_out
from support.scenes import Parsed, Scene, lone_broadcast, send_ring


def layout_of(scene):
    return lay_out(scene.report)


def kinds(layout):
    return [
        row.left_out if isinstance(row, Gap) else [call and call.op.kind for call in row.calls]
        for row in layout.rows
    ]


def test_the_divergence_is_one_marked_row_after_the_calls_that_agree():
    scene = lone_broadcast()
    layout = layout_of(scene)
    assert kinds(layout) == [["init_process_group"] * 2, ["all_reduce"] * 2, ["broadcast", "barrier"]]
    assert [row.divergent for row in layout.rows] == [False, False, True]
    page = Parsed(scene.run.timeline().html)
    assert [cell.get("colspan") for cell in page.named("td")] == ["2", "2", None, None, None, None]
    for words in ("first divergence", "blocked in broadcast", "waits for rank 1", "train.py:7"):
        assert words in page.text


def test_a_rank_with_extra_calls_still_lines_up_with_the_others():
    scene = Scene(3)
    pair = Group("1", (0, 1))
    for rank in (0, 1):
        scene.call(rank, "all_reduce", pair)
    scene.call(1, "send", peer=2)
    scene.call(2, "recv", peer=1)
    scene.everyone("barrier")
    assert kinds(layout_of(scene))[1:] == [
        ["all_reduce", "all_reduce", None],
        [None, "send", "recv"],
        ["barrier"] * 3,
    ]


def test_a_receive_from_any_source_lines_up_with_its_real_sender():
    scene = Scene(3)
    scene.call(1, "send", peer=0)
    scene.call(2, "send", peer=0)
    scene.call(0, "recv", peer=2)
    anyone = scene.call(0, "recv")
    anyone.source = 1
    assert kinds(layout_of(scene))[1:] == [["recv", None, "send"], ["recv", "send", None]]


def test_a_ring_that_posts_sends_first_takes_two_rows():
    scene = Scene(3)
    for rank in range(3):
        scene.call(rank, "send", peer=(rank + 1) % 3)
        scene.call(rank, "recv", peer=(rank - 1) % 3)
    assert kinds(layout_of(scene))[1:] == [["send"] * 3, ["recv"] * 3]


def test_sibling_groups_share_a_row_but_not_a_bar():
    scene = Scene(4)
    for group in Group("1", (0, 1)), Group("2", (2, 3)):
        for rank in group.members:
            scene.call(rank, "all_reduce", group)
    spans = [cell.get("colspan") for cell in Parsed(scene.run.timeline().html).named("td")]
    assert spans[:3] == ["4", "2", "2"]


def test_only_a_rank_that_was_needed_is_shown_as_missing():
    scene = Scene(3)
    scene.report = Report(scene.evidence, "hang", divergence=(scene.block(scene.call(0, "send", peer=2)),))
    (row,) = (line for line in scene.run.timeline().text.splitlines() if line.startswith(">>  "))
    assert row.count("no matching call") == 1
    assert row.endswith("no matching call")


def test_an_unfinished_call_is_blocked_only_if_a_thread_waits_for_it():
    scene = Scene(2)
    calls = scene.everyone("all_reduce")
    assert calls[0].finished is None
    assert "blocked" not in Parsed(scene.run.timeline().html).text
    scene.block(calls[0])
    assert "blocked in all_reduce" in Parsed(scene.run.timeline().html).text


def test_a_long_run_keeps_the_divergence_and_both_ends():
    scene = Scene(2)
    calls = [scene.everyone("all_reduce") for _ in range(300)]
    scene.report = Report(scene.evidence, "wrong", divergence=tuple(calls[99]))
    layout = layout_of(scene)
    shown = [row.left_out if isinstance(row, Gap) else row.calls[0].index for row in layout.rows]
    assert shown == [0, 1, (95, 95), 97, 98, 99, 100, 101, 102, (195, 195), 298, 299, 300]


def test_gaps_count_the_calls_that_the_probe_trimmed():
    scene = lone_broadcast(steps=1000)
    del scene.workers[0].calls[10:900]
    del scene.workers[1].calls[10:905]
    assert [row for row in layout_of(scene).rows if isinstance(row, Gap)] == [Gap((996, 996))]


@pytest.mark.parametrize("size", [32, 1024])
def test_ranks_that_behave_alike_share_a_lane(size):
    scene = lone_broadcast(size, steps=20, culprit=17)
    assert [lane.name for lane in layout_of(scene).lanes] == [f"ranks 0-16, 18-{size - 1}", "rank 17"]
    assert len(scene.run._repr_html_()) < 60_000


def test_scattered_ranks_get_a_short_name():
    scene = Scene(1024)
    for rank in range(0, 1024, 2):
        scene.call(rank, "barrier")
    assert layout_of(scene).lanes[0].name == "512 ranks: 0, 2, 4, 6, 8, ..."


def test_each_lane_keeps_its_last_call_before_the_divergence():
    scene = Scene(2)
    for rank, calls in (0, 5), (1, 40):
        alone = Group(str(rank + 1), (rank,))
        for _ in range(calls):
            scene.call(rank, "all_reduce", alone)
    scene.report = Report(
        scene.evidence, "hang", divergence=(scene.call(0, "barrier"), scene.call(1, "broadcast"))
    )
    drawn = [row.calls[0].index for row in layout_of(scene).rows if isinstance(row, Row) and row.calls[0]]
    assert drawn == [0, 1, 5, 6]


def test_a_large_ring_is_one_lane():
    scene = send_ring(1024)
    assert [lane.name for lane in layout_of(scene).lanes] == ["ranks 0-1023"]
    assert "wait for one another" in scene.run.timeline().text


def test_the_suspect_keeps_its_lane_when_every_rank_differs():
    scene = lone_broadcast(32, culprit=29)
    for rank in range(32):
        scene.call(rank, "all_reduce", shapes=((rank,),))
    layout = layout_of(scene)
    assert [lane.ranks for lane in layout.lanes] == [[0], [1], [2], [3], [4], [29]]
    assert "Not drawn: ranks 5-28, 30, 31." in scene.run.timeline().text


@pytest.mark.parametrize("seed", range(40))
def test_every_call_is_drawn_in_order_or_counted_in_a_gap(seed):
    chance = random.Random(seed)
    size = chance.randint(1, 4)
    scene = Scene(size)
    for worker in scene.workers:
        for _ in range(chance.randrange(40)):
            kind = chance.choice(["all_reduce", "barrier", "send", "recv"])
            scene.call(worker.rank, kind, peer=chance.randrange(size) if kind in ("send", "recv") else None)
    parted = chance.sample(scene.workers, chance.randint(0, size))
    scene.report = Report(
        scene.evidence, "hang", divergence=tuple(chance.choice(one.calls) for one in parted)
    )
    layout = layout_of(scene)
    assert len(layout.lanes) <= MOST_LANES
    assert len(layout.rows) <= MOST_ROWS + 2 + 2 * size
    for position, worker in enumerate(scene.workers):
        expected = 0
        for row in layout.rows:
            if isinstance(row, Gap):
                assert row.left_out[position] >= 0
                expected += row.left_out[position]
            elif call := row.calls[position]:
                assert call.index == expected
                expected += 1
        assert expected == len(worker.calls)
    marked = [row for row in layout.rows if isinstance(row, Row) and row.divergent]
    assert len(marked) == bool(parted)
    assert all(set(row.calls) & set(scene.report.divergence) for row in marked)


def test_of_the_calls_that_ddp_lists_only_the_one_that_holds_the_rank_is_blocked():
    scene = lone_broadcast(steps=3)
    scene.call(0, "all_reduce")
    scene.workers[0].threads = [Thread("MainThread", "waiting", waits=(1, 2, 3, 4, 5))]
    assert [call.op.kind for call in layout_of(scene).lanes[0].first.blocked_in] == ["broadcast"]


def test_ranks_held_up_by_the_divergence_are_drawn_after_it():
    scene = Scene(3)
    for rank in (0, 1):
        scene.block(scene.call(rank, "barrier"))
    scene.report = Report(scene.evidence, "hang", divergence=(scene.block(scene.call(2, "send", peer=1)),))
    assert kinds(layout_of(scene))[1:] == [[None, None, "send"], ["barrier", "barrier", None]]


def test_calls_that_paired_up_after_a_skipped_one_stay_in_one_row():
    scene = Scene(2)
    skipped = scene.call(0, "new_group", Group("1", (0,)))
    scene.everyone("barrier")
    scene.block(scene.call(0, "new_group", Group("2", (0, 1))))
    late = scene.block(scene.call(1, "new_group", Group("1", (0, 1))))
    scene.report = Report(scene.evidence, "hang", divergence=(skipped, late))
    layout = layout_of(scene)
    assert kinds(layout)[1:] == [["new_group", None], ["barrier"] * 2, ["new_group"] * 2]
    assert [row.divergent for row in layout.rows] == [False, True, False, False]
    assert re.findall(r"as group #(\d)", scene.run.timeline().html) == ["1", "2", "1"]


def test_ranks_that_never_joined_are_named():
    scene = Scene(2)
    scene.evidence.world_size = 4
    assert "Never seen: ranks 2, 3." in scene.run.timeline().text


def test_the_argument_that_differs_is_underlined():
    scene = Scene(2)
    calls = [scene.call(n, "all_reduce", shapes=((2, n),), dtype="int8", reduce_op="sum") for n in (0, 1)]
    scene.report = Report(scene.evidence, "wrong", divergence=tuple(calls))
    assert re.findall("<u>(.*?)</u>", scene.run.timeline().html) == ["int8[2, 0]", "int8[2, 1]"]


def test_the_group_is_underlined_when_the_arguments_agree():
    scene = Scene(2)
    calls = [scene.call(rank, "all_reduce", Group(str(rank + 1), (0, 1))) for rank in (0, 1)]
    scene.report = Report(scene.evidence, "hang", divergence=tuple(calls))
    underlined = re.findall("<u>(.*?)</u>", scene.run.timeline().html)
    assert underlined == ["on group #1 [0, 1]", "on group #2 [0, 1]"]
