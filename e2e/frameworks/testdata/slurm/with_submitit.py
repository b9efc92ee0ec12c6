"""Drives submitit through the case that the argument names, and prints the outcome."""

import os
import pathlib
import signal
import subprocess
import sys
import time

import submitit

executor = submitit.AutoExecutor(folder="logs/%j")
executor.update_parameters(timeout_min=9, slurm_signal_delay_s=240)


def allot(*args: str) -> None:
    subprocess.run(["allot", *args], check=True, stdout=subprocess.DEVNULL)


def await_file(name: str) -> None:
    while not pathlib.Path(name).exists():
        time.sleep(0.05)


def await_state(job: submitit.Job, state: str) -> None:
    while not job.get_info(mode="force").get("State", "").startswith(state):
        time.sleep(0.1)


def idle() -> None:
    pathlib.Path("started").touch()
    while True:
        time.sleep(0.05)


def idle_until_terminated() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, and the test would wait out the grace
    idle()


def fail() -> None:
    raise ValueError("as planned")


def rank() -> tuple[int, int, int]:
    torch = submitit.helpers.TorchDistributedEnvironment().export()  # it raises if RANK or the like is set
    return torch.rank, torch.world_size, submitit.JobEnvironment().node


class Resumable:
    def __call__(self, saved: str = "") -> str:
        if not saved:
            idle()
        return f"{saved}, restart {os.environ['SLURM_RESTART_COUNT']}"

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        allot("update", os.environ["SLURM_JOB_ID"], "--time", "9m")
        return submitit.helpers.DelayedSubmission(self, f"saved by job {os.environ['SLURM_JOB_ID']}")


case = sys.argv[1]
if case == "map":
    executor.update_parameters(slurm_array_parallelism=2)
    print([job.result() for job in executor.map_array(pow, [2, 3, 4], [2, 2, 2])])
elif case == "nodes":
    executor.update_parameters(nodes=2, tasks_per_node=1, gpus_per_node=1)
    print(executor.submit(rank).results())
elif case == "failure":
    job = executor.submit(fail)
    await_state(job, "FAILED")
    print("as planned" in str(job.exception()))
elif case == "cancel":
    job = executor.submit(idle_until_terminated)
    await_file("started")
    job.cancel()
    await_state(job, "CANCELLED")
    print(job.done(force_check=True))
else:
    job = executor.submit(Resumable())
    await_file("started")
    if case == "limit":
        allot("update", job.job_id, "--time", "241s")  # the warning is then due
    else:
        allot("node", "drain", "--evict", job.get_info(mode="force")["NodeList"])
    print(job.result())
