"""Plain KFP pipelines that import nothing of ours. TASK_IMAGE is their tasks' image, and CLAIM a volume claim."""

import os
from typing import List  # noqa: UP035  KFP 2.5 does not know list[Model].

from kfp import dsl, kubernetes
from kfp.dsl import Dataset, Input, Metrics, Model, Output

IMAGE = os.environ.get("TASK_IMAGE", "python:3.11")
CLAIM, CLASS = os.environ.get("CLAIM", "shared"), os.environ.get("STORAGE_CLASS", "")
component = dsl.component(base_image=IMAGE, install_kfp_package=False)


@dsl.container_component
def load(rows: Output[Dataset]):
    script = 'mkdir -p "${0%/*}" && printf "1\\n2\\n3\\n" > "$0"'
    return dsl.ContainerSpec(image=IMAGE, command=["sh", "-c", script], args=[rows.path])


@component
def prepare(rows: Input[Dataset], scale: int, scaled: Output[Dataset]):
    with open(rows.path) as given, open(scaled.path, "w") as made:
        made.writelines(f"{int(row) * scale}\n" for row in given)
    scaled.metadata["scale"] = scale


@component
def train(scaled: Input[Dataset], rate: float, model: Output[Model], metrics: Output[Metrics]):
    import os

    with open(scaled.path) as given, open(model.path, "w") as made:
        total = sum(map(int, given))
        made.write(f"{total} {scaled.metadata['scale']:.0f} {rate} {os.environ['KFP_POD_NAME']}")
    metrics.log_metric("score", total - abs(rate - 0.5))


@component
def deploy(model: Input[Model]):
    import shutil

    shutil.copy(model.path, "/mnt/shared/served")


@dsl.pipeline
def grid(scale: int = 1, rate: float = 0.25):
    scaled = prepare(rows=load().outputs["rows"], scale=scale).outputs["scaled"]
    deployed = deploy(model=train(scaled=scaled, rate=rate).outputs["model"])
    kubernetes.mount_pvc(deployed, CLAIM, "/mnt/shared")


@component
def fit(size: int, model: Output[Model]):
    with open(model.path, "w") as made:
        made.write("x" * size)
    model.metadata["size"] = size


@component
def gather(models: List[Model], text: str) -> float:  # noqa: UP006
    from pathlib import Path

    assert [len(Path(model.path).read_text()) for model in models] == [model.metadata["size"] for model in models]
    return sum(model.metadata["size"] for model in models) + len(text) / 100


@component
def measure(total: float, text: str, metrics: Output[Metrics]):
    import os

    if text == "fail":
        raise ValueError(f"it was told to fail, and knows {os.environ['TOKEN']}")
    metrics.log_metric("score", total)
    metrics.log_metric("text_length", len(text))
    metrics.log_metric("variable_length", len(os.environ["WORDS"]))
    metrics.log_metric("token_length", len(os.environ["TOKEN"]))


@dsl.pipeline
def loop(text: str = ""):
    with dsl.ParallelFor([1, 2]) as size:
        fitted = fit(size=size)
    measure(total=gather(models=dsl.Collected(fitted.outputs["model"]), text=text).output, text=text)


@component
def write(size: int):
    from pathlib import Path

    Path("/mnt/own/file").write_text("x" * size)


@component
def read() -> float:
    from pathlib import Path

    return len(Path("/mnt/own/file").read_text())


@component
def notify(status: dsl.PipelineTaskFinalStatus):
    from pathlib import Path

    Path("/mnt/shared/status").write_text(status.state)


@dsl.pipeline
def claims(size: int = 1):
    with dsl.ExitHandler(kubernetes.mount_pvc(notify(), CLAIM, "/mnt/shared")):
        made = kubernetes.CreatePVC(
            access_modes=["ReadWriteOnce"], size="1Gi", pvc_name_suffix=f"-{CLAIM}", storage_class_name=CLASS
        )
        own = made.outputs["name"]
        written = kubernetes.mount_pvc(write(size=size), own, "/mnt/own")
        kubernetes.DeletePVC(pvc_name=own).after(kubernetes.mount_pvc(read().after(written), own, "/mnt/own"))


@component
def sleep(seconds: int) -> float:
    import time

    time.sleep(seconds)
    return seconds


@dsl.pipeline
def slow(seconds: int = 1):
    sleep(seconds=seconds)
