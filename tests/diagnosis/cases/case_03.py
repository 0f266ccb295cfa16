import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


class MultiTask(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Linear(8, 8)
        self.cls_head = nn.Linear(8, 2)
        self.box_head = nn.Linear(8, 4)

    def forward(self, x, boxes=None):
        h = self.trunk(x).relu()
        loss = self.cls_head(h).logsumexp(1).mean()
        if boxes is not None:
            loss = loss + (self.box_head(h) - boxes).abs().mean()
        return loss


dist.init_process_group("gloo")
rank = dist.get_rank()
model = DDP(MultiTask())
opt = torch.optim.SGD(model.parameters(), lr=0.01)

samples = [{"x": torch.randn(4, 8), "boxes": torch.rand(4, 4)} for _ in range(10)]
samples[5] = {"x": torch.randn(4, 8)}

for sample in samples[rank :: dist.get_world_size()]:
    opt.zero_grad()
    loss = model(**sample)
    loss.backward()
    opt.step()

dist.barrier()
dist.destroy_process_group()
