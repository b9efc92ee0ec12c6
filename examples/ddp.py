"""Trains one model in several processes with DistributedDataParallel. allot supplies the ranks.

    allot run --gang --tasks 2 --gpu 1 -- python examples/ddp.py
    allot run --gang --tasks 2 --gpu 2 -- torchrun examples/ddp.py

It uses NCCL on real GPUs, and gloo on the CPU where there are none.
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--checkpoint", help="a file that every rank can read")
    parser.add_argument("--crash-at", type=int, help="the step at which rank 1 fails, in its first attempt")
    args = parser.parse_args()

    if torch.cuda.is_available():
        backend, device = "nccl", torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    else:
        backend, device = "gloo", torch.device("cpu")
    dist.init_process_group(backend)
    rank, size = dist.get_rank(), dist.get_world_size()

    x = torch.linspace(-1, 1, 256, device=device)[rank::size]  # this rank's part of the data
    features, target = torch.vander(x, 4), torch.sin(torch.pi * x).unsqueeze(1)
    model = torch.nn.Linear(4, 1, bias=False, device=device)
    torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    first = 0
    if args.checkpoint and os.path.exists(args.checkpoint):
        state = torch.load(args.checkpoint, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first = state["step"]
    if rank == 0:
        print(f"{size} ranks start at step {first}")

    parallel = DistributedDataParallel(model)
    for step in range(first + 1, 201):
        if step == args.crash_at and rank == 1 and os.environ["ALLOT_ATTEMPT"] == "1":
            sys.exit("rank 1 crashes")
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(parallel(features), target)
        loss.backward()
        optimizer.step()
        if args.checkpoint and rank == 0 and step % 50 == 0:
            state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state, args.checkpoint + ".new")
            os.replace(args.checkpoint + ".new", args.checkpoint)

    total = loss.detach()
    dist.all_reduce(total)
    if rank == 0:
        print(f"finished with loss={total.item() / size:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
