import torch
import torch.distributed as dist
import torch.nn as nn
from torch.nn.parallel import DistributedDataParallel as DDP


def build():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 2))


@torch.no_grad()
def evaluate(model):
    model.eval()
    x, y = torch.randn(16, 1, 8, 8), torch.randint(2, (16,))
    pred = model(x).argmax(1)
    model.train()
    return (pred == y).float().mean().item()


def main():
    dist.init_process_group("gloo")
    model = DDP(build())
    opt = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(2):
        for _ in range(3):
            x, y = torch.randn(8, 1, 8, 8), torch.randint(2, (8,))
            opt.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            opt.step()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: acc {evaluate(model):.2f}")
        dist.barrier()
    dist.destroy_process_group()


main()
