"""Sums a number from each process, which has all of its member's GPUs."""

import jax
from jax.experimental import multihost_utils
from report import report

jax.distributed.initialize()
total = multihost_utils.process_allgather(jax.process_index() + 1).sum()
devices = [int(number) for number in jax.config.read("jax_cuda_visible_devices").split(",")]
report(jax.process_index(), jax.process_count(), total, devices)
