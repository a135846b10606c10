"""Small projects in which a number reaches a step in some way, and a check that a new number is never missed."""

import os
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

from kubeflow_adapter import LocalDagRunner
from kubeflow_adapter.pipeline import env
from tests.support.workspace import PRELUDE

PIPELINE = """
import lib
from bystander import Bystander
{top}

@component
def Step(out: OutputArtifact[Model]):
    Path(out.uri, "result").write_text(repr(lib.f()))

def create():
{factory}
    return pipeline_of(Step(), Bystander())
"""
BYSTANDER = PRELUDE + "@component\ndef Bystander(out: OutputArtifact[Model]):\n    pass\n"

# It is installed beside the project, and stands for any library with settings or a registry.
SHELF = """
STATE = {}

def put(name, value):
    STATE[name] = value
    return name

def hide(name, value):
    get.__dict__[name] = value  # The module's variables do not show it, as with a setting in native code.

def get(name):
    return get.__dict__[name] if name in get.__dict__ else STATE[name]

def register(name, **options):
    def keep(thing):
        STATE[name], STATE[name + " options"] = thing, options
        return thing
    return keep

class Plugin:
    def __init_subclass__(cls):
        STATE[cls.__name__] = cls
"""


@dataclass(frozen=True)
class Way:
    """The step returns `f()` of lib.py. Wherever a text has `@@`, that is the number.

    Attributes:
        files: More files. A name may hold the number too, and a function in place of a text writes the file.
        top: Statements for the top level of pipeline.py, and `factory` has those for its function.
        is_narrow: Whether a step that has nothing to do with the number must be reused.
    """

    lib: str
    files: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    top: str = ""
    factory: str = ""
    is_narrow: bool = True

    def texts(self):
        pipeline = PRELUDE + PIPELINE.format(
            top=textwrap.dedent(self.top), factory=textwrap.indent(self.factory, "    ")
        )
        return {"pipeline.py": pipeline, "bystander.py": BYSTANDER, "lib.py": self.lib, **self.files}

    def write(self, folder, number):
        for name, text in self.texts().items():
            path = folder / name.replace("@@", str(number))
            path.parent.mkdir(parents=True, exist_ok=True)
            if callable(text):
                text(path, number)
            else:
                path.write_text(textwrap.dedent(text).replace("@@", str(number)))
            os.utime(path, (0, 0))  # No edit gives itself away by its time, or by its size.

    def environment(self, number):
        return {
            name.replace("@@", str(number)): value.replace("@@", str(number)) for name, value in self.variables.items()
        }


def install_shelf(site):
    (site / "shelf-1.0.dist-info").mkdir(parents=True)
    (site / "shelf-1.0.dist-info/RECORD").write_text("shelf.py,,\n")
    (site / "shelf.py").write_text(SHELF)


def run(folder, variables, store):
    """Each step's state, the step's result, and its reason."""
    with env.applied(variables):
        steps = LocalDagRunner(store / "store.sqlite", store / "root").run(f"{folder}/pipeline.py:create")
    result = Path(steps["Step"].made()[0].uri, "result").read_text()
    return {step.node: step.state for step in steps.steps}, result, steps["Step"].reason
