"""Files that define a KFP pipeline and launch it, loaded into the test's own process."""

import json
import textwrap
from pathlib import Path
from types import SimpleNamespace

from kubeflow_adapter import frontends
from kubeflow_adapter.pipeline.binding import variables_of
from kubeflow_adapter.pipeline.setup import Setup

FIT = """\
import kfp
from kfp import compiler, dsl

@dsl.component(base_image="python:3.11")
def fit(depth: int, tag: str) -> int:
    return depth * 2
"""
PLAIN_FUNCTION = """
def flow(depth: int = 1, tag: str = "default"):
    fit(depth=depth, tag=tag)
"""
FLOW = "\n@dsl.pipeline" + PLAIN_FUNCTION
OTHER = FLOW.replace("flow", "other")
CLIENT = "kfp.Client(host='http://127.0.0.1:9')"
DEFAULTS = {"depth": 1, "tag": "default"}


def notebook(*cells, **more):
    """A text is a code cell."""
    made = [
        {"cell_type": "code", "source": textwrap.dedent(cell).strip("\n").splitlines(True), "outputs": []}
        if isinstance(cell, str)
        else cell
        for cell in cells
    ]
    return json.dumps({"cells": made, "metadata": {}, "nbformat": 4, "nbformat_minor": 5, **more})


def files_here():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def load(reference, **options):
    """What loading gives. It must leave the working folder as it was."""
    before = files_here()
    with frontends.load(Setup(reference, **options)) as loaded:
        found = SimpleNamespace(
            values={name: variable.default for name, variable in variables_of(loaded.plan).items()},
            name=loaded.plan.name,
            root=loaded.front_end.own_root,
            notes=" ".join(loaded.own.notes),
            doubts=" ".join(loaded.own.doubts),
            code=[loaded.with_own_code(node).code.entries for node in loaded.plan.nodes],
            contents=loaded.loading.contents(None),
        )
    assert files_here() == before
    return found
