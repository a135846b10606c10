"""Steps that do next to nothing, so that all of their time is overhead."""

from pathlib import Path

from tfx import v1 as tfx
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.types.standard_artifacts import Examples, Model

from kubeflow_adapter import report_metrics


@tfx.dsl.components.component
def Load(rows: OutputArtifact[Examples]) -> None:
    Path(rows.uri, "rows").write_text("3")


@tfx.dsl.components.component
def Prepare(rows: InputArtifact[Examples], prepared: OutputArtifact[Examples]) -> None:
    Path(prepared.uri, "rows").write_text(Path(rows.uri, "rows").read_text())


@tfx.dsl.components.component
def Train(rows: InputArtifact[Examples], model: OutputArtifact[Model], rate: Parameter[float]) -> None:
    score = float(Path(rows.uri, "rows").read_text()) * rate
    Path(model.uri, "score").write_text(repr(score))
    report_metrics({"score": score})


def create(rate: float = 0.5, steps: int = 3, resolver: bool = False) -> tfx.dsl.Pipeline:
    load = Load()
    prepare = Prepare(rows=load.outputs["rows"])
    nodes = [load, prepare, Train(rows=prepare.outputs["prepared"], rate=rate)][:steps]
    if resolver:
        latest = tfx.dsl.Resolver(tfx.dsl.experimental.LatestArtifactStrategy, model=tfx.dsl.Channel(type=Model))
        nodes.append(latest.with_id("Latest"))
    return tfx.dsl.Pipeline("idle", "", components=nodes, enable_cache=True)
