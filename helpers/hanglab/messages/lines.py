"""The kinds of line that describe a job, or that several rules read. A rule declares its own beside it."""

from hanglab.messages.signature import RANK, signature

# Tracebacks. These come first, so that the other facts of an exception's line get its trace.
TRACEBACK = signature("Traceback (most", r"Traceback \(most recent call last\)")
IGNORED_TRACEBACK = signature(
    "Exception ignored|Logging error|Exception in thread",
    r"Exception ignored|--- Logging error|Exception in thread",
)
FRAME = signature(
    '.py", line|.py:1 in',
    r"""File ["']?(?P<file>[^"'\s]{1,400}\.py)["']?, line (?P<line>\d{1,7}), in """
    r"(?=(?P<wrapped>[\w<>\n]{1,20}))(?P<function>[\w<>]+)",
    # rich's box, which breaks a long path anywhere
    r"(?<![^\s\]])(?P<file>(?:[/~]|[a-z]:\\)[^\x20]{1,400}?\.py):(?P<line>\d{1,7}) in (?P<function>[\w<>]+)",
)
RAISED = signature(
    "Error:|Exception:|AssertionError|NotImplementedError|MemoryError|StopIteration|KeyboardInterrupt"
    "|dynamo.exc|exceptions.",
    r"(?-i:(?<![\w.])(?<!except\x20)(?:\w{1,60}\.){0,8}"
    r"(?P<type>[A-Z]\w{0,60}(?:Error|Exception)|Exception|(?:(?<=\.exc\.)|(?<=\.exceptions\.))[A-Z]\w{1,60})"
    r":(?!:)"
    r"\s?(?=(?P<wrapped>.{0,200}))(?P<message>[^\n]{0,300}))",
    r"(?-i:(?<![^\s:\]])(?<!raise\x20)(?<!except\x20)"
    r"(?P<type>AssertionError|NotImplementedError|MemoryError|StopIteration|KeyboardInterrupt)(?![^\n]))",
    keep="all",
)
HANDLED = signature("During handling of the above", "During handling of the above exception", keep="all")

# NCCL's start-up.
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

# Ranks and launchers.
JOINED = signature("MEMBER:", rf"GLOBAL_RANK: (?P<rank>{RANK}), MEMBER: \d+/(?P<size>{RANK})", keep="all")
WORLD_SIZE = signature("world_size", rf"""world[_\s]?size["']? (?:[=:]|\.{{3,}}) (?P<size>{RANK})""")
ALL_JOINED = signature(
    "processes registered|Completed store-based|is connected to",
    r"processes registered|Completed store-based barrier|\[Gloo\] Rank \d+ is connected to",
    keep="all",
)
FINISHED = signature(
    "successfully finished|exits successfully",
    r"worker group successfully finished|Process \d+ exits successfully",
)
RAY = signature(
    "ray::|RayTaskError|ray.exceptions|ray/_private|Ray cluster|Ray instance|across cluster|ray.get"
    "|ray.init|ray.remote|raylet A worker|import ray|Ray actor|Ray worker|Ray Train|using Ray",
    r"\bray::\w|RayTaskError|\bray\.exceptions|\bray/_private|Connected to Ray cluster|local Ray instance"
    r"|\(raylet\) A worker|\b(?:import|using) Ray\b|\bRay (?:actor|worker|Train\b)"
    r"|\bray\.(?:get|init|remote)\b|(?P<merged>repeated) \d+x across cluster",
)
GLOO = signature(
    "gloo/transport|ProcessGroupGloo|Gloo Rank", r"gloo/transport|ProcessGroupGloo|\[Gloo\] Rank"
)
# torchrun's summary gives a failure in consecutive lines.
FAILURE_HOST = signature("host :", r"(?-i:\bhost\s:\s(?P<name>[\w.-]{1,253}))(?!\S)", keep="all")
FAILURE_RANK = signature(
    "(local_rank:", rf"rank : (?P<rank>{RANK}) \(local_rank: (?P<local>{RANK})\)", keep="all"
)
FAILURE_STATUS = signature(
    "exitcode :", r"(?<!\()exitcode : (?P<status>-?\d{1,3}) \(pid: (?P<pid>\d+)\)", failure=True
)
# The worker that torchrun, Lightning or Horovod saw fail.
FIRST_EXIT = signature(
    "failed (exitcode|terminated with code|exit with status code",
    rf"failed \(exitcode: (?P<status>-?\d{{1,3}})\) local_rank: (?P<local>{RANK}) \(pid: (?P<pid>\d+)\)",
    rf"\[rank: (?P<local>{RANK})\] Child process with PID (?P<pid>\d+) terminated with code"
    r" (?P<status>-?\d{1,3})\.",
    rf"Process (?P<rank>{RANK}) exit with status code (?P<status>\d{{1,3}})\.",
    failure=True,
)
TORN_DOWN = signature(
    "closing signal|Unable to shutdown",
    r"Sending process (?P<pid>\d+) closing signal",
    r"Unable to shutdown process (?P<pid>\d+) via",
)
LAUNCHER_FAILED = signature(
    "ChildFailedError|ProcessRaisedException|Exited with exit code|exits with return code|terminated with"
    "|RayTaskError|ActorDiedError|RayActorError|worker died or was|exited with non-zero"
    "|Primary job terminated",
    r"(?:ChildFailedError|ProcessRaisedException|ActorDiedError|RayActorError):|RayTaskError\(\w+\):"
    r"|: Exited with exit code [1-9]|exits with return code = [1-9]"
    r"|process \d+ terminated with (?:exit code|the following error)"
    r"|A worker died or was killed|processes exited with non-zero status|Primary job terminated normally",
    failure=True,
)

# Failures that say nothing of their cause.
PEER_LOST = signature(
    "Connection closed|Connection reset|Broken pipe|remote process exit|Connection was likely closed",
    r"Connection closed by (?:remote )?peer|remote process exit|Connection was likely closed"
    r"|(?:NCCL|gloo|c10d|Store|RuntimeError|Dist\w{1,9}Error).{0,200}?(?:Connection reset by|Broken pipe)",
    failure=True,
    keep="all",  # a process's first may be only a warning of the store's
)
# Warnings of threads that go on: at start-up before the store is there, and at exit after it has gone.
STORE_WARNING = signature(
    "recvValue failed|sendBytes failed|the should dump|client failed to connect",
    r"""(?P<gone>recvValue failed|sendBytes failed|check the ["']should dump)|TCP client failed to connect""",
    keep="all",
)
NCCL_ERROR = signature(
    "NCCL error|NCCL failure|ncclSystemError|ncclInternalError|ncclInvalidUsage|ncclUnhandledCudaError"
    "|communicator was aborted|NCCL operations have failed",
    r"NCCL error(?: in| \d)?:|NCCL_ERROR_\w{1,30}:|NCCL failure"
    r"|nccl(?:SystemError|InternalError|InvalidUsage|UnhandledCudaError):"
    r"|NCCL communicator was aborted|(?P<vague>NCCL operations have failed)",
    failure=True,
)
NCCL_WARNING = signature(
    "NCCL WARN",
    r"NCCL WARN(?!ing) (?!\s|Failed to open libibverbs)(?=(?P<wrapped>.{1,120}))(?P<message>[^\n]{1,120})",
)
