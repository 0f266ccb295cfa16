import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
grad_pg = dist.new_group([0, 1])
stats_pg = dist.new_group([0, 1])

grads = torch.randn(256)
tokens = torch.tensor([512.0])


def sync_grads():
    dist.all_reduce(grads, group=grad_pg)


def sync_stats():
    dist.all_reduce(tokens, group=stats_pg)


def log_throughput():
    print("tokens this step:", tokens.item())


hooks = [(50, sync_grads), (10 if rank == 0 else 90, sync_stats)]
if rank == 0:
    hooks.append((20, log_throughput))

for _step in range(3):
    tokens.fill_(512)
    for _, hook in sorted(hooks, key=lambda h: h[0]):
        hook()

dist.destroy_process_group()
