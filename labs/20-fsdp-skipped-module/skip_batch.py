"""Train a captioner with FSDP2. One batch has no image."""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

cuda = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if cuda else "cpu")
if cuda:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if cuda else "gloo")
rank, world_size = dist.get_rank(), dist.get_world_size()
PIXELS = int(sys.argv[1]) if sys.argv[1:] else 12


class Captioner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vision = nn.Linear(PIXELS, 4, bias=False)
        self.text = nn.Linear(4, 4, bias=False)
        nn.init.constant_(self.vision.weight, 1.0)  # so that you can tell whose weights are whose
        nn.init.constant_(self.text.weight, 2.0)

    def forward(self, words: torch.Tensor, image: torch.Tensor | None) -> torch.Tensor:
        if image is not None:
            words = words + self.vision(image)
        features: torch.Tensor = self.text(words)
        return features


model, mesh = Captioner().to(device), init_device_mesh(device.type, (world_size,))
for module in (model.vision, model.text, model):
    fully_shard(module, mesh=mesh)
model.text.register_forward_pre_hook(lambda text, _: print(f"text: {text.weight[:, 0].tolist()}"))

for step in range(2):
    image = None if (step, rank) == (1, 1) else torch.ones(1, PIXELS, device=device)
    if image is None:
        continue
    loss = model(torch.ones(1, 4, device=device), image).mean()
    loss.backward()
    print(f"rank {rank} step {step} loss {loss.item():.0f}")
dist.destroy_process_group()
