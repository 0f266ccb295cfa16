"""Every script of every lab, run for real."""

import shutil

import pytest

import hanglab
from hanglab.course import lab_jobs
from hanglab.course.spec import load_spec
from hanglab.teaching.verification import Options, verify_variant
from support.shipped_labs import SPECS, require_passed

CPU = Options(device="cpu")
VARIANTS = [
    pytest.param(spec, variant, id=f"{spec.slug}-{name}")
    for spec in SPECS
    for name, variant in spec.variants.items()
]


def first(spec, role):
    return next((variant for variant in spec.variants.values() if variant.role == role), None)


def differ_in_script_alone(bug, fix):
    return bug and fix and bug.script != fix.script and (bug.args, bug.launch) == (fix.args, fix.launch)


@pytest.mark.parametrize(("spec", "variant"), VARIANTS)
def test_variant_does_what_lab_toml_says(spec, variant):
    require_passed(verify_variant(spec, variant, CPU))


@pytest.mark.parametrize(
    "spec",
    [spec for spec in SPECS if differ_in_script_alone(first(spec, "bug"), first(spec, "fix"))],
    ids=lambda spec: spec.slug,
)
def test_a_lab_whose_bug_was_removed_fails_verify(spec, tmp_path):
    copy = load_spec(shutil.copytree(spec.folder, tmp_path / spec.folder.name))
    bug = first(copy, "bug")
    shutil.copy(first(copy, "fix").script, bug.script)

    check = verify_variant(copy, bug, CPU)

    if check.status == "skipped":
        pytest.skip(check.message)
    assert (check.status, check.outcomes) == ("failed", ("ok",))


@pytest.mark.parametrize(
    "spec", [spec for spec in SPECS if len(spec.playground_ranks) > 1], ids=lambda spec: spec.slug
)
def test_the_fix_holds_with_the_most_ranks_that_the_playground_offers(spec):
    fix = first(spec, "fix") or next(iter(spec.variants.values()))
    if obstacle := lab_jobs.obstacle(fix.launch):
        pytest.skip(obstacle)
    nproc = max(count for count in spec.playground_ranks if count != spec.ranks)

    run = hanglab.lab(spec.folder, device="cpu").run(fix.name, nproc)

    assert (run.outcome, len(run.workers)) == ("ok", nproc), str(run)
