"""Takes out of a finding's fix the settings that its log shows to be in force already."""

import re
from collections import defaultdict
from dataclasses import replace

from hanglab.messages import lines
from hanglab.messages.log import Log
from hanglab.model.findings import Finding

_SETTING = re.compile(r"\b[A-Z][A-Z0-9_]+=[\w,^]+\b")
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z])")


def without_stale_advice(finding: Finding, log: Log) -> Finding:
    done = _in_force(log) & set(_SETTING.findall(finding.fix or ""))
    if not finding.fix or not done:
        return finding
    sentences = [
        one for one in _SENTENCE_END.split(finding.fix) if set(_SETTING.findall(one)) - done or "=" not in one
    ]
    fix = (
        " ".join(sentences) or f"{' and '.join(sorted(done))} is set already, so pass the logs of every host."
    )
    for setting in done:  # one of a list
        fix = re.sub(rf"{re.escape(setting)} (?={_SETTING.pattern})", "", fix)
    return replace(finding, fix=fix)


def _in_force(log: Log) -> set[str]:
    """On every host that the log shows."""
    hosts = {fact.host for fact in log.all(*lines.NCCL_SETUP)}
    shown_by = defaultdict(set)
    for fact in log.all(lines.SETTING):
        shown_by[f"{fact['name']}={fact['value']}"].add(fact.host)
    settings = {setting for setting, where in shown_by.items() if where >= hosts}
    return settings | ({"NCCL_DEBUG=INFO", "NCCL_DEBUG=WARN"} if hosts else set())
