"""The diagnosis of a set of logs."""

from collections.abc import Sequence
from typing import Any

from hanglab.diagnosis.delays.stalls import WORK_TIMEOUT
from hanglab.diagnosis.delays.timeouts import GLOO_TIMEOUT
from hanglab.diagnosis.failures.unknown import finished_well
from hanglab.diagnosis.network.host_facts import host_rows
from hanglab.diagnosis.rules import diagnose
from hanglab.messages import lines
from hanglab.messages.collect import collect
from hanglab.model.facts import Log
from hanglab.model.findings import Finding, Outcome, result_json
from hanglab.sources.log_files import Source
from hanglab.views.host_table import explanation_view
from hanglab.views.view import View

# Somebody ran out of patience, and nothing shows that the wait could not have ended.
_WAITS = ("absent-rank", "straggler", "stalled-transport", "rendezvous-incomplete")
_INTERFACE_CAUSES = ("wrong-interface", "ray-missing-ifname")


class Explanation:
    """What some logs show. Made by `hanglab.explain`."""

    def __init__(self, sources: Sequence[Source]) -> None:
        log = collect(sources)
        self.findings: list[Finding] = diagnose(log)
        self.outcome: Outcome = _outcome(log, self.findings)
        blamed = [host for one in self.findings if one.cause in _INTERFACE_CAUSES for host in one.hosts]
        self._hosts = host_rows(log, blamed)
        self._notes = log.notes
        self._backend = _backend(log)
        self._world_size = log.world_size
        self._ranks = log.ranks | {
            int(fact["rank"]) for fact in log.all(WORK_TIMEOUT) if fact["rank"] and fact.rank is None
        }

    def to_json(self) -> dict[str, Any]:
        """The result as `--json` writes it."""
        return result_json(
            self.outcome,
            self.findings,
            backend=self._backend,
            world_size=self._world_size,
            observed_ranks=self._ranks,
        )

    def _view(self) -> View:
        return explanation_view(self.outcome, self._hosts, self.findings, self._notes)

    def _repr_html_(self) -> str:
        return self._view()._repr_html_()

    def __repr__(self) -> str:
        return self._view().text


def _outcome(log: Log, findings: list[Finding]) -> Outcome:
    if not findings or findings[0].severity != "error":
        return "ok" if finished_well(log) else "unknown"
    cause = findings[0].cause
    if cause in _WAITS:
        return "timeout"
    if cause in ("rank-raised", "rank-killed", "missing-gpu", "cuda-failure"):
        return "crash"
    if log.all(WORK_TIMEOUT, GLOO_TIMEOUT):
        return "hang"
    raised = any(not log.progress_after(fact) for fact in log.all(lines.RAISED))
    return "crash" if log.failures or raised else "hang"


def _backend(log: Log) -> str | None:
    nccl = log.all(*lines.NCCL_SETUP, lines.NCCL_VERSION, lines.NCCL_ERROR, WORK_TIMEOUT)
    return "nccl" if nccl else "gloo" if log.all(lines.GLOO) else None
