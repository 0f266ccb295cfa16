"""Run one step of a pipeline whose stages have different amounts of memory to spare.

Repair `count_micro_batches`. Try it with `torchrun --nproc-per-node 3 exercise.py`; grade it with
`hanglab check 23`.
"""

import math
import os

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe


def count_micro_batches(rows: int, most_rows: int, device: torch.device) -> int:
    """Return the number of micro-batches for this stage's schedule: as few as will work.

    The batch has `rows` rows. This stage has room for `most_rows` at a time. Others may have more, or less.
    """
    room = torch.tensor(most_rows, device=device)
    dist.all_reduce(room, dist.ReduceOp.MIN)
    return next(count for count in range(math.ceil(rows / int(room)), rows + 1) if rows % count == 0)


if __name__ == "__main__":
    cuda = torch.cuda.is_available()
    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
    if cuda:
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if cuda else "gloo")
    rank, batch = dist.get_rank(), torch.ones(12, 4, device=device)
    count = count_micro_batches(len(batch), [6, 5, 12][rank], device)
    stage = PipelineStage(torch.nn.Linear(4, 4, device=device), rank, 3, device)
    schedule = ScheduleGPipe(stage, count, loss_fn=lambda output, _: output.square().mean())
    schedule.step(*([batch] if rank == 0 else []), target=batch if rank == 2 else None)
    print(f"stage {rank} finished {count} micro-batches")
    dist.destroy_process_group()
