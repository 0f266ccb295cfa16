import torch
import torch.distributed as dist


def share(value, src=0):
    t = torch.tensor(value)
    dist.broadcast(t, src)
    return t.tolist()


def main():
    dist.init_process_group("gloo")
    if dist.get_rank() == 0:  # noqa: SIM108 (index.json counts lines)
        state = torch.tensor([1200, 3], dtype=torch.int32)
    else:
        state = torch.zeros(2)
    dist.broadcast(state, src=0)
    step, epoch = (int(v) for v in state)
    (lr,) = share([0.01 if dist.get_rank() == 0 else 0.0])
    print(f"rank {dist.get_rank()} resuming at step {step}, epoch {epoch}, lr {lr:.3f}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
