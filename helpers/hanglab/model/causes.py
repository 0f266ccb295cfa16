"""Every cause that a finding can name. docs/causes.md is kept in step with this by a test."""

from enum import Enum, StrEnum
from typing import NamedTuple


class Cause(StrEnum):
    """To users a cause is a plain string."""

    COLLECTIVE_MISMATCH = "collective-mismatch"
    UNEVEN_BATCHES = "uneven-batches"
    DIVERGENT_BRANCH = "divergent-branch"
    CROSS_GROUP_ORDER = "cross-group-order"
    SHAPE_MISMATCH = "shape-mismatch"
    DTYPE_MISMATCH = "dtype-mismatch"
    ROOT_MISMATCH = "root-mismatch"
    REDUCE_OP_MISMATCH = "reduce-op-mismatch"
    SEND_RECV_CYCLE = "send-recv-cycle"
    WRONG_PEER = "wrong-peer"
    WRONG_TAG = "wrong-tag"
    UNMATCHED_P2P = "unmatched-p2p"
    PIPELINE_MISMATCH = "pipeline-mismatch"
    THREADS_SHARE_GROUP = "threads-share-group"
    GROUP_RANK_MIXUP = "group-rank-mixup"
    GROUP_CREATION_MISMATCH = "group-creation-mismatch"
    UNUSED_PARAMETERS = "unused-parameters"
    MODEL_MISMATCH = "model-mismatch"
    REPLICA_DRIFT = "replica-drift"
    SKIPPED_STEP = "skipped-step"
    NON_FINITE = "non-finite"
    LOST_RESULT = "lost-result"
    KEY_ORDER = "key-order"
    SAME_BATCHES = "same-batches"
    SAMPLER_EPOCH = "sampler-epoch"
    SAMPLER_SEED = "sampler-seed"
    EARLY_EXIT = "early-exit"
    SWALLOWED_EXCEPTION = "swallowed-exception"
    RANK_RAISED = "rank-raised"
    RANK_KILLED = "rank-killed"
    STRAGGLER = "straggler"
    LOCK_HELD = "lock-held"
    STALLED_TRANSPORT = "stalled-transport"
    RENDEZVOUS_INCOMPLETE = "rendezvous-incomplete"
    DUPLICATE_RANKS = "duplicate-ranks"
    PORT_IN_USE = "port-in-use"
    ABSENT_RANK = "absent-rank"
    TRANSPORT_MISMATCH = "transport-mismatch"
    NCCL_VERSION_MISMATCH = "nccl-version-mismatch"
    SETTINGS_MISMATCH = "settings-mismatch"
    WRONG_INTERFACE = "wrong-interface"
    MISSING_INTERFACE = "missing-interface"
    RAY_MISSING_IFNAME = "ray-missing-ifname"
    UNRESOLVED_HOSTNAME = "unresolved-hostname"
    PEER_UNREACHABLE = "peer-unreachable"
    INFINIBAND_ERROR = "infiniband-error"
    DUPLICATE_GPU = "duplicate-gpu"
    MISSING_GPU = "missing-gpu"
    SHM_TOO_SMALL = "shm-too-small"
    MEMLOCK_TOO_SMALL = "memlock-too-small"
    CUDA_FAILURE = "cuda-failure"
    LAUNCH_FAILED = "launch-failed"
    STOPPED = "stopped"
    NOT_STUCK = "not-stuck"
    NOT_OBSERVED = "not-observed"
    TOO_LITTLE_EVIDENCE = "too-little-evidence"

    def __repr__(self) -> str:
        return repr(self.value)


class Advice(NamedTuple):
    symptom: str
    reason: str
    fix: str
    lab: str | None = None  # the slug of the lab that teaches it


