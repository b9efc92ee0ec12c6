"""Fits a line. Its first attempt waits halfway for an eviction, and only then saves."""

import hashlib
import json
import os
import signal
import sys
import time

import torch

STEPS = 100
stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))

torch.manual_seed(0)
x = torch.randn(64, 4)
y = x.sum(dim=1, keepdim=True)
model = torch.nn.Linear(4, 1)
rate, step = float(sys.argv[1]), 0
if os.path.exists("checkpoint.pt"):
    state = torch.load("checkpoint.pt")
    model.load_state_dict(state["model"])
    step = state["step"]
print(f"step {step} on {os.environ['ALLOT_NODE']}")

while step < STEPS:
    model.zero_grad()
    loss = torch.nn.functional.mse_loss(model(x), y)
    loss.backward()
    with torch.no_grad():
        for weights in model.parameters():
            weights -= rate * weights.grad
    step += 1
    if step == STEPS // 2 and os.environ["ALLOT_ATTEMPT"] == "1":
        print("halfway")
        while not stopping:
            time.sleep(0.05)
        torch.save({"model": model.state_dict(), "step": step}, "checkpoint.pt")
        sys.exit(1)

torch.save(model.state_dict(), "model.pt")
with open("model.pt", "rb") as saved, open(os.environ["ALLOT_REPORT"], "a") as report:
    print(json.dumps({"loss": loss.item(), "sha256": hashlib.sha256(saved.read()).hexdigest()}), file=report)
