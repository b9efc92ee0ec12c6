"""Sums a number from each process. Given a count, it first waits until so many have got that far."""

import os
import pathlib
import sys
import time

import torch
import torch.distributed as dist
from report import report

dist.init_process_group("gloo")
if len(sys.argv) > 1:
    pathlib.Path(f"met-{os.getpid()}").touch()
    while len(list(pathlib.Path().glob("met-*"))) < int(sys.argv[1]):
        time.sleep(0.05)
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
report(dist.get_rank(), dist.get_world_size(), total.item(), [int(os.environ["LOCAL_RANK"])])
dist.destroy_process_group()
