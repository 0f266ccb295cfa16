"""torch.distributed's store, its checks of collectives and of DDP, and gloo's timeouts."""

from hanglab.messages.signature import RANK, signature

GLOO = signature(
    "gloo/transport|ProcessGroupGloo|Gloo Rank", r"gloo/transport|ProcessGroupGloo|\[Gloo\] Rank"
)
# Warnings of threads that go on: at start-up before the store is there, and at exit after it has gone.
STORE_WARNING = signature(
    "recvValue failed|sendBytes failed|the should dump|client failed to connect",
    r"""(?P<gone>recvValue failed|sendBytes failed|check the ["']should dump)|TCP client failed to connect""",
    keep="all",
)
STORE_BARRIER = signature(
    "store based barrier",
    rf"(?:(?P<expired>Timed out) initializing process group|Waiting) in store based barrier.{{0,120}}?"
    rf"barrier_key:(?P<key>\w{{1,60}}) \(world_size=(?P<size>{RANK}),"
    rf" (?:worker_count|num_workers_joined)=(?P<joined>{RANK})",
)
TOO_FEW_CLIENTS = signature(
    "clients joined",
    rf"waiting for clients\. (?P<joined>{RANK})/(?P<size>{RANK}) clients joined",
    failure=True,
)
STORE_UNREACHABLE = signature(
    "client socket has|connect() timed out|C10d store has failed|RuntimeError: Connection timed"
    "|RuntimeError: No route|RuntimeError: Network is",
    r"client socket has (?:timed out after \w+ while trying to connect to|failed to connect to any network"
    r" address of)"
    r" \(?(?P<address>[^,\s]{1,253}?)(?:,|:(?=\d+\b(?!:))) (?P<port>\w+)",
    r"client socket has timed out",
    r"connect\(\) timed out|connection to the C10d store has failed",
    r"RuntimeError: (?:Connection timed out|No route to host|Network is unreachable)(?![^\n])",
    failure=True,
)
# A worker that starts before the store logs these, then gets in. Healthy jobs also log other error numbers.
STORE_RETRY = signature(
    "client socket has|client failed to connect",
    r"TCP client failed to connect/validate to host (?P<address>\S{1,253}):(?P<port>\d+)",
    r"client socket has failed to connect to \[?(?P<address>[^\s\]]{1,253})\]?:(?P<port>\d+)"
    r" \(errno: (?:101|110|113) -",
)
GLOO_TIMEOUT = signature(
    "operation to complete",
    r"Timed out waiting (?P<ms>\d+)ms for (?:send|recv) operation to complete",
    failure=True,
)
BARRIER_MISSED = signature(
    "failed to pass monitoredBarrier",
    rf"Ranks? (?P<absent>{RANK}(?:, {RANK}){{0,200}}) failed to pass monitoredBarrier",
    failure=True,
)
_EXPIRED = r"(?:Socket Timeout|wait timeout after|Timeout waiting for key)"
UNIQUE_ID_TIMEOUT = signature(
    "is setting up NCCL",
    rf"\[(?P<rank>{RANK})\] is setting up NCCL communicator.{{0,200}}?{_EXPIRED}",
    failure=True,
)
STORE_TIMEOUT = signature(
    "Socket Timeout|wait timeout after|waiting for key", rf"Error: {_EXPIRED}", failure=True
)
STORE_WAIT_EXPIRED = signature("waitForInput", r"waitForInput: socket .{0,300}?timed out after \d+ms")
UNIQUE_ID_LOST = signature(
    "is setting up NCCL",
    r"is setting up NCCL communicator.{0,200}?got error: (?:Connection reset|Broken pipe)",
)
_RUNNING = r"is running (?:inconsistent )?collective:"
FINGERPRINTS = signature(
    "Detected mismatch between",
    rf"Detected mismatch between collectives on ranks\. Rank (?P<rank>{RANK}) {_RUNNING}"
    r" (?P<call>.{1,900}?),"
    rf" but Rank (?P<other>{RANK}) {_RUNNING} (?P<other_call>.{{1,300}}?(?:TensorDevice|\)|\.))",
    rf"Detected mismatch between collectives on ranks\. Rank (?P<rank>{RANK}) {_RUNNING}"
    r" (?P<call>.{1,300})",
    "Detected mismatch between collectives on ranks",
    failure=True,
)
UNFINISHED_REDUCTION = signature(
    "finished reduction|Module has parameters",
    "Expected to have finished reduction in the prior iteration",
    "your LightningModule has parameters that were not used",
    failure=True,
)
NO_GRADIENT = signature(
    "did not receive grad for",
    rf"Parameter(?:s|(?P<indices> indices)) which did not receive grad for rank (?P<rank>{RANK}):"
    r" (?P<which>[^\n]{1,160})",
    failure=True,
)
PARAMETERS_DIFFER = signature(
    "expects same model|appears not to match",
    rf"DDP expects same model across all ranks, but Rank (?P<rank>{RANK}) has (?P<count>\d+) params,"
    rf" while rank (?P<other>{RANK}) has inconsistent (?P<other_count>-?\d+) params",
    r"(?P<shape>params\[\d+\] in this process with \w+ \[[\d,\s]{0,80}\]) appears not to match",
    failure=True,
)
NOT_IN_GROUP = signature(
    "is not part of group", rf"Global rank (?P<rank>{RANK}) is not part of group", failure=True
)
