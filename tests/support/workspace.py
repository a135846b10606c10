"""A user's folder, and the commands that they type in it."""

import collections
import shutil
import textwrap
from pathlib import Path

import yaml

from kubeflow_adapter import Lineage
from kubeflow_adapter.store.client import Store
from tests.support.zygote import eventually

TOY, PLAIN = "pipeline.py:create", "pipeline.py:plain"

PRELUDE = """\
import json
import os
from pathlib import Path

from tfx import v1 as tfx
from tfx.dsl.component.experimental.annotations import InputArtifact, OutputArtifact, OutputDict, Parameter
from tfx.types.standard_artifacts import Examples, Model, Schema

from kubeflow_adapter import declare, report_metrics

component, RuntimeParameter = tfx.dsl.components.component, tfx.dsl.experimental.RuntimeParameter


def pipeline_of(*components, **options):
    return tfx.dsl.Pipeline("p", "", components=list(components), **{"enable_cache": True, **options})


"""


def choices(name, *values):
    return {"name": name, "parameterType": "categorical", "feasibleSpace": {"list": list(map(str, values))}}


def experiment(*parameters, metric="score", algorithm="grid", name="tuning", objective=(), **spec):
    return {
        "apiVersion": "kubeflow.org/v1beta1",
        "kind": "Experiment",
        "metadata": {"name": name},
        "spec": {
            "objective": {"type": "maximize", "objectiveMetricName": metric, **dict(objective)},
            "algorithm": {"algorithmName": algorithm} if isinstance(algorithm, str) else algorithm,
            "parameters": list(parameters or [choices("buckets", 1, 2), choices("rate", 0.1, 0.2, 0.4)]),
            **spec,
        },
    }


class Workspace:
    def __init__(self, folder, zygote):
        self.folder, self._zygote = folder, zygote
        self.variables = {}
        folder.mkdir(parents=True, exist_ok=True)

    def __truediv__(self, name):
        return self.folder / name

    def with_toy(self):
        shutil.copytree(Path(__file__).with_name("toy"), self.folder, dirs_exist_ok=True)
        self.experiment()
        return self

    def write(self, name, text):
        (self / name).parent.mkdir(parents=True, exist_ok=True)
        (self / name).write_text(textwrap.dedent(text))

    def pipeline(self, text):
        """Write a pipeline.py that has the usual imports. Its `create` is then TOY."""
        self.write("pipeline.py", PRELUDE + textwrap.dedent(text))

    def experiment(self, *parameters, **options):
        self.write("experiment.yaml", yaml.safe_dump(experiment(*parameters, **options)))

    def edit(self, name, old, new):
        text = (self / name).read_text()
        assert old in text
        (self / name).write_text(text.replace(old, new))

    def start(self, *arguments, **variables):
        return self._zygote.start(list(map(str, arguments)), self.folder, self.variables | variables)

    def cli(self, *arguments, status=0, **variables):
        result = self.start(*arguments, **variables).wait(status)
        assert "Traceback" not in result.err or "-v" in arguments
        return result

    def refusal(self, *arguments, **variables):
        """The message of a command that must be refused as bad input."""
        result = self.cli(*arguments, status=2, **variables)
        assert not result.out
        return result.err

    def start_python(self, code, **variables):
        return self._zygote.start(textwrap.dedent(code), self.folder, self.variables | variables)

    def python(self, code, status=0, **variables):
        return self.start_python(code, **variables).wait(status)

    def image(self):
        """A copy of the project at another path, as a container has."""
        return Workspace(shutil.copytree(self.folder, self.folder.with_name("image")), self._zygote)

    def run(self, *options, pipeline=TOY, **rest):
        return self.cli("run", pipeline, "--json", *options, **rest)

    def sweep(self, *options, pipeline=TOY, **rest):
        return self.cli("sweep", pipeline, "experiment.yaml", "--json", *options, **rest)

    def promote(self, *options, pipeline=TOY, **rest):
        return self.cli("promote", pipeline, "tuning", "--json", *options, **rest)

    def run_stock(self, call="create()", store=".kubeflow-adapter/metadata.sqlite", root=".kubeflow-adapter/root"):
        self.python(f"""
            import os, sys
            sys.dont_write_bytecode = True  # It would hide an edit of the same length within the same second.
            import pipeline
            from tfx import v1 as tfx
            from kubeflow_adapter.store.location import Location

            made = pipeline.{call}
            made.pipeline_info.pipeline_root = os.path.abspath({root!r})
            os.makedirs(made.pipeline_info.pipeline_root, exist_ok=True)
            made.metadata_connection_config = Location.of({store!r}).config
            tfx.orchestration.LocalDagRunner().run(made)
        """)

    @property
    def store(self):
        return Store.open(self / ".kubeflow-adapter/metadata.sqlite", create=False)

    @property
    def lineage(self):
        return Lineage(self.store)

    def calls(self):
        return collections.Counter(step for step, _ in self._calls())

    def pid_in(self, step, count=1):
        """Wait until a step has been entered so many times, and return the last process to do so."""
        eventually(lambda: self.calls()[step] >= count)
        return [pid for name, pid in self._calls() if name == step][count - 1]

    def _calls(self):
        log = self / "calls.log"
        return (
            [(line.split()[0], int(line.split()[1])) for line in log.read_text().splitlines()] if log.exists() else []
        )


def output_of(step, key=None):
    (artifact,) = step["outputs"][key or next(iter(step["outputs"]))]
    return Path(artifact["uri"])
