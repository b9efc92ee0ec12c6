"""Trains for a step. The arguments, if any, are the Trainer's devices and num_nodes."""

import sys

import lightning
import torch
from report import report


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return self.layer(batch).sum()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_end(self) -> None:
        total = self.all_gather(self.global_rank + 1).sum().item()
        report(self.global_rank, self.trainer.world_size, total, [self.local_rank])


sizes = dict(zip(["devices", "num_nodes"], map(int, sys.argv[1:])))
trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", max_steps=1, barebones=True, **sizes)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(8, 1)))
torch.distributed.destroy_process_group()  # Lightning does this by itself only for NCCL
