"""TFX's usual Resolvers are offered only the newest of a history, and choose as they would from all of it."""

import pytest

from benchmarks.counting import counted
from benchmarks.history import repeat_last_run
from kubeflow_adapter import LocalDagRunner
from tests.support.workspace import TOY

# A subclass may do anything, so it is offered everything.
PAIRS = """
    from tfx.types.standard_artifacts import ModelBlessing

    Latest, Blessed = tfx.dsl.experimental.LatestArtifactStrategy, tfx.dsl.experimental.LatestBlessedModelStrategy

    class WholeLatest(Latest): pass

    class WholeBlessed(Blessed): pass

    @component
    def Train(model: OutputArtifact[Model], spare: OutputArtifact[Model], n: Parameter[int]):
        Path(model.uri, "n").write_text(str(n))

    @component
    def Judge(model: InputArtifact[Model], blessing: OutputArtifact[ModelBlessing], verdict: Parameter[int]):
        blessing.set_int_custom_property("blessed", verdict)
        blessing.set_int_custom_property("current_model_id", model.id)

    def create(n: int, verdict: int):
        train = Train(n=n)
        nodes = [train, Judge(model=train.outputs["model"], verdict=verdict)]
        models = lambda: tfx.dsl.Channel(type=Model)
        verdicts = lambda: tfx.dsl.Channel(type=ModelBlessing)
        named = lambda: tfx.dsl.Channel(type=Model, producer_component_id="Train", output_key="model")
        for prefix, latest, blessed in (("", Latest, Blessed), ("Whole", WholeLatest, WholeBlessed)):
            nodes += [
                tfx.dsl.Resolver(latest, {"desired_num_of_artifacts": 3}, model=models()).with_id(f"{prefix}Three"),
                tfx.dsl.Resolver(latest, model=named()).with_id(f"{prefix}Named"),
                tfx.dsl.Resolver(blessed, model=models(), blessing=verdicts()).with_id(f"{prefix}Blessed"),
            ]
        for node in nodes[2:]:
            node.add_upstream_node(nodes[1])
        return pipeline_of(*nodes)
"""


@pytest.mark.thorough
def test_they_choose_what_a_subclass_that_sees_everything_does(empty):
    empty.pipeline(PAIRS)
    names, seen = ("Three", "Named", "Blessed"), set()
    allowed = [f"--allow={prefix}{name}" for prefix in ("", "Whole") for name in names]
    # An old model is blessed late, and then once more. In a trial, the history is frozen.
    history = [(1, 0), (2, 1), (3, 0), (4, 0), (1, 1), (5, 1), (3, 1), (6, 0), (7, 0), (8, 1)]
    for number, (n, verdict) in enumerate(history):
        trial = {"KATIB_EXPERIMENT_NAME": "e", "KATIB_TRIAL_NAME": f"t{n}"} if number >= 8 else {}
        steps = empty.run("--arg", f"n={n}", "--arg", f"verdict={verdict}", *allowed, **trial).steps
        for name in names:
            assert steps[name]["outputs"] == steps[f"Whole{name}"]["outputs"], (number, name)
            seen |= {(name, len(steps[name]["outputs"].get("model", ())))}
    assert seen == {("Three", 0), ("Three", 3), ("Named", 1), ("Blessed", 0), ("Blessed", 1)}


@pytest.mark.thorough
def test_the_baseline_costs_the_same_after_a_thousand_more_models(toy, monkeypatch):
    def traffic():
        with counted() as found:
            assert LocalDagRunner().run(TOY, until="Baseline")["Baseline"].outputs["model"]
        return len(found.calls), found.rows

    monkeypatch.chdir(toy.folder)
    for buckets in range(1, 11):
        toy.run("--param", f"buckets={buckets}")
    traffic()
    before = traffic()
    toy.run("--param", "buckets=11")
    repeat_last_run(toy.store, 1000)
    traffic()
    calls, rows = traffic()
    assert calls == before[0] and rows <= before[1]
