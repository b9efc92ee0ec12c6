"""Says which GPU the driver has, and each task of a plain and of a barrier stage.

    allot spark-submit --num-executors 2 \
        --conf spark.driver.resource.gpu.amount=1 \
        --conf spark.executor.resource.gpu.amount=1 \
        --conf spark.task.resource.gpu.amount=0.5 \
        examples/spark_gpus.py

It uses no GPU, so declared ones will do: allot up --declare gpu=3 --declare cpus=5
"""

import os

from pyspark import BarrierTaskContext, SparkContext, TaskContext


def describe(resources):
    """An address is CUDA's number for the card, as in torch.device(f"cuda:{address}")."""
    return f"on {os.environ['ALLOT_NODE']} has GPU {','.join(resources['gpu'].addresses)}"


def plain(_):
    task = TaskContext.get()
    yield f"plain task {task.partitionId()} {describe(task.resources())}"


def together(_):
    task = BarrierTaskContext.get()
    task.barrier()
    yield f"barrier task {task.partitionId()} {describe(task.resources())}"


with SparkContext() as spark:
    if "gpu" in spark.resources:
        print(f"driver {describe(spark.resources)}")
    slots = int(spark.getConf().get("spark.cores.max"))  # allot sets it to all the executors' cores
    tasks = spark.range(slots, numSlices=slots)
    print(*tasks.mapPartitions(plain).collect(), sep="\n")
    print(*tasks.barrier().mapPartitions(together).collect(), sep="\n")
