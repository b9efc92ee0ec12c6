"""Trains until Lightning has requeued the job, and then for two more steps."""

import os
import pathlib
import time

import lightning
import torch
from report import report

RESTARTED = "SLURM_RESTART_COUNT" in os.environ


class Model(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def on_train_start(self) -> None:
        self.first_step = self.global_step

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        if RESTARTED and self.global_step >= self.first_step + 2:
            self.trainer.should_stop = True
        return self.layer(batch).sum()

    def on_train_batch_start(self, batch: torch.Tensor, index: int) -> None:
        # Lightning saves from within its signal handler, so no rank may be inside a collective just then.
        while self.global_step == 4 and not RESTARTED and not self.trainer.received_sigterm:
            pathlib.Path(f"idle-{self.global_rank}").touch()
            time.sleep(0.05)

    def on_train_end(self) -> None:
        print(f"resumed at step {self.first_step}\n", end="")
        total = self.all_gather(self.global_rank + 1).sum().item()
        report(self.global_rank, self.trainer.world_size, total, [self.local_rank])


trainer = lightning.Trainer(
    accelerator="cpu", strategy="ddp", devices=1, num_nodes=2, max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(100, 1)))
torch.distributed.destroy_process_group()
