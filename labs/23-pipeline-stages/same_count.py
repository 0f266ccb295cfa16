"""Train three stages of a pipeline on one batch, of which two rows are too long."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
is_first, is_last = rank == 0, rank == world_size - 1
ROWS_EACH = 2
Schedule = Schedule1F1B if "--1f1b" in sys.argv else ScheduleGPipe

torch.manual_seed(0)
inputs, targets = torch.randn(2, 8, 4).to(device)
lengths = torch.tensor([90, 70, 80, 60, 50, 80, 70, 90])
if "--short-rows" not in sys.argv:
    lengths[[2, 5]] = 300

if is_first:  # only the first stage reads the inputs
    inputs = inputs[lengths <= 128]
count = 4

layer = nn.Linear(4, 4, device=device)
schedule = Schedule(PipelineStage(layer, rank, world_size, device), count, loss_fn=nn.functional.mse_loss)
print(f"stage {rank} starts")
if is_first:
    schedule.step(inputs)
elif is_last:
    schedule.step(target=targets)
else:
    schedule.step()
print(f"stage {rank} finished {count} micro-batches")
dist.destroy_process_group()
