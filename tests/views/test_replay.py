"""The moments of a replay say only what the record shows."""

import random

import pytest

from hanglab.views.moments import MOST_ARRIVALS, moments
from hanglab.views.rank_states import rank_states
from support.scenes import Scene, lone_broadcast, send_ring


def played(scene):
    """Each moment's caption, and the state of each rank then."""
    states, found = {}, []
    for moment in moments(scene.report, rank_states(scene.report)):
        states = states | {rank: place.state for rank, place in moment.changes.items()}
        found.append((moment.caption, states))
    return found


def test_a_hang_is_played_in_the_recorded_order():
    scene = lone_broadcast()
    for worker, times in zip(scene.workers, ([0, 3, 5], [1, 2, 4]), strict=True):
        for call, time in zip(worker.calls, times, strict=True):
            call.started = time
    assert [list(states.values()) for _, states in played(scene)] == [
        ["starting", "starting"],
        ["waits for rank 1", "starting"],
        ["paired", "paired"],
        ["paired", "waits for rank 0"],
        ["paired", "paired"],
        ["paired", "waits for rank 0"],
        ["meets barrier", "meets broadcast"],
        ["waits for rank 1", "waits for rank 0"],
    ]


def test_a_call_that_returned_before_its_partner_came_is_no_wait():
    scene = Scene(2)
    send, recv = scene.call(0, "send", peer=1), scene.call(1, "recv", peer=0)
    send.started, send.finished, recv.started = 1, 2, 3
    assert [states[0] for _, states in played(scene)[3:5]] == ["is ahead of rank 1", "paired"]


def test_a_ring_of_sends_never_pairs():
    *_, (_, before_the_end), _ = played(send_ring(3))
    assert before_the_end == {rank: f"waits for rank {(rank + 1) % 3}" for rank in range(3)}


def test_a_long_run_says_what_it_leaves_out_and_keeps_the_divergence():
    captions = [caption for caption, _ in played(lone_broadcast(steps=500))]
    [gap] = [caption for caption in captions if "left out" in caption]
    assert len(captions) <= MOST_ARRIVALS + 4
    assert int(gap.split()[0]) + len(captions) - 3 == 2 * 502
    assert "a different call" in captions[-2]


def test_of_many_ranks_the_odd_one_is_replayed():
    text = lone_broadcast(1024, culprit=700).run.replay().text
    assert "Rank 700 reaches `broadcast" in text
    assert "Not replayed, and not counted as missing: ranks 15-699, 701-1023." in text


@pytest.mark.parametrize("seed", range(20))
def test_in_any_order_of_arrival_a_rank_waits_only_for_those_that_are_behind(seed):
    dice = random.Random(seed)
    size, steps = dice.randint(2, 4), dice.randint(1, 5)
    scene, order = Scene(size), []
    for _ in range(steps):
        scene.everyone("all_reduce")
    for step in range(steps + 1):
        for rank in dice.sample(range(size), size):
            order.append(rank)
            scene.workers[rank].calls[step].started = len(order)
    for count, (_, states) in enumerate(played(scene)[1:-1], start=1):
        made = [order[:count].count(rank) for rank in range(size)]
        assert [states[rank].startswith("waits") for rank in range(size)] == [one > min(made) for one in made]
