"""However a number is carried to a step, the step's result has today's number. Plain steps beside it are reused.

The long form: EDITS=5000 .venv/bin/pytest tests/cache/watching/test_random_ways.py --timeout 0 -s
"""

import collections
import gc
import os
import random
import shutil
import sys
from pathlib import Path

import pytest

from kubeflow_adapter import LocalDagRunner
from kubeflow_adapter.pipeline import env
from tests.support import grammar, plain, ways
from tests.support.service import Service
from tests.support.workspace import PRELUDE

EDITS_FOR_EACH_PROJECT = 5

TFX = """
import left, right

@component
def Left(out: OutputArtifact[Model]):
    Path(out.uri, "n").write_text(str(left.f()))

@component
def Right(out: OutputArtifact[Model]):
    Path(out.uri, "n").write_text(str(right.f()))

def create():
    return pipeline_of(Left(), Right())
"""
KFP = """
import left

@component
def left_step(out: Output[Model]):
    import left, os
    os.mkdir(out.path)
    open(f"{out.path}/n", "w").write(str(left.f()))

@component
def right_step(out: Output[Model]):
    import right, os
    os.mkdir(out.path)
    open(f"{out.path}/n", "w").write(str(right.f()))

@dsl.pipeline
def create():
    left_step(), right_step()
"""
PIPELINES = {"tfx": (PRELUDE + TFX, ["Left", "Right"]), "kfp": (plain.PRELUDE + KFP, ["left-step", "right-step"])}


def run(folder, pipeline, chains, numbers, service):
    shutil.rmtree(project := folder / "project", ignore_errors=True)
    files, variables = {"pipeline.py": pipeline}, {"SERVICE": service.url}
    for node, chain in chains.items():
        number = str(numbers[node])
        files |= {name.replace("@@", number): text.replace("@@", number) for name, text in chain.files.items()}
    for name, text in files.items():
        if name.startswith("$"):
            variables[name[1:]] = text
            continue
        if name.startswith("/"):
            service.by_path[name] = text
            continue
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        if text.startswith("-> "):
            (project / name).symlink_to(text[3:])
            continue
        (project / name).write_text(text)
        os.utime(project / name, (0, 0))  # No edit gives itself away by its time, or by its size.
    os.chdir(project)
    with env.applied(variables):
        return LocalDagRunner(folder / "store.sqlite", folder / "root").run(f"{project}/pipeline.py:create")


def must_be_reused(other, edited):
    widening = [*grammar.CALLED_BACK, *grammar.HANDED_OVER]
    if other.uses([*widening, *grammar.UNREADABLE, *grammar.FETCHED]) or edited.uses(widening):
        return False
    if os.environ["KUBEFLOW_ADAPTER_WATCH"] == "on":
        return True
    # The coarse rule counts the project's data for every step, and its code for one that starts a process.
    is_code = edited.uses(["literal", "module of a script"])
    is_outside = edited.uses(["variable", "variable of a script", *grammar.FETCHED])
    return is_outside or (is_code and not other.uses(grammar.IN_A_CHILD))


@pytest.mark.thorough
@pytest.mark.parametrize("watch", ["on", "off"])
@pytest.mark.parametrize("kind", PIPELINES)
def test_no_edit_is_missed_and_plain_steps_are_reused(request, kind, watch):
    # In a process of its own: this one may have used gRPC or TensorFlow, and then could not fork its steps.
    script = f"from {__name__} import Path, edit_at_random; edit_at_random(Path.cwd(), {kind!r})"
    workspace = request.getfixturevalue("empty" if kind == "tfx" else "light")
    print(workspace.python(script, KUBEFLOW_ADAPTER_WATCH=watch).out)


def edit_at_random(top, kind):
    pipeline, nodes = PIPELINES[kind]
    exec(grammar.HEADER.replace("shelf, ", ""), {"__file__": ""})  # So that no step has to import these.
    ways.install_shelf(top / "site-packages")
    sys.path.append(str(top / "site-packages"))
    sys.dont_write_bytecode = True
    first, tally, service = int(os.environ.get("SEED", 0)), collections.Counter(), Service()
    for seed in range(first, first + int(os.environ.get("EDITS", 30)) // EDITS_FOR_EACH_PROJECT):
        chance = random.Random(seed)
        chains = {node: grammar.chain(chance, name) for node, name in zip(nodes, ("left", "right"), strict=True)}
        numbers = dict.fromkeys(chains, 0)
        run(top / "work", pipeline, chains, numbers, service)
        for _ in range(EDITS_FOR_EACH_PROJECT):
            edited, other = chance.sample(list(chains), 2)
            numbers[edited] = chance.choice([n for n in range(3) if n != numbers[edited]])
            result = run(top / "work", pipeline, chains, numbers, service)
            story = f"SEED={seed}: {edited} was edited. {[chain.links for chain in chains.values()]}"
            assert {s.node: int(Path(s.made()[0].uri, "n").read_text()) for s in result.steps} == numbers, story
            if must_be_reused(chains[other], chains[edited]):
                assert result[other].state == "reused", f"{story}: {result[other].reason}"
                tally["plain steps that had to be reused"] += 1
            tally["edits"] += 1
            tally["edits that were undone and reused"] += result[edited].state == "reused"
        os.chdir(top)
        shutil.rmtree(top / "work")
        gc.collect()
    print(dict(tally))
