"""Connections between ranks that fail although the address looks usable."""

from collections import Counter

from hanglab.diagnosis.network import host_facts
from hanglab.diagnosis.quoting import distinct, names, on, report, who
from hanglab.messages.addresses import LOOPBACK, confinement
from hanglab.messages.signature import signature
from hanglab.model.causes import CAUSES
from hanglab.model.facts import Fact, Log
from hanglab.model.findings import Finding

_REASON = (
    r"(?P<reason>Connection (?:refused|timed out)|No route to(?:\shost)?|Network is unreachable"
    r"|Software caused connection abort|Invalid argument|Permission denied)"
)
_PEER = r"(?P<address>[^\s<]{1,80}|<[\w-]{1,30}>)<\d+>"
NCCL_CONNECT = signature(
    "Connect to|connect returned|connect failed|connect timeout|socketStartConnect|socketPollConnect",
    rf"Connect to {_PEER} (?:failed|returned)[\s:\d(]{{0,12}}{_REASON}",
    rf"Connect to {_PEER} failed",
    rf"(?:Call to connect|Connect: connect) (?:returned|failed :|timeout :) {_REASON}",
    rf"socket\w{{1,9}}Connect: .{{0,100}}?(?:failed|returned)[\s:\d(]{{0,12}}{_REASON}",
    r"(?:socket\w{1,9}Connect:|WARN(?: Net :)?) Connect to (?P<address>[\w.:%*-]{1,80}) failed :",
)
GLOO_CONNECT = signature(
    "refused, remote|timed out, remote|host, remote|unreachable, remote|error=SO_ERROR|error=connect"
    "|connect [1.2.3.4]:5:|vs -1. connect:",
    rf"{_REASON}, remote=\[(?P<address>[^\]\s]{{1,80}})\]",
    rf"connect \[(?P<address>[^\]\s]{{1,80}})\]:\d+: {_REASON}",
    rf"remote=\[(?P<address>[^\]\s]{{1,80}})\]:\S{{1,12}}, error=(?:SO_ERROR|connect): {_REASON}",
    rf"vs -1\. connect: {_REASON}",
)
COMPLETION_ERROR = signature(
    "Got completion",
    rf"Got completion (?:from peer (?:{_PEER}|.{{0,80}}?) )?with (?:error |status=)(?:\w{{1,30}}\()?"
    r"(?P<status>\d{1,3})\W",
    r"mlx5: \S{1,253}: got completion with error",
    failure=True,
)
# Other events, such as a port that comes back, are routine.
ADAPTER_EVENT = signature(
    "Got async event|async fatal event|async error event",
    r"async (?:fatal |error )?event.{0,60}?: "
    r"(?P<event>port error|(?:local|device) (?:catastrophic|fatal) error)",
)
QUEUE_PAIR_FAILED = signature(
    "ibv_modify_qp", r"ibv_modify_qp failed with (?:error|\d+) (?P<reason>[a-z\x20]{1,40})"
)

RETRIES_EXCEEDED, FLUSHED = "12", "5"


def failed_connections(log: Log) -> list[Fact]:
    """Those that name an address come first. A retry that later succeeded is no failure."""
    facts = log.all(NCCL_CONNECT, GLOO_CONNECT)
    given_up = {fact for fact in facts if "retrying" not in fact.quote and "willRetry=1" not in fact.quote}
    stuck = given_up | set(log.unrecovered(facts))
    return sorted((fact for fact in facts if fact in stuck), key=lambda fact: not fact["address"])


def owner(log: Log, address: str) -> str:
    """Such as "192.0.2.7 (eth1 of node-b)"."""
    for host, offered in host_facts.interface_facts(log).items():
        for interface, _ in offered:
            if interface.address == address.partition("%")[0]:
                return f"{address} ({interface.name} of {host})"
    return address


def peer_unreachable(log: Log) -> Finding | None:
    # On one host, a refusal on loopback only means that the peer is gone.
    facts = [fact for fact in failed_connections(log) if confinement(fact["address"]) != LOOPBACK]
    if not facts:
        return None
    first = facts[0]
    reason = first["reason"] or "the connection failed"
    cause = "peer-unreachable"
    if "refused" in reason.lower():
        meaning = "Nothing listens there: the peer died, or a firewall rejects the port."
    elif log.under_ray:
        cause = "ray-missing-ifname"
        meaning = "Ray's workers probably guessed an interface on a network that the hosts don't share."
    else:
        meaning = "The hosts don't share that network, or a firewall drops the packets."
    chosen = [f"{offered[0][0]} on {host}" for host, offered in host_facts.interface_facts(log).items()]
    return report(
        cause,
        f"{who([first])} could not connect to {owner(log, first['address']) or 'a peer'}: {reason}. {meaning}"
        + (f" NCCL chose {names(chosen)}." if chosen else ""),
        facts,
        likely=True,
        fix=CAUSES["peer-unreachable"].fix
        + " Ray's workers don't inherit the driver's variables: pass them in runtime_env." * log.under_ray,
    )


def infiniband_error(log: Log) -> Finding | None:
    # One error flushes all other requests on its queue, each with a line of its own.
    if facts := sorted(log.all(COMPLETION_ERROR), key=lambda fact: fact["status"] in (FLUSHED, "")):
        status = facts[0]["status"]
        alike = [fact for fact in facts if fact["status"] == status]
        peers = [peer for peer, _ in Counter(fact["address"] for fact in alike).most_common() if peer]
        what = "ran out of retries" if status == RETRIES_EXCEEDED else "failed"
        towards = f" towards {names(owner(log, peer) for peer in peers[:5])}" if peers else ""
        code = f" (completion error {status})" if status else ""
        shared = len(peers) == 1 and len(distinct(fact.host for fact in alike)) > 1
        return report(
            "infiniband-error",
            f"InfiniBand or RoCE transfers{on(alike)} {what}{code}{towards}. "
            + ("Several hosts name the same peer, so look at that one first. " if shared else "")
            + "The link or its configuration is bad, or the peer died.",
            facts,
            likely=status != RETRIES_EXCEEDED,
            fix=(
                "See first whether the peer was still alive. Then test the pair with ib_write_bw, and check "
                "NCCL_IB_HCA and, on RoCE, NCCL_IB_GID_INDEX. Raise NCCL_IB_TIMEOUT on a large or congested "
                "fabric. If the job runs with NCCL_IB_DISABLE=1, the fabric is at fault."
            ),
        )
    if facts := log.all(QUEUE_PAIR_FAILED):
        return report(
            "infiniband-error",
            f"NCCL{on(facts)} could not connect an InfiniBand or RoCE queue pair: ibv_modify_qp failed with"
            f" '{facts[0]['reason'].strip()}'. It probably picked an adapter or a GID that can't reach the"
            " peer.",
            facts,
            likely=True,
        )
    if facts := log.unrecovered(log.all(ADAPTER_EVENT)):
        return report(
            "infiniband-error",
            f"An InfiniBand or RoCE adapter{on(facts)} reported '{facts[0]['event']}', and the log shows no"
            " progress after it.",
            facts,
            likely=True,
            fix="Check that host's dmesg, its ports with ibstat, and the link's error counters.",
        )
    return None
