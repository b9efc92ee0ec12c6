"""Scales a dask cluster up, computes on every worker, and scales it down."""

import os
import subprocess
import time

from dask.distributed import Client
from dask_jobqueue import SLURMCluster


def await_jobs(count):
    while len(subprocess.check_output(["squeue", "--noheader"]).splitlines()) != count:
        time.sleep(0.1)
    print("jobs:", count)


if __name__ == "__main__":
    cluster = SLURMCluster(
        cores=1,
        memory="1GB",
        queue="elsewhere",
        nanny=False,
        log_directory="logs",
        job_extra_directives=["--gpus=0.5"],
        scheduler_options={"host": "127.0.0.1", "dashboard_address": None},
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        await_jobs(2)
        print("ids:", sorted(client.run(lambda: os.environ["SLURM_JOB_ID"]).values()))
        print("sum:", sum(client.gather(client.map(lambda n: n * n, range(20)))))
        cluster.scale(jobs=1)
        await_jobs(1)
        print("sum:", client.submit(sum, range(20)).result())
    await_jobs(0)
