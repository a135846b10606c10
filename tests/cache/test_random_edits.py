"""After any edit, a cached run gives what a clean one gives, and reuses what the edit did not touch.

The long form: EDITS=2000 .venv/bin/pytest tests/cache/test_random_edits.py --timeout 0
"""

import os
import random
import shutil
import uuid
from pathlib import Path

import pytest

from kubeflow_adapter import LocalDagRunner
from kubeflow_adapter.pipeline import env
from tests.support import plain
from tests.support.workspace import PRELUDE

pytestmark = pytest.mark.thorough

PIPELINE = """
import random
import numpy
import shared
from settings import BIAS
from typing import Dict

Config = Dict[str, int]
random.seed({seed})
numpy.random.seed(0)
WRITTEN = []

def write(artifact, *values):
    # What it draws, and what it finds in WRITTEN, would show any mark that an earlier step had left.
    WRITTEN.append(len(values))
    Path(artifact.uri, "value").write_text(repr([values, random.random(), numpy.random.rand(), WRITTEN]))

def read(artifact):
    return Path(artifact.uri, "value").read_text()

@component
def Left(raw: InputArtifact[Examples], out: OutputArtifact[Model]):
    write(out, read(raw), shared.left({left_body}))  # {comment}

@component
def Right(out: OutputArtifact[Model], n: Parameter[int]):
    write(out, n, BIAS, shared.Scaler().apply(1), os.environ.get("DECLARED"))

@component
def Join(left: InputArtifact[Model], right: InputArtifact[Model], out: OutputArtifact[Model], c: Parameter[Config]):
    from shared import join
    write(out, read(left), read(right), c, join(), os.environ["GIVEN"])

def create():
    raw = tfx.dsl.Importer("{data_folder}", Examples).with_id("Raw")
    left = Left(raw=raw.outputs["result"])
    right = declare(Right(n=RuntimeParameter("n", ptype=int)), env=["DECLARED"])
    join = Join(left=left.outputs["out"], right=right.outputs["out"], c={{"k": {config}}})
    return pipeline_of(raw, left, right, join)
"""

# The same steps and the same knobs, as a plain KFP pipeline.
KFP_PIPELINE = """
import random
from kubeflow_adapter import declare
from settings import BIAS

random.seed({seed})

@component
def left(raw: Input[Dataset], out: Output[Model]):
    import random, shared
    value = open(raw.path + "/value").read()  # {comment}
    open(out.path, "w").write(repr([value, shared.left({left_body}), random.random()]))

@component
def right(out: Output[Model], n: int, bias: int):
    import importlib, os, random
    scaled = importlib.import_module("shared").Scaler().apply(1)
    open(out.path, "w").write(repr([n, bias, scaled, os.environ.get("DECLARED"), random.random()]))

@component
def join(left: Input[Model], right: Input[Model], out: Output[Model], c: dict):
    import os
    from shared import join
    open(out.path, "w").write(repr([open(left.path).read(), open(right.path).read(), c, join(), os.environ["GIVEN"]]))

@dsl.pipeline
def create(n: int):
    raw = dsl.importer("{data_folder}", Dataset)
    both = dict(left=left(raw=raw.output).output, right=declare(right(n=n, bias=BIAS), env="DECLARED").output)
    join(**both, c={{"k": {config}}}).set_env_variable("OWN", "interpreter")
"""

SHARED = """{blank}
COMMON = {common}

def left(x):
    return x + {left_helper} + COMMON

def join():
    return {join_helper}

def unused():
    return {unused}

class Scaler:
    def apply(self, x):
        return x * {method} + COMMON
"""

# What each step's result depends on, directly.
KNOBS = {
    "Raw": {"data", "given"},
    "Left": {"left_body", "left_helper", "common", "seed"},
    "Right": {"n", "bias", "method", "common", "declared", "given", "seed"},
    "Join": {"config", "join_helper"},
}
HARMLESS = {"comment", "blank", "unused", "pod", "trial", "checkout", "undeclared"}
UPSTREAM = {"Raw": [], "Left": ["Raw"], "Right": [], "Join": ["Left", "Right"]}

PRELUDES, PIPELINES = {"tfx": PRELUDE, "kfp": plain.PRELUDE}, {"tfx": PIPELINE, "kfp": KFP_PIPELINE}
# A component imports a module as it runs, so all of that module's code counts for it.
WHOLE_MODULE = {"left_helper", "join_helper", "common", "method", "unused"}


def write_checkout(folder, state, kind):
    files = {
        "pipeline.py": PRELUDES[kind] + PIPELINES[kind].format(**state, data_folder=folder.parent / "data"),
        "shared.py": SHARED.format(**state | {"blank": "\n" * state["blank"]}),
        "settings.py": f"BIAS = {state['bias']}",
        "../data/value": str(state["data"]),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (0, 0))  # No edit gives itself away by its time, or by its size.


def results(store, root, folder, state):
    variables = {
        "DECLARED": str(state["declared"]),
        "UNDECLARED": str(state["undeclared"]),
        "KFP_POD_NAME": f"pod-{state['pod']}" * bool(state["pod"]),
        "KATIB_TRIAL_NAME": f"trial-{uuid.uuid4()}" * bool(state["trial"]),
    }
    with env.applied(variables):
        run = LocalDagRunner(store, root, env={"GIVEN": str(state["given"])}).run(
            f"{folder}/pipeline.py:create", {"n": state["n"]}
        )
    paths = {step.node: Path(step.made()[0].uri) for step in run.steps}
    texts = {node: (path / "value" if path.is_dir() else path).read_text() for node, path in paths.items()}
    return {step.node.replace("importer", "raw").title(): (step.state, texts[step.node]) for step in run.steps}


@pytest.mark.parametrize(("kind", "workspace"), [("tfx", "empty"), ("kfp", "light")])
def test_cached_runs_equal_clean_runs(request, kind, workspace):
    # In a process of its own: this one may have used gRPC or TensorFlow, and then could not fork its steps.
    script = f"from {__name__} import Path, edit_at_random; edit_at_random(Path.cwd(), {kind!r})"
    request.getfixturevalue(workspace).python(script)


def edit_at_random(tmp_path, kind):
    chance, knobs = random.Random(20261225), sorted(HARMLESS.union(*KNOBS.values()))
    state, seen = dict.fromkeys(knobs, 0), set()
    for edit in range(int(os.environ.get("EDITS", 40))):
        knob = chance.choice(knobs)
        state[knob] = chance.choice([n for n in range(3) if n != state[knob]])
        folder = tmp_path / f"checkout-{state['checkout']}"
        write_checkout(folder, state, kind)
        cached = results(tmp_path / "store.sqlite", tmp_path / "root", folder, state)
        clean = results(tmp_path / "clean/store.sqlite", tmp_path / "clean/root", folder, state)
        shutil.rmtree(tmp_path / "clean")

        causes = {}
        for node, upstream in UPSTREAM.items():
            own = KNOBS[node] | (WHOLE_MODULE if kind == "kfp" and node != "Raw" else set())
            causes[node] = (node, *(state[name] for name in sorted(own)), *map(causes.get, upstream))
            expected = "reused" if causes[node] in seen else "executed"
            assert cached[node] == (expected, clean[node][1]), f"edit {edit}, of {knob}: {node}"
        seen.update(causes.values())
