"""Draws nested bars on stderr, prints on stdout, and then fails."""
import os
import time

from tqdm import tqdm

for epoch in tqdm(range(3), desc="epochs", mininterval=0):
    for step in tqdm(range(50), desc="steps", mininterval=0, miniters=1, leave=False):
        print(f"epoch {epoch} step {step}", flush=True)
        if (epoch, step) == (1, 40):
            while not os.path.exists("released"):
                time.sleep(0.05)
            raise RuntimeError("the loss is not a number")
    tqdm.write(f"epoch {epoch} is done")
