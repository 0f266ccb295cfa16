"""NCCL variables that every host must agree on, whether a rank's settings were recorded or logged."""

from hanglab.diagnosis.analysis import Analysis, State
from hanglab.diagnosis.explanation import Explanation
from hanglab.diagnosis.network import host_facts
from hanglab.diagnosis.network.agreement import on_hosts
from hanglab.diagnosis.network.rank_facts import finding, setting, who
from hanglab.diagnosis.quoting import cite
from hanglab.diagnosis.sides import sides, suspects_among
from hanglab.messages import lines
from hanglab.messages.log import Log
from hanglab.model.causes import Cause
from hanglab.model.findings import Finding

# Those that choose the transport, with the value that leaving one out stands for.
_NCCL_TRANSPORT = {"NCCL_NET": None, "NCCL_IB_DISABLE": "0"}
# Those that shape NCCL's messages.
SHARED_SETTINGS = (
    "NCCL_PROTO",
    "NCCL_ALGO",
    "NCCL_BUFFSIZE",
    "NCCL_NTHREADS",
    "NCCL_MIN_NCHANNELS",
    "NCCL_MAX_NCHANNELS",
    "NCCL_SOCKET_NTHREADS",
    "NCCL_NSOCKS_PERTHREAD",
    "NCCL_P2P_NET_CHUNKSIZE",
)


def logged_settings_differ(log: Log) -> Finding | None:
    symptoms = log.all(lines.SIZE_MISMATCH, lines.BOOTSTRAP_TRUNCATED)
    started = host_facts.by_host(log.all(lines.NETWORK), log)
    for name in SHARED_SETTINGS if symptoms else ():
        given = host_facts.by_host((fact for fact in log.all(lines.SETTING) if fact["name"] == name), log)
        values = dict.fromkeys(started, "unset") | {
            host: set_[0]["value"].upper() for host, set_ in given.items()
        }
        if odd := host_facts.odd_ones(values, lambda host: host not in given):  # noqa: B023 - used at once
            return cite(
                Cause.SETTINGS_MISMATCH,
                f"{name} differs between the hosts: {on_hosts(values)}. Their messages then differ in size.",
                [*(facts[0] for facts in given.values()), *symptoms],
                likely=True,
                hosts=odd,
                fix=(
                    f"Give {name} one value on every host, or unset it. Look in /etc/nccl.conf and"
                    " ~/.nccl.conf too."
                ),
            )
    return None


def recorded_settings_differ(analysis: Analysis) -> Explanation | None:
    evidence = analysis.evidence
    workers = [one for one in evidence.workers if one.connected]
    if "nccl" not in (evidence.backend or "") or State.NO_OWN_ERROR not in analysis.state:
        return None
    for name, default in (_NCCL_TRANSPORT | dict.fromkeys(SHARED_SETTINGS)).items():
        values = sides(workers, lambda one: (one.settings.get(name) or default or "").lower())  # noqa: B023 (used at once)
        if len(values) > 1:
            told = [
                f"{who(alike)}: {setting(name, alike[0].settings.get(name))}" for alike in values.values()
            ]
            suspects = suspects_among(values.values())
            return finding(
                evidence,
                Cause.TRANSPORT_MISMATCH if name in _NCCL_TRANSPORT else Cause.SETTINGS_MISMATCH,
                f"The ranks' calls agree, but `{name}` differs among {who(workers)}.",
                suspects,
                told,
                f"Set `{name}` to the same value on every host, or on none. With NCCL_DEBUG=INFO, every rank "
                "should log the same `Using network` line.",
                certain=False,
            )
    return None