class Trait(Enum):
    """What sets a finding apart from others of its cause: the lab that teaches it, and a fix of its own."""

    MADE_BY_A_LIBRARY = "hidden-collectives", None
    REORDERED = "cross-group-order", "Make these calls in one order on every rank."
    SHARDED_MODULE = (
        "fsdp-skipped-module",
        "Every FSDP module gathers its parameters from all ranks, so run the same modules in the same "
        "order on "
        "each. A rank with no use for one can give it a dummy input, and multiply its output by 0.",
    )
    CHECKPOINT = (
        "sharded-checkpoints",
        "Call distributed checkpoint's functions on every rank, and keep only the writing of a gathered file "
        "inside `if rank == 0`. Give async_save a process group of its own.",
    )
    TENSOR_PARALLEL = "tensor-parallel", None
    PIPELINE = (
        "pipeline-stages",
        "Have every stage call step() equally often, with the same schedule, the same number of "
        "micro-batches "
        "and a loss_fn.",
    )
    ALL_TO_ALL = (
        "expert-routing",
        "Make every all_to_all on every rank, with empty tensors where there is nothing to send or receive, "
        "and keep its result in the autograd graph.",
    )
    ACCUMULATION = "accumulation", None
    SKIPPED_STEP = "overflow-and-clipping", None

    def __init__(self, lab: str, fix: str | None) -> None:
        self.lab, self.fix = lab, fix


