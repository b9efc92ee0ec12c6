"""Sums a number from each process."""

import torch
from accelerate import Accelerator
from report import report

accelerator = Accelerator(cpu=True)
total = accelerator.gather(torch.tensor([accelerator.process_index + 1])).sum().item()
report(accelerator.process_index, accelerator.num_processes, total, [accelerator.local_process_index])
accelerator.end_training()
