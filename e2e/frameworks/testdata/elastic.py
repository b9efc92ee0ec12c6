"""Trains until the file `last-step` says where to stop, however many ranks there are.

Each step takes the gradient over all the data, so the result does not depend on the number of ranks.
Only the gang's first member has the checkpoint, as on nodes that share no disk.
"""

import os
import pathlib
import time

import torch
import torch.distributed as dist

SAMPLES = 240
member = os.environ.get("ALLOT_TASK", "unbroken")
checkpoint, last_step = pathlib.Path(f"checkpoint-{member}"), pathlib.Path("last-step")
pathlib.Path(f"pids-{member}").write_text(f"{os.getpid()} {os.getppid()}")

dist.init_process_group("gloo")
rank, size = dist.get_rank(), dist.get_world_size()
x = torch.linspace(-1, 1, SAMPLES, dtype=torch.float64)[rank::size]
features, target = torch.vander(x, 4), torch.sin(torch.pi * x)

state = [torch.load(checkpoint) if rank == 0 and checkpoint.exists() else (0, torch.zeros(4, dtype=torch.float64))]
dist.broadcast_object_list(state)
step, weights = state[0]
first = step

while True:
    limit = torch.tensor(int(last_step.read_text() or 0) if rank == 0 and last_step.exists() else 0)
    dist.broadcast(limit, 0)
    if 0 < limit <= step:
        break
    if limit == 0:
        time.sleep(0.1)
    gradient = features.T @ (features @ weights - target) / SAMPLES
    dist.all_reduce(gradient)
    step, weights = step + 1, weights - 0.01 * gradient
    if rank == 0 and step % 5 == 0:
        torch.save((step, weights), "checkpoint.new")
        os.replace("checkpoint.new", checkpoint)
        if step == first + 5:
            with open("stretches", "a") as stretches:
                print(size, first, file=stretches)

if rank == 0:
    pathlib.Path(f"weights-{member}").write_text(f"{step} " + " ".join(f"{w:.9f}" for w in weights.tolist()))
dist.destroy_process_group()
