"""A step that fails at first and needs a Secret, and an exit handler."""

import os
from pathlib import Path

from tfx import v1 as tfx
from tfx.dsl.component.experimental.annotations import Parameter
from tfx.orchestration.kubeflow.decorators import FinalStatusStr

from kubeflow_adapter import report_metrics


@tfx.dsl.components.component
def Flaky(failures: Parameter[int]):
    with open(Path(os.environ["TOY_FOLDER"], f"tries-{failures}"), "a") as tries:
        tries.write(".")
        if tries.tell() <= failures:
            raise ValueError("not yet")
    report_metrics({"token_length": len(os.environ["TOKEN"])})


@tfx.dsl.components.component
def Notify(status: Parameter[str]):
    Path(os.environ["TOY_FOLDER"], "status").write_text(status)


def create():
    failures = tfx.dsl.experimental.RuntimeParameter("failures", default=1, ptype=int)
    steps = [Flaky(failures=failures), Notify(status=FinalStatusStr())]
    return tfx.dsl.Pipeline("flaky", "", components=steps, enable_cache=True)
