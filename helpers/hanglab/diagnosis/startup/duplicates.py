"""Two processes that claim one rank."""

from collections import defaultdict
from collections.abc import Hashable

from hanglab.diagnosis.quoting import cite
from hanglab.messages import lines
from hanglab.messages.log import Log
from hanglab.messages.signature import squeeze
from hanglab.model import phrases
from hanglab.model.causes import ADVICE, Cause
from hanglab.model.facts import Fact
from hanglab.model.findings import Finding


def duplicate_ranks(log: Log) -> Finding | None:
    if facts := log.all(lines.CHECKED_IN_TWICE):
        ranks = {int(fact["rank"]) for fact in facts}
        message = f"{phrases.ranks(ranks, 'was', 'were')} claimed twice: NCCL turned away a duplicate."
        return cite(Cause.DUPLICATE_RANKS, phrases.sentence(message), facts, ranks=ranks)
    if finding := _claimed_twice(log):
        return finding
    if facts := [fact for fact in log.all(lines.STORE_BARRIER) if int(fact["joined"]) > int(fact["size"])]:
        return cite(
            Cause.DUPLICATE_RANKS,
            f"{facts[0]['joined']} processes joined a world of {facts[0]['size']}. Either ranks are"
            " duplicated, as when two launchers are nested, or the store still counts an earlier run.",
            facts,
            likely=True,
            fix=(
                "Start exactly world_size processes, from one launcher. Delete an old file:// store, end "
                "leftover workers, and see that --max-restarts isn't reusing the store."
            ),
        )
    return None


def _claimed_twice(log: Log) -> Finding | None:
    claims: dict[Hashable, list[Fact]] = defaultdict(list)
    for fact in log.unrecovered(log.all(lines.JOINED)):
        # Two logging handlers print one claim twice, but in different dress.
        dress = squeeze(fact.quote.replace(fact.speaker.alias or "\0", "").encode())
        claims[fact["rank"], fact["size"], dress].append(fact)
    doubled = [facts for facts in claims.values() if len(facts) > 1 and not _one_process(facts)]
    if not doubled:
        return None
    twice = {int(facts[0]["rank"]) for facts in doubled}
    absent = set(range(int(doubled[0][0]["size"]))) - log.ranks
    if not absent or log.all(lines.BOOTSTRAP, lines.NCCL_ERROR):  # a second run, or a repeated line
        return None
    return cite(
        Cause.DUPLICATE_RANKS,
        f"{phrases.sentence(phrases.ranks(twice, 'is', 'are'))} claimed twice and {phrases.ranks(absent)}"
        " never, so start-up waits for ever. Duplicate ranks mean that the nodes share a node rank, or take"
        " the local rank for the global one.",
        [fact for facts in doubled for fact in facts[:2]],
        likely=len(twice) != len(absent),
        ranks=twice,
        fix=(
            f"{ADVICE[Cause.DUPLICATE_RANKS].fix} Under Slurm, start the job with srun and make"
            " --ntasks-per-node and --nodes match what the script expects."
        ),
    )


def _one_process(facts: list[Fact]) -> bool:
    speakers = {fact.speaker for fact in facts}
    return len(speakers) == 1 and bool(facts[0].speaker.pid or facts[0].speaker.task[:1].isdigit())
