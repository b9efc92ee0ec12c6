"""Keeps the model with the least loss."""

import json
import os
import shutil
from pathlib import Path

inputs = Path(os.environ["ALLOT_INPUTS"])
best = min(json.loads((inputs / "results.json").read_text()), key=lambda row: row["values"]["loss"])
shutil.copy(inputs / best["stage"] / str(best["task"]) / "model.pt", "best.pt")
print(best["params"]["lr"], best["values"]["sha256"])
