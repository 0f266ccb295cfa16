"""Train with DDP on twelve examples, shuffled by the loader itself."""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank = dist.get_rank()

torch.manual_seed(0)  # so that a rerun gives the same result
model = DistributedDataParallel(torch.nn.Linear(1, 1, device=device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = DataLoader(TensorDataset(torch.arange(12)), batch_size=2, shuffle=True)

seen = []
for (ids,) in loader:
    seen += ids.tolist()
    optimizer.zero_grad()
    model(ids[:, None].to(device) / 12).square().mean().backward()
    optimizer.step()

print(f"rank {rank} trained on: {seen}")
dist.destroy_process_group()
