"""Sums a number from each process."""

import lightning
from report import report

fabric = lightning.Fabric(accelerator="cpu")
fabric.launch()
total = fabric.all_gather(fabric.global_rank + 1).sum().item()
report(fabric.global_rank, fabric.world_size, total, [fabric.local_rank])
