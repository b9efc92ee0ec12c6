"""A training that saves a checkpoint when it is told to stop, and resumes from it.

    allot run --gpu 1 --time 1m --signal USR1@45s --on-timeout requeue -- python examples/resume.py model.pt

It uses its GPU if that is a real one, and otherwise the CPU.
"""

import argparse
import os
import signal
import sys
import time

import torch

STEPS = 150


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("checkpoint")
    path = parser.parse_args().checkpoint

    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.linspace(-1, 1, 256, device=device)
    features, target = torch.vander(x, 4), torch.sin(torch.pi * x).unsqueeze(1)
    model = torch.nn.Linear(4, 1, bias=False, device=device)
    torch.nn.init.zeros_(model.weight)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def loss() -> torch.Tensor:
        return torch.nn.functional.mse_loss(model(features), target)

    def train_one_step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()
        time.sleep(0.1)  # as if the model were large

    def save(step: int) -> None:
        state = {"step": step, "model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save(state, path + ".new")
        os.replace(path + ".new", path)  # a kill during the save leaves the former checkpoint whole

    step = 0
    if os.path.exists(path):
        state = torch.load(path, map_location=device)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        step = state["step"]

    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda number, _: signals.append(number))

    print(f"starting at step {step}")
    while step < STEPS:
        train_one_step()
        step += 1
        if signals or step % 50 == 0:
            save(step)
        if signals:
            print(f"saved step {step} on {signal.Signals(signals[0]).name}")
            sys.exit(1)  # so that `train && upload` does not take this for the end
    print(f"finished with loss={loss().item():.3f}")


if __name__ == "__main__":
    main()
