"""Sums a number from each rank with PyTorch. allot supplies the rendezvous.

    allot run --gang --tasks 2 --gpu 1 -- python examples/allreduce.py
    allot run --gang --tasks 2 --gpu 2 -- torchrun examples/allreduce.py

It uses NCCL on real GPUs, and gloo on the CPU where there are none.
"""

import os

import torch
import torch.distributed as dist


def main() -> None:
    if torch.cuda.is_available():
        backend, device = "nccl", torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    else:
        backend, device = "gloo", torch.device("cpu")

    dist.init_process_group(backend)
    rank, size = dist.get_rank(), dist.get_world_size()
    total = torch.tensor([rank + 1], device=device)
    dist.all_reduce(total)
    # One write, so that ranks that share a stdout under torchrun do not mix their lines.
    print(f"rank {rank} of {size} on {os.environ['ALLOT_NODE']}: the sum is {total.item()}\n", end="")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
