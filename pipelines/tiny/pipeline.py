"""Fit a line by gradient descent: a whole pipeline that runs in a moment."""

import csv
import json
from pathlib import Path

from tfx import v1 as tfx
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, Parameter
from tfx.types.standard_artifacts import Examples, Model

from kubeflow_adapter import report_metrics

HERE = Path(__file__).parent


@tfx.dsl.components.component
def Clip(points: InputArtifact[Examples], clipped: OutputArtifact[Examples], limit: Parameter[int]) -> None:
    with open(Path(points.uri, "points.csv")) as file:
        rows = [(float(row["x"]), float(row["y"])) for row in csv.DictReader(file)]
    Path(clipped.uri, "points.json").write_text(json.dumps([(x, max(-limit, min(y, limit))) for x, y in rows]))


@tfx.dsl.components.component
def Fit(points: InputArtifact[Examples], model: OutputArtifact[Model], learning_rate: Parameter[float]) -> None:
    rows, slope = json.loads(Path(points.uri, "points.json").read_text()), 0.0
    for _ in range(10):
        slope -= learning_rate * sum(2 * x * (slope * x - y) for x, y in rows) / len(rows)
        report_metrics({"loss": sum((slope * x - y) ** 2 for x, y in rows) / len(rows)})
    Path(model.uri, "Format-Serving").mkdir()
    Path(model.uri, "Format-Serving", "line.json").write_text(json.dumps({"slope": slope}))


def create_pipeline(
    data: str = str(HERE / "data"), serving: str = str(HERE / "serving"), root: str = ""
) -> tfx.dsl.Pipeline:
    points = tfx.dsl.Importer(source_uri=data, artifact_type=Examples).with_id("Points")
    limit = tfx.dsl.experimental.RuntimeParameter("limit", default=5, ptype=int)
    clip = Clip(points=points.outputs["result"], limit=limit)
    learning_rate = tfx.dsl.experimental.RuntimeParameter("learning_rate", default=0.1, ptype=float)
    fit = Fit(points=clip.outputs["clipped"], learning_rate=learning_rate)
    pusher = tfx.components.Pusher(
        model=fit.outputs["model"],
        push_destination=tfx.proto.PushDestination(filesystem={"base_directory": serving}),
    )
    return tfx.dsl.Pipeline("tiny", root, components=[points, clip, fit, pusher], enable_cache=True)
