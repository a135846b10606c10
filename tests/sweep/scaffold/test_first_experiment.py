"""What `init --from` searches, and the objectives that `--dry-run` refuses."""

import pytest
import yaml

from kubeflow_adapter.sweep.scaffold import guesses, tuner_spaces
from tests.support.workspace import TOY, choices

PIPELINE = """
    import tensorflow_model_analysis as tfma

    def metric(name, **bounds):
        threshold = tfma.MetricThreshold(value_threshold={{k: {{"value": v}} for k, v in bounds.items()}} or None)
        return tfma.MetricConfig(class_name=name, threshold=threshold if bounds else None)

    def create():
        data = tfx.dsl.Importer("data", Examples, properties={{"split_names": '["train", "eval"]'}}).with_id("Data")
        config = {{"seed": 7, "momentum": 0.9, "optimizer": None, "epochs": 10, "learning_rate": 0.01}}
        trainer = tfx.components.Trainer(examples=data.outputs["result"], module_file="model.py", custom_config=config)
        evaluation = tfma.EvalConfig(
            metrics_specs=[tfma.MetricsSpec(metrics=[{metrics}])],
            slicing_specs=[tfma.SlicingSpec({slice})],
            options={{"include_default_metrics": {{"value": False}}}},
        )
        evaluator = tfx.components.Evaluator(data.outputs["result"], trainer.outputs["model"], eval_config=evaluation)
        return pipeline_of(data, trainer, evaluator)
"""
# The methods of a named tuple are in no file, but they are not a notebook's code, which could report any metric.
MODEL = """
    import collections

    Result = collections.namedtuple("Result", "config")

    def run_fn(fn_args):
        print(Result(fn_args.custom_config))
"""


def write(workspace, metrics, slice=""):
    workspace.write("data/Split-train/rows", "")
    workspace.write("model.py", MODEL)
    workspace.pipeline(PIPELINE.format(metrics=metrics, slice=slice))
    workspace.edit("pipeline.py", "import declare, report_metrics", "import declare")  # No step reports by itself.


@pytest.mark.parametrize(
    ("metrics", "objective"),
    [
        ("metric('ExampleCount', lower_bound=9), metric('BinaryAccuracy'), metric('AUC', lower_bound=0.5)", "+auc"),
        ("metric('BinaryAccuracy'), metric('MeanSquaredError', upper_bound=2)", "-mean_squared_error"),
        ("metric('ExampleCount'), metric('BinaryCrossentropy')", "-binary_crossentropy"),
    ],
)
def test_the_objective_is_the_gate_in_its_direction_and_the_learning_rate_comes_first(empty, metrics, objective):
    write(empty, metrics)
    empty.cli("init", ".", "--from", TOY)
    spec = yaml.safe_load((empty / "experiment.yaml").read_text())["spec"]
    direction = {"+": "maximize", "-": "minimize"}[objective[0]]
    assert spec["objective"] == {"type": direction, "objectiveMetricName": objective[1:]}
    spaces = {p["name"].rpartition(".")[2]: p["feasibleSpace"] for p in spec["parameters"]}
    assert list(spaces) == ["learning_rate", "momentum", "epochs"]
    assert spaces["learning_rate"] == {"min": "0.001", "max": "0.1", "distribution": "logUniform"}
    assert not empty.sweep("--dry-run").json["warnings"]


@pytest.mark.parametrize(
    ("slice", "objective", "message"),
    [("feature_keys=['day']", "auc", "Evaluator has no overall slice"), ("", "aux", "Did you mean auc?")],
)
def test_an_evaluator_that_cannot_give_the_objective_is_found_by_a_dry_run(empty, slice, objective, message):
    write(empty, "metric('AUC')", slice)
    empty.experiment(choices("Trainer.custom_config.epochs", 1), metric=objective)
    assert message in empty.refusal("sweep", TOY, "experiment.yaml", "--dry-run")


def test_a_parameter_that_leads_to_no_evaluator_is_refused_or_with_until_warned_of(empty):
    write(empty, "metric('AUC')")
    aside = 'tfx.components.Trainer(examples=data.outputs["result"], module_file="model.py").with_id("Aside")'
    empty.edit("pipeline.py", "trainer, evaluator)", f"trainer, evaluator, {aside})")
    searched = [choices(f"{step}.custom_config.epochs", 1, 2) for step in ("Trainer", "Aside")]
    empty.experiment(*searched, metric="auc")
    assert "reaches only Aside" in empty.refusal("sweep", TOY, "experiment.yaml", "--dry-run")
    assert empty.sweep("--dry-run", "--until", "Aside").json["warnings"] == [
        "Aside.custom_config.epochs cannot change auc, since nothing that it reaches leads to Evaluator"
    ]


@pytest.mark.parametrize("name", ["momentum", "beta_2", "dropout", "dropoutRate", "subsample", "lr", "keep_prob"])
@pytest.mark.parametrize("value", [0.001, 0.3, 0.5, 0.9, 0.999])
def test_a_fraction_stays_a_fraction_and_its_range_has_todays_value(name, value):
    space = guesses.guess(f"Trainer.custom_config.{name}", value).space["feasibleSpace"]
    assert 0 <= float(space["min"]) <= value <= float(space["max"]) <= 1


@pytest.mark.parametrize(
    ("name", "value"), [("seed", 1), ("num_classes", 3), ("eval_args.num_steps", 5), ("units", None), ("kind", "relu")]
)
def test_what_describes_the_data_or_has_no_range_is_left_alone(name, value):
    assert guesses.guess(f"Trainer.{name}", value) is None


def test_a_tuners_space_is_taken_only_if_all_of_it_is_written_out():
    found = tuner_spaces.spaces_in(b"hp.Choice('rate', [0.1, 0.01], default=0.1); hp.Int('layers', 1, max_value=3)")
    assert {name: space["parameterType"] for name, space in found.items()} == {"rate": "categorical", "layers": "int"}
    assert tuner_spaces.spaces_in(b"hp.Int('layers', 1, 3); hp.Int(f'units_{i}', 8, 64)") is None
