"""NCCL's failures in each wording that they have from release 2.21 to 2.30.

The lines follow the format strings in NCCL's source at its release tags. Their values are made up.
"""

import pytest

import hanglab

PEER = "192.0.2.7<41234>"
IB = "NET/IB : mlx5_0:1"
WORDINGS = {
    "transport-mismatch": [
        "socketFinalizeAccept: wrong type 3 != 4",
        f"socketFinalizeAccept from {PEER}: wrong type 3 != 4",
        "Detected mixed local Net device counts across ranks (min 7, max 8). Set NCCL_IGNORE_NET_MISMATCH=1",
    ],
    "nccl-version-mismatch": [
        "Message truncated : received 176 bytes instead of 152",
        "Message truncated : received 176,176 bytes instead of 152,152",
        "Mismatched NCCL version detected : rank 1 version 22705 rank 0 version 22703",
        f"NCCL version mismatch with remote peer {PEER} (local: 22705, remote 22703)",
        f"NCCL version mismatch with remote peer {PEER} (local: 2.30.7, remote 2.29.7)",
    ],
    "infiniband-error": [
        f"{IB} Got async event : port error",
        f"{IB} Got async error event: port error",
        f"{IB} Got non-fatal async event: port error(10)",
        f"{IB} async fatal event: local catastrophic error",
        f"{IB} async fatal event on CQ (0x55d0): CQ error",
        f"{IB} async fatal event on QP (0x55d0) qpn=812 handle=7 send_cq=3 recv_cq=3 state=6 sq_psn=0"
        " rq_psn=0: local access violation work queue error",
        f"NET/IB : Got completion from peer {PEER} with status=12 opcode=0 len=0 vendor err 129 (Recv)",
        f"NET/IB: Got completion from peer {PEER} with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0)",
        f"NET/IB/GIN: Got completion from peer {PEER} with status=12 opcode=0 len=0 vendor err 129 (Send)",
        "Call to ibv_modify_qp failed with error Connection timed out errno 110",
        "Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1, curr state INIT",
    ],
    "peer-unreachable": [
        f"socketStartConnect: Connect to {PEER} failed : No route to host",
        f"socketPollConnect: Connect to {PEER} returned 113(No route to host) errno 115(Operation now in)",
        "socketPollConnect: connect returned No route to host, exceeded error retry count (35)",
        f"socketPollConnect: connect to {PEER} returned No route to host, exceeded error retry count",
        f"socketStartConnect: connect to {PEER} failed : Network is unreachable",
        f"ncclOsSocketPollConnect to {PEER} failed with error Connection timed out",
    ],
    "duplicate-gpu": [
        "Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 2000",
        "Multiple Ranks are using the same GPU/Partition. Set NCCL_MULTI_RANK_GPU_ENABLE=1 to enable this",
    ],
    "duplicate-ranks": ["Bootstrap Root : rank 1 of 4 ranks has already checked in"],
    "group-creation-mismatch": [
        "Bootstrap Root : mismatch in rank count from procs 4 : 2",
        "Bootstrap Root : mismatch in info from procs, nranks 4 vs 2, nroots 1 vs 1, iroot 0 vs 0",
    ],
    "missing-interface": [
        "Bootstrap : no socket interface found",
        "NET/Socket : no interface found",
        "NET/Socket : No usable listening interface found",
    ],
    "wrong-interface": [f"Net : No interface found in the same subnet as remote address {PEER}"],
    "shm-too-small": [
        "Error while creating shared memory segment /dev/shm/nccl-a (size 9637888)",
        "Error while creating shared memory segment /dev/shm/nccl-a (size 9637888), error: No space (28)",
    ],
    "memlock-too-small": ["Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"],
    "cuda-failure": ["Cuda failure 'out of memory'", "Cuda failure 2 'out of memory'"],
    "shape-mismatch": [
        f"NET/Socket : peer {PEER} message truncated : receiving 64 bytes instead of 32. If you"
    ],
}
HARMLESS = [
    f"{IB} Got non-fatal async event: port active(9)",
    f"{IB} Got non-fatal async event: client reregistration(17)",
    "Detected mixed local Net device counts across ranks (min 7, max 8). Ignoring due to",
    "NET/IB: ncclIbTest: Got completion with error (devIndex=0, wc->status=(IBV_WC_RETRY_EXC_ERR)12)",
]
OVERCOME = [
    f"{IB} Got non-fatal async event: port error(10)",
    "Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1, retrying 1/34",
    f"socketPollConnect: connect to {PEER} returned Connection refused, retrying (1/34) after sleep",
]


def errors(text, then=""):
    result = hanglab.explain(text=f"node-a:4101:4141 [0] net.cc:81 NCCL WARN {text}\n{then}")
    return [finding.cause for finding in result.findings if finding.severity == "error"]


@pytest.mark.parametrize(("cause", "text"), [(cause, text) for cause in WORDINGS for text in WORDINGS[cause]])
def test_a_wording_gives_its_cause(cause, text):
    assert errors(text) == [cause]


@pytest.mark.parametrize("text", HARMLESS)
def test_a_routine_event_is_no_error(text):
    assert errors(text) == []


@pytest.mark.parametrize("text", OVERCOME)
def test_trouble_that_training_outlived_is_no_error(text):
    assert errors(text, "step 1 loss 2.31\nstep 2 loss 2.20\n") == []
