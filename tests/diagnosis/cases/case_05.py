import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel as DDP

dist.init_process_group("gloo")
rank = dist.get_rank()
model = DDP(nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Linear(6, 1)))
opt = torch.optim.SGD(model.parameters(), lr=0.01)
batches = [torch.randn(4, 6) for _ in range(3 + 4 * rank)]

for _epoch in range(2):
    with Join([model]):
        for x in batches:
            opt.zero_grad()
            model(x).pow(2).mean().backward()
            opt.step()

checksum = sum(p.sum() for p in model.parameters()).detach().reshape(1)
sums = [torch.zeros(1) for _ in range(dist.get_world_size())]
dist.all_gather(sums, checksum)
assert torch.allclose(sums[0], sums[1])
print(rank, len(batches), "batches per epoch")
dist.barrier()
dist.destroy_process_group()
