"""A training with two loader workers that saves on SIGTERM or SIGUSR1, and resumes.

It runs for as many steps as the file `steps` says, and without end until that exists.
"""

import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist

BATCHES_PER_STEP = 8  # more than the loaders fetch ahead


class Samples(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return torch.randn(4, generator=torch.Generator().manual_seed(index))


def note(event):
    if rank == 0:
        print(event, flush=True)  # which fails if a pipeline's reader has gone
        with open("events", "a") as events:
            print(event, file=events)


def steps_wanted():
    return int(Path("steps").read_text()) if Path("steps").exists() else None


def anyone(flag):
    count = torch.tensor(int(flag))
    if launched:
        dist.all_reduce(count)
    return bool(count)


launched = "TORCHELASTIC_RUN_ID" in os.environ
if launched:
    dist.init_process_group("gloo")
rank = dist.get_rank() if launched else 0

state = {"step": 0, "weights": torch.zeros(4), "momentum": torch.zeros(4)}
if Path("checkpoint").exists():
    state = torch.load("checkpoint")
first_step = state["step"]
indices = range(2 * BATCHES_PER_STEP * first_step, 2**40)
batches = iter(torch.utils.data.DataLoader(Samples(), batch_size=2, sampler=indices, num_workers=2))

signals = []
for number in signal.SIGTERM, signal.SIGUSR1:
    signal.signal(number, lambda number, _: signals.append(signal.Signals(number).name))

while state["step"] != steps_wanted():
    stopping = anyone(bool(signals))  # so a whole step follows the signal, and needs the loaders
    weights = state["weights"].clone().requires_grad_()
    for _ in range(BATCHES_PER_STEP):
        batch = next(batches)
        (torch.tanh(batch @ weights) - batch.sum(1)).square().mean().backward()
    state["momentum"] = 0.9 * state["momentum"] + weights.grad
    state["weights"] = state["weights"] - 0.001 * state["momentum"]
    state["step"] += 1
    if stopping:
        time.sleep(0.5)  # as a large model takes to write
        if rank == 0:
            torch.save(state, "checkpoint")
            Path("saved-step").write_text(str(state["step"]))
        note("saved on " + " ".join(signals))
        break
    if state["step"] == first_step + 1:
        note("resumed" if first_step else "began")
    if steps_wanted() is None:
        time.sleep(0.2)
else:
    Path("weights").write_text(str(state["weights"].tolist()))

if launched:
    dist.destroy_process_group()
