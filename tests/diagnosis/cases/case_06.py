import threading
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
side = dist.new_group(backend="gloo")
totals = []


def publish_metrics():
    if rank == 1:
        time.sleep(5)
    for i in range(3):
        t = torch.tensor([float(i)])
        dist.all_reduce(t, group=side)
        totals.append(t.item())


reporter = threading.Thread(target=publish_metrics)
reporter.start()

if rank == 0:
    reporter.join()
for _step in range(5):
    g = torch.ones(128)
    dist.all_reduce(g)
    assert g[0] == 2

reporter.join()
assert totals == [0, 2, 4]
print(rank, totals)
dist.destroy_process_group()
