"""Train, and upload each step's mean loss to a dashboard without holding the training up.

Repair `train`. Try it with `torchrun --nproc-per-node 2 exercise.py`; grade it with `hanglab check 27`.
"""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist

Step = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]


def train(
    weight: torch.Tensor, step: Step, upload: Callable[[float], None], log_in: Callable[[], None]
) -> None:
    """Take two steps of gradient descent on `weight`, in place, and upload the ranks' mean loss for each.

    `step` gives this rank's loss and gradient. `log_in` has to come before each `upload`. Both are slow, so
    they must stay off the main thread. The repair has to be safe on NCCL too.
    """

    def report(loss: torch.Tensor) -> None:
        log_in()
        dist.all_reduce(loss, dist.ReduceOp.AVG)
        upload(loss.item())

    with ThreadPoolExecutor(1) as background:
        for _ in range(2):
            loss, gradient = step(weight)
            dist.all_reduce(gradient, dist.ReduceOp.AVG)
            weight -= 0.1 * gradient
            background.submit(report, loss)


if __name__ == "__main__":
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    rank = dist.get_rank()

    def step(weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        time.sleep(0.3 * (rank == 0))
        return (weight - 10).square(), 2 * (weight - 10)

    weight = torch.zeros(1, device=device)
    train(weight, step, lambda loss: print(f"rank {rank} uploads {loss}"), lambda: time.sleep(0.3 * rank))
    print(f"rank {rank} weight: {weight.tolist()}")
    dist.destroy_process_group()
