"""What each training process prints, once it has met the others."""

import os


def report(rank: int, size: int, total: float, devices: list[int]) -> None:
    """devices are the numbers by which the framework would name its cards to CUDA."""
    visible = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
    for device in devices:
        card = visible[device]
        whose = "own" if card in os.environ["ALLOT_GPU"].split(",") else "another's"
        print(f"result {rank} {size} {total:g} {card} {whose}\n", end="")