ADVICE = {
    Cause.COLLECTIVE_MISMATCH: Advice(
        "Ranks sit in different collectives, or some never reach one.",
        "A group's collectives pair up by their order alone, so each member must make each call.",
        "Have every member of the group make the same collectives in the same order. Keep rank-specific "
        "work in the branch, and move the collective out of it.",
        "rank-only-broadcast",
    ),
    Cause.UNEVEN_BATCHES: Advice(
        "The job stops at the end of an epoch.",
        "Some ranks went round a loop with a collective in it more often than others.",
        "Give every rank the same number of steps, or wrap a DDP loop in torch.distributed.algorithms.Join.",
        "uneven-batches",
    ),
    Cause.DIVERGENT_BRANCH: Advice(
        "The job stops after one rank skipped a step or left the loop.",
        "A rank decided from its own data to skip a collective that the others made.",
        "Agree on the decision first: all_reduce a flag, then let every rank take the same branch.",
        "divergent-branch",
    ),
    Cause.CROSS_GROUP_ORDER: Advice(
        "Ranks wait in collectives of different groups.",
        "Each side blocks in one group before it makes the call that the other side waits for.",
        "Use groups that share ranks in one order on every rank, and make each call on all its members.",
        "cross-group-order",
    ),
    Cause.SHAPE_MISMATCH: Advice(
        "A rank aborts or hangs in a collective, or receives scrambled data.",
        "Ranks passed tensors of different shapes to one call; backends don't negotiate sizes.",
        "Make the shapes agree: fix the size in advance, or exchange sizes first and pad.",
        "shape-and-dtype",
    ),
    Cause.DTYPE_MISMATCH: Advice(
        "The job exits 0 with absurd values, or aborts in a collective.",
        "Backends move bytes, so one dtype's bits are read as another's.",
        "Create the tensor with the same explicit dtype on every rank.",
        "shape-and-dtype",
    ),
    Cause.ROOT_MISMATCH: Advice(
        "A broadcast, reduce, gather or scatter hangs or leaves old values.",
        "Ranks named different roots for one call.",
        "Pass the same src or dst on every rank. It names the root, not the caller.",
        "rank-only-broadcast",
    ),
    Cause.REDUCE_OP_MISMATCH: Advice(
        "The job exits 0 with a result that is neither one reduction nor the other.",
        "Each rank applies its own op to the chunks that it reduces.",
        "Pass the same op on every rank.",
        "shape-and-dtype",
    ),
    Cause.SEND_RECV_CYCLE: Advice(
        "Every rank of an exchange sits in send, or every rank in recv.",
        "Each blocks before it posts the call that its neighbour waits for.",
        "Post both directions before waiting, with batch_isend_irecv, or let even ranks send first and "
        "odd ranks receive first.",
        "send-recv-cycle",
    ),
    Cause.WRONG_PEER: Advice(
        "A send and a recv both wait, though each has a partner in mind.",
        "They don't name each other, or they use different groups.",
        "Make the sender's dst and the receiver's src name each other, on the same group.",
        "send-recv-cycle",
    ),
    Cause.WRONG_TAG: Advice(
        "A send and a recv name each other and still wait.",
        "gloo pairs messages by tag. NCCL ignores tags.",
        "Use the same tag on both sides.",
        "send-recv-cycle",
    ),
    Cause.UNMATCHED_P2P: Advice(
        "One rank waits in send or recv while its peer has moved on.",
        "The peer never posted the other half, or blocked in a collective before it.",
        "Give each send one recv, and place both on the same side of any collective.",
        "send-recv-cycle",
    ),
    Cause.PIPELINE_MISMATCH: Advice(
        "Some stages of a pipeline wait for activations, and the others for gradients.",
        "Each stage runs its own copy of the schedule, and the copies differ.",
        "Give every stage the same schedule and the same number of micro-batches, from a value that all "
        "ranks share.",
        "pipeline-stages",
    ),
    Cause.THREADS_SHARE_GROUP: Advice(
        "A job with a background thread hangs or mixes up tensors, in some runs and not in others.",
        "A group pairs calls by their order, and two threads take turns differently on each rank.",
        "Make all of a group's collectives from one thread, or let that thread finish before the other goes "
        "on. On gloo, a group for each thread will do. A lock will not, because it orders only its own rank.",
        "weight-sync-threads",
    ),
    Cause.GROUP_RANK_MIXUP: Advice(
        "A call on a subgroup hangs, or raises 'is not part of group'.",
        "src and dst are global ranks even when a group is passed, and a rank within the group was given.",
        "Pass group= with group_src= or group_dst=, or convert with dist.get_global_rank(group, rank).",
        "subgroup-rank-mixup",
    ),
    Cause.GROUP_CREATION_MISMATCH: Advice(
        "A new_group or DeviceMesh call hangs, or a group connects the wrong ranks.",
        "Groups are named by a counter on each rank, so a skipped or reordered call shifts the names.",
        "Call new_group on every rank, members or not, with the same ranks in the same order; or pass "
        "use_local_synchronization=True; or slice one DeviceMesh that all ranks made.",
        "partial-new-group",
    ),
    Cause.UNUSED_PARAMETERS: Advice(
        "DDP raises 'Expected to have finished reduction', or the other ranks hang in backward.",
        "A parameter got no gradient on some rank, so that rank never reduced its bucket.",
        "Use every parameter in every step, freeze those that you never train, or pass "
        "find_unused_parameters=True.",
        "unused-parameters",
    ),
    Cause.MODEL_MISMATCH: Advice(
        "The DDP constructor raises that the ranks' parameters differ.",
        "The ranks built different models.",
        "Build the model from settings that every rank shares, not from a rank's own data.",
        "shape-and-dtype",
    ),
    Cause.REPLICA_DRIFT: Advice(
        "The job exits 0 and its loss falls, but the ranks end with different weights.",
        "Replicas stay equal only while every rank applies the same update. Nothing copies the weights "
        "again.",
        "Average the gradients of every replicated parameter, and take the same step on every rank.",
        "bypassed-ddp",
    ),
    Cause.SKIPPED_STEP: Advice(
        "A sharded job exits 0, and its ranks end with different loss scales or step counts.",
        "A rank decided from its own shard of the gradients to leave out a step.",
        "Let the ranks agree before any of them skips a step: all_reduce the flag that decides it.",
        "overflow-and-clipping",
    ),
    Cause.NON_FINITE: Advice(
        "The loss turns to NaN on every rank at once.",
        "One rank's gradient was not finite, and the reduction passed that on to all.",
        "Look at that rank's batch and loss in that step. To skip such steps, let the ranks agree on it with "
        "an all_reduce.",
        "divergent-branch",
    ),
    Cause.LOST_RESULT: Advice(
        "A collective returns, and the tensor has not changed.",
        "The call was given a temporary copy, and wrote its result there.",
        "Keep the copy in a variable, pass that, and use it afterwards.",
        "async-and-views",
    ),
    Cause.KEY_ORDER: Advice(
        "The job exits 0, and one metric or weight holds the value of another.",
        "A loop makes a collective for each key of a dict or set, and the ranks' keys come in different "
        "orders.",
        "Loop over sorted(keys), and give every rank the same keys.",
        "cross-group-order",
    ),
    Cause.SAME_BATCHES: Advice(
        "More ranks make training no faster and no smoother.",
        "The ranks train on the same data, so their gradients are the same.",
        "Give the loader a DistributedSampler, or shard or seed the data by the global rank.",
        "sampler",
    ),
    Cause.SAMPLER_EPOCH: Advice(
        "The loss has the same bumps in every epoch.",
        "A DistributedSampler shuffles by its seed and its epoch, and the epoch never changed.",
        "Call sampler.set_epoch(epoch) before each pass over the loader.",
        "sampler",
    ),
    Cause.SAMPLER_SEED: Advice(
        "An epoch repeats some examples and misses others.",
        "Each rank takes its share from its own shuffle, and the shares fit only if those are the same.",
        "Give the sampler the same seed and epoch on every rank.",
        "sampler",
    ),
    Cause.EARLY_EXIT: Advice(
        "Ranks fail with 'Connection closed by peer', or hang, after another exited 0.",
        "A rank finished while the others still needed it.",
        "Let the ranks agree to stop, so that all of them leave after the same collective.",
        "first-to-fail",
    ),
    Cause.SWALLOWED_EXCEPTION: Advice(
        "The job hangs and no rank prints an error.",
        "A handler caught an exception on one rank, which skipped the collective in the try block.",
        "Re-raise the exception, or move the collective out of the try block and share the failure.",
        "first-to-fail",
    ),
    Cause.RANK_RAISED: Advice(
        "Several ranks print tracebacks, most of them about closed connections.",
        "One rank raised or exited with an error; the others failed because it was gone.",
        "Fix this rank's error. The other ranks' errors follow from it.",
        "first-to-fail",
    ),
    Cause.RANK_KILLED: Advice(
        "A rank ends on a signal, with no traceback of its own.",
        "Something killed it: often the kernel's out-of-memory killer, or a fault in native code.",
        "For SIGKILL, check the host's memory (dmesg, or the scheduler's accounting). For other signals, "
        "rerun with PYTHONFAULTHANDLER=1.",
        "first-to-fail",
    ),
    Cause.STRAGGLER: Advice(
        "Ranks wait, or time out, while another is still working.",
        "The late rank is slow, spinning, or blocked outside torch.distributed. That is not a deadlock.",
        "Read the late rank's stack. If its work is legitimate, raise the timeout or share the work out.",
        "slow-or-stuck",
    ),
    Cause.LOCK_HELD: Advice(
        "One rank waits in a collective, and another waits for a file lock.",
        "The first rank holds the lock while it waits, so the second never reaches the collective.",
        "Release the lock before the collective. Where one rank prepares a file, let the others wait for it "
        "in a barrier outside the lock.",
        "slow-or-stuck",
    ),
    Cause.STALLED_TRANSPORT: Advice(
        "Every rank made the same call and it does not finish.",
        "The calls agree, so the delay is below them: a large transfer, the network or a device.",
        "Rerun with NCCL_DEBUG=INFO, or TORCH_CPP_LOG_LEVEL=INFO on gloo, and compare the hosts.",
        "transport-mismatch",
    ),
    Cause.RENDEZVOUS_INCOMPLETE: Advice(
        "init_process_group never returns.",
        "Fewer ranks joined than the world size, or they went to different addresses.",
        "Start as many processes as the world size, and give them all the same world size, address and port.",
        "rendezvous",
    ),
    Cause.DUPLICATE_RANKS: Advice(
        "Start-up hangs or fails, and a rank number appears twice.",
        "Two processes claim one rank, so another rank is never filled.",
        "Take the rank from RANK, not LOCAL_RANK, and give each node its own --node-rank.",
        "rendezvous",
    ),
    Cause.PORT_IN_USE: Advice(
        "Start-up fails with 'Address already in use'.",
        "Another process, often an earlier run, listens on the rendezvous port.",
        "Choose another port, or find the listener with `ss -ltnp` and end it if it is yours.",
        "rendezvous",
    ),
    Cause.ABSENT_RANK: Advice(
        "Logs or Flight Recorder dumps show ranks waiting in a call that another never made.",
        "That rank skipped the call, was still busy, or had died. Logs and dumps can't tell which.",
        "Read that rank's own log, and its host's dmesg. If the job hangs again, run `hanglab attach` on "
        "that "
        "host during the wait.",
        "slow-or-stuck",
    ),
    Cause.TRANSPORT_MISMATCH: Advice(
        "The job works on one host, and hangs or fails at its first collective on two.",
        "Each host picks its transport alone: NCCL takes InfiniBand or RoCE where it finds a device and "
        "sockets elsewhere, and gloo takes IPv4 or IPv6. Different transports can't connect.",
        "Give every host the same transport: NCCL_NET=Socket everywhere, or working RDMA on all of them. On "
        "gloo, set GLOO_SOCKET_IFNAME to as many interfaces, of one address family, on every host.",
        "transport-mismatch",
    ),
    Cause.NCCL_VERSION_MISMATCH: Advice(
        "NCCL's start-up hangs between hosts, or fails with a truncated message.",
        "The hosts loaded different NCCL releases, whose messages differ.",
        "Use one image or environment on every host, and check LD_LIBRARY_PATH and LD_PRELOAD for another "
        "libnccl.",
        "transport-mismatch",
    ),
    Cause.SETTINGS_MISMATCH: Advice(
        "NCCL reports a truncated message, although the ranks' tensors agree.",
        "A variable that shapes NCCL's messages, such as NCCL_PROTO, differs between hosts.",
        "Set the variable to one value on every host, or on none. Check /etc/nccl.conf and ~/.nccl.conf too.",
        "transport-mismatch",
    ),
    Cause.WRONG_INTERFACE: Advice(
        "Ranks on different hosts can't connect, or wait for ever at start-up.",
        "A rank offered its peers a loopback, container-bridge or link-local address, which only its own "
        "host can reach.",
        "Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME, in every worker, to the interface that joins the "
        "hosts.",
        "ray-missing-ifname",
    ),
    Cause.MISSING_INTERFACE: Advice(
        "Start-up fails with 'no socket interface found' or 'Unable to find address for'.",
        "NCCL_SOCKET_IFNAME or GLOO_SOCKET_IFNAME names an interface that this host lacks, or that has no "
        "address.",
        "List the interfaces with `ip -br addr` on that host, inside the container, and name one of them.",
        "ray-missing-ifname",
    ),
    Cause.RAY_MISSING_IFNAME: Advice(
        "Under Ray, some pairs of actors fail with a socket error.",
        "Actors don't inherit the driver's environment, so an interface named there never reaches them.",
        "Pass NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME in runtime_env={'env_vars': {...}}, or set them on "
        "each node before `ray start`.",
        "ray-missing-ifname",
    ),
    Cause.UNRESOLVED_HOSTNAME: Advice(
        "Start-up repeats 'network addresses cannot be retrieved', then times out.",
        "One host was given another's name and can't resolve it. A c10d rendezvous hands out host names even "
        "when its endpoint is an address.",
        "Add the name to DNS or to /etc/hosts on every host, or give torchrun --local-addr with each host's "
        "own address.",
        "transport-mismatch",
    ),
    Cause.PEER_UNREACHABLE: Advice(
        "A connection to another rank is refused, finds no route, or times out.",
        "The address is on a network that the hosts don't share, a firewall is in the way, or the peer died.",
        "Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME to a network that all hosts share, and allow every "
        "TCP port between them: the backends listen on random ports.",
        "ray-missing-ifname",
    ),
    Cause.INFINIBAND_ERROR: Advice(
        "NCCL reports 'Got completion with error 12', or can't set up a queue pair.",
        "RDMA packets got no answer: a bad link, a wrong GID or adapter, or a peer that died.",
        "Test the pair of hosts with ib_write_bw, and check NCCL_IB_HCA and NCCL_IB_GID_INDEX. If the job "
        "runs with NCCL_IB_DISABLE=1, the fabric is at fault.",
        "transport-mismatch",
    ),
    Cause.DUPLICATE_GPU: Advice(
        "The first collective fails with 'Duplicate GPU detected'.",
        "Two ranks use the same GPU, usually GPU 0 because neither chose one.",
        "Call torch.cuda.set_device(int(os.environ['LOCAL_RANK'])) before any collective, and start no more "
        "ranks on a host than it has visible GPUs.",
        "stock-tools",
    ),
    Cause.MISSING_GPU: Advice(
        "Some ranks fail at once with 'invalid device ordinal'.",
        "A rank asked for a GPU that its host doesn't show: there are more ranks than visible GPUs, or the "
        "global rank was taken for the index.",
        "Call torch.cuda.set_device(int(os.environ['LOCAL_RANK'])), and keep --nproc-per-node within "
        "torch.cuda.device_count(). CUDA_VISIBLE_DEVICES and Slurm's --gpus-per-task hide GPUs and number "
        "the rest from 0.",
        "stock-tools",
    ),
    Cause.SHM_TOO_SMALL: Advice(
        "NCCL can't create a shared memory segment, or a process dies of a bus error.",
        "/dev/shm is full. Docker gives a container 64 MB of it by default.",
        "Enlarge /dev/shm: `docker run --shm-size=8g` or `--ipc=host`; on Kubernetes, mount an emptyDir with "
        "medium: Memory there.",
    ),
    Cause.MEMLOCK_TOO_SMALL: Advice(
        "An ibv_ call fails with 'Cannot allocate memory'.",
        "RDMA pins its buffers, and the limit on locked memory is too low for them.",
        "Make `ulimit -l` print unlimited inside the job: `docker run --ulimit memlock=-1`, or memlock in "
        "/etc/security/limits.conf. Slurm passes on the submitting shell's limit.",
    ),
    Cause.CUDA_FAILURE: Advice(
        "NCCL fails with 'unhandled cuda error' or 'Cuda failure', or its watchdog aborts on a CUDA error.",
        "The GPU is full or faulty, the driver doesn't fit, or an earlier kernel failed and NCCL was the "
        "first to notice.",
        "Check the GPU with nvidia-smi and the host's dmesg for Xid errors, and rerun with "
        "CUDA_LAUNCH_BLOCKING=1.",
    ),
    Cause.LAUNCH_FAILED: Advice(
        "The launcher exits with an error although no rank failed.",
        "The failure is in the launcher or the command, before or after the ranks ran.",
        "Read the launcher's own output.",
    ),
    Cause.STOPPED: Advice(
        "The job ends early, and no rank was the first to fail.",
        "Something outside ended it: a cancel, a time limit, a pre-emption or Ctrl-C.",
        "No rank is at fault. If nobody meant to stop it, ask the scheduler why it did (`sacct -j JOB`, "
        "`kubectl describe pod`).",
    ),
    Cause.NOT_STUCK: Advice(
        "The job seems stuck, but its ranks are working.",
        "Their stacks change, or they use the CPU, and none was seen to wait for an idle rank.",
        "Attach again in a minute. If the job is still at the same lines, it is slow or spinning there.",
        "slow-or-stuck",
    ),
    Cause.NOT_OBSERVED: Advice(
        "The job ran, and hanglab can't say whether its calls agreed.",
        "Its torch or Python is too old for the probe, the probe failed, or the run folder could not be "
        "written. The job itself was left alone.",
        "`hanglab doctor --python PYTHON` checks the job's environment and the run folders. "
        "`hanglab explain` reads the job's logs, whatever its version.",
    ),
    Cause.TOO_LITTLE_EVIDENCE: Advice(
        "The outcome is unknown.",
        "Some ranks were not observed, or what was observed does not show the cause.",
        "Run every node under hanglab, and pass all their run folders to `hanglab show`.",
        "stock-tools",
    ),
}


# What only the values show: the calls of such a job agree.
OF_VALUES = frozenset({
    Cause.REPLICA_DRIFT, Cause.SKIPPED_STEP, Cause.NON_FINITE, Cause.LOST_RESULT, Cause.KEY_ORDER,
    Cause.SAME_BATCHES, Cause.SAMPLER_EPOCH, Cause.SAMPLER_SEED,
})  # fmt: skip
