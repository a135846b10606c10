"""A plain KFP pipeline that does next to nothing. A test can fail its first step, and hold its last measured one."""

from kfp import dsl
from kfp.dsl import Dataset, Input, Metrics, Model, Output


@dsl.component(base_image="python:3.12-slim")
def prepare(rows: Output[Dataset]):
    import os

    if os.path.exists("/mnt/kubeflow-adapter/down"):
        with open("/mnt/kubeflow-adapter/tries", "a") as tries:
            tries.write("prepare\n")
        raise ConnectionError("the data is away")
    print("reading the rows")
    with open(rows.path, "w") as file:
        file.write("10")


@dsl.component(base_image="python:3.12-slim")
def train(rows: Input[Dataset], rate: float, seed: int, seconds: int, model: Output[Model], metrics: Output[Metrics]):
    import os
    import time

    OFFSET = 0.5
    print(f"training at {rate}", flush=True)
    if rate < 0:
        raise ValueError("the rate is negative")
    time.sleep(seconds if not os.path.exists("/mnt/kubeflow-adapter/go") else 0)
    with open(rows.path) as data, open(model.path, "w") as file, open("notes.txt", "w") as notes:
        metrics.log_metric("score", int(data.read()) * rate + OFFSET + seed % 7 / 100)
        file.write(str(rate))
        notes.write(f"rate {rate}")


@dsl.component(base_image="python:3.12-slim")
def deploy(model: Input[Model], serving: str):
    import os
    import shutil

    os.makedirs(serving, exist_ok=True)
    shutil.copyfile(model.path, f"{serving}/model")
    shutil.copyfile("notes.txt", f"{serving}/notes.txt")


@dsl.pipeline
def paced(rate: float = 1.0, seed: int = 0, seconds: int = 0, serving: str = "serving"):
    deploy(model=train(rows=prepare().output, rate=rate, seed=seed, seconds=seconds).outputs["model"], serving=serving)
