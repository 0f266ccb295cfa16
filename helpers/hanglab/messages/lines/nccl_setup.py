"""What NCCL logs as it starts, with NCCL_DEBUG=INFO."""

from hanglab.messages.signature import RANK, signature

_LISTED = r"(?P<listed>(?:[^<\x20]{3,120}<\d+> ){1,16})"
_RETYPED_LISTED = r"(?P<listed>[^\s:]{1,40}:\S{1,80})"
BOOTSTRAP = signature(
    "Bootstrap|Using interface",
    rf"(?:Bootstrap :? Using|NET : Using interface) {_LISTED}",
    rf"Bootstrap :? Using {_RETYPED_LISTED}",
)
SOCKET_INTERFACES = signature(
    "NET/Socket : Using|NET/Socket Using",
    rf"NET/Socket :? Using {_LISTED}",
    rf"NET/Socket :? Using {_RETYPED_LISTED}",
)
# "NET/IB : Using [RO]; OOB ..." is printed with no device at all, so a numbered device is required.
IB_DEVICES = signature(
    "NET/IB : Using|NET/IB Using",
    rf"NET/IB :? Using \[0\] [\w:]+/(?P<link>IB|RoCE)(?:.{{0,400}}?OOB {_LISTED})?",
)
NO_IB_DEVICE = signature(
    "No device found|Failed to open libibverbs", "NET/IB :? No device found|Failed to open libibverbs"
)
NETWORK = signature(
    "Using network|Using internal Network|Assigned NET plugin",
    r"(?:Using (?:internal )?network|Assigned NET plugin) :? (?P<name>Socket|IB(?:ext\w*)?|(?:AWS"
    r" )?Libfabric)\b",
    r"INFO Using network (?P<name>\w{3,30})",
)
CHANNEL = signature("via NET", r"via NET/(?P<name>[a-z][\w\x20]{1,30})/\d", keep="first")
NCCL_VERSION = signature(
    "NCCL version|RCCL version",
    r"[NR]CCL version :? (?P<version>\d{1,2}\.\d{1,2}\.\d{1,2})(?P<banner>\+)?",
    keep="all",  # with no frame, only its place tells whose a banner is
)
SETTING = signature(
    "set by environment", r"(?P<name>NCCL_\w{1,60}?) set by environment to (?P<value>[^\s]{1,200}?)\.?(?!\S)"
)
COMMUNICATOR = signature(
    "rank nranks",
    rf"comm \w{{1,20}} rank (?P<rank>{RANK}) nranks (?P<size>{RANK})(?:.{{0,80}}?commId (?P<id>0x\w+) -)?",
)
NODE_COUNT = signature(
    "nnode|num_machines|min_nodes|num_nodes",
    r"nRanks \d+ nNodes (?P<nodes>\d{1,6})",
    r"(?:--nnodes?|\bnnodes(?==)|num.machines|min_nodes|num.nodes) [=:]? [\"']?(?P<nodes>\d{1,6})",
)
CONNECTED = signature("Connected all", "Connected all (?P<what>rings|trees)")
INIT_COMPLETE = signature("Init COMPLETE", "Init COMPLETE")
NCCL_SETUP = (
    BOOTSTRAP,
    SOCKET_INTERFACES,
    IB_DEVICES,
    NO_IB_DEVICE,
    NETWORK,
    CHANNEL,
    COMMUNICATOR,
    CONNECTED,
    INIT_COMPLETE,
)
