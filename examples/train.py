"""Fits a polynomial to a sine wave with PyTorch, and prints the loss that is left.

    allot run --gpu 0.25 --matrix lr=0.001,0.01,0.1 -- python examples/train.py --lr {lr}

It uses its GPU if that is a real one, and otherwise the CPU. Under allot it
also reports the loss of each step, for `allot results`.
"""

import argparse
import json
import os

import torch


def report(**values: float) -> None:
    if path := os.environ.get("ALLOT_REPORT"):
        with open(path, "a") as file:
            print(json.dumps(values), file=file)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--degree", type=int, default=3)
    args = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    x = torch.linspace(-1, 1, 256, device=device)
    features, target = torch.vander(x, args.degree + 1), torch.sin(torch.pi * x)
    weights = torch.zeros(args.degree + 1, device=device, requires_grad=True)
    optimizer = torch.optim.SGD([weights], lr=args.lr, momentum=0.9)
    for step in range(1, 201):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(features @ weights, target)
        loss.backward()
        optimizer.step()
        report(loss=loss.item(), step=step)
    print(f"loss={loss.item():.3f} lr={args.lr} degree={args.degree}")


if __name__ == "__main__":
    main()
