"""What seeds give. Nothing here starts a job."""

import hashlib
import json
import re
from difflib import SequenceMatcher
from functools import cache
from itertools import combinations

import pytest

import hanglab
from hanglab.course.catalog import installed_labs
from hanglab.course.mystery.case import draw_case, passages
from hanglab.course.mystery.faults import FAULTS


@cache
def many():
    return [draw_case(seed) for seed in [*range(250), *(f"{number}+" for number in range(100))]]


def changes(one, other):
    opcodes = SequenceMatcher(None, one.splitlines(), other.splitlines(), autojunk=False).get_opcodes()
    return sum(change != "equal" for change, *_ in opcodes)


@pytest.mark.parametrize(
    ("seed", "truth", "digest"),
    [
        (0, ("swallowed-exception", "3", 7), "d31bf76f9b9d"),
        (2, ("none", "none", None), "b6424db170d5"),
        (22, ("bypassed-ddp", "all", 1), "8e0dbd352e08"),
        ("practice", ("uneven-batches", "2", 11), "989e3a4e65bf"),
    ],
)
def test_a_seed_always_gives_the_same_case(seed, truth, digest):
    case = draw_case(seed)
    assert (case.cause, case.rank, case.step) == truth
    assert hashlib.sha256((case.script + case.data).encode()).hexdigest()[:12] == digest


def test_a_seed_can_be_read_out_to_a_class():
    assert draw_case(7) == draw_case("7")
    assert draw_case("Monday") == draw_case("monday")


@pytest.mark.parametrize("seed", [None, True, 1.5, "", "../up", "two words", "x" * 41, "7\n"])
def test_a_bad_seed_is_refused_before_anything_is_written(seed, tmp_path):
    with pytest.raises(hanglab.HanglabError, match="can't be a seed"):
        hanglab.mystery(seed, folder=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("cause", FAULTS)
def test_each_fault_turns_up_at_several_ranks_and_steps(cause):
    cases = [case for case in many() if case.cause == cause]
    ranks, steps = {case.rank for case in cases}, {case.step for case in cases}
    assert cases
    assert len(ranks) >= 3 or ranks == {
        {"none": "none", "bypassed-ddp": "all", "sync-switched-off": "all"}[cause]
    }
    assert len(steps) >= 2 or cause in (
        "none",
        "group-rank-mixup",
        "hidden-collective",
        "root-mismatch",
        "rank-only-checkpoint",
    )


def test_every_fault_has_code_and_a_lab():
    planted = {way["fault"] for ways in passages().values() for way in ways if "fault" in way}
    assert planted == FAULTS.keys() - {"none"}
    assert {FAULTS[cause].lab for cause in planted} <= {spec.slug for spec in installed_labs()}


def test_no_file_names_the_fault_or_singles_out_a_rank_or_step():
    for case in many():
        assert not re.search(r"#|hanglab|mystery|\bfault|\bbug|(rank|step) *[=!]= *\d", case.script)
        assert not re.search("|".join(FAULTS.keys() - {"none"}), case.script + case.data)


def test_every_case_has_every_oddity_in_its_data():
    for case in many():
        shards = json.loads(case.data)["shards"]
        batches = [batch for shard in shards for batch in shard["batches"]]
        assert [case.data.count(text) for text in (",nan,", ",n/a,", "birdsong")] == [1, 1, 1]
        assert sum(batch["captions"] is None for batch in batches) == 1
        assert sum(isinstance(batch["seconds"][0], int) for batch in batches) == 1
        assert sum({"other", "birdsong"}.isdisjoint(batch["labels"]) for batch in batches) == 1
        assert len({len(shard["batches"]) for shard in shards}) == 2


def test_a_fault_is_one_small_change_among_the_differences_between_cases():
    cases = many()[:20]
    assert all(changes(case.script, case.repaired) in (1, 2) for case in cases if case.cause != "none")
    assert all(case.script == case.repaired for case in cases if case.cause == "none")
    apart = sorted(changes(one.script, other.script) for one, other in combinations(cases, 2))
    assert apart[0] >= 3
    assert apart[len(apart) // 2] >= 6
