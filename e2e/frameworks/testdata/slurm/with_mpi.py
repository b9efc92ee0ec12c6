"""Sums a number from each rank, and says on which node it ran."""

import os

from mpi4py import MPI

world = MPI.COMM_WORLD
print(f"{os.environ['ALLOT_NODE']} {world.size} {world.allreduce(world.rank + 1)}\n", end="")
