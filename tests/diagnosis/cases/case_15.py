import torch
from torch.distributed import (
    all_reduce,
    destroy_process_group,
    get_rank,
    get_world_size,
    init_process_group,
)

TOLERANCE = 0.05

init_process_group("gloo")
rank, world = get_rank(), get_world_size()

w = torch.zeros(4, requires_grad=True)
target = torch.full((4,), [1.3, 1.3, 0.9][rank % 3])

for it in range(40):  # noqa: B007 (printed after the loop)
    loss = (w - target).pow(2).mean()
    if loss.item() < 0.2 * TOLERANCE:
        break
    (grad,) = torch.autograd.grad(loss, w)
    all_reduce(grad)
    with torch.no_grad():
        w -= 0.3 * grad / world

print(f"rank {rank}: {it} iterations, w={w[0].item():.3f}")
destroy_process_group()
