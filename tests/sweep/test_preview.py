"""Tuning a pipeline without editing it: factories, paths, and seeing before spending."""

import enum
import json
import pathlib
import subprocess
import sys
import sysconfig
import typing

import pytest
from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import documents
from kubeflow_adapter.pipeline.arguments import Typed, converted, recordable, restored
from tests.support.workspace import TOY, choices, output_of

Colour = enum.Enum("Colour", {"RED": "red"})

MODULE = """
    import json, os
    from kubeflow_adapter import report_metrics

    def preprocessing_fn(inputs):
        return inputs

    def run_fn(fn_args):
        import keras_tuner

        os.makedirs(fn_args.serving_model_dir)
        tuned = fn_args.hyperparameters and keras_tuner.HyperParameters.from_config(fn_args.hyperparameters).values
        seen = [fn_args.train_steps, fn_args.eval_steps, fn_args.custom_config, tuned]
        json.dump(seen, open(os.path.join(fn_args.serving_model_dir, "seen"), "w"))
        report_metrics({"score": fn_args.train_steps})
"""

PIPELINE = """
    import tensorflow_model_analysis as tfma

    def create(more: bool = False):
        data = tfx.dsl.Importer("data", Examples, properties={"split_names": '["train", "eval"]'}).with_id("Data")
        examples = data.outputs["result"]
        n = RuntimeParameter("n", default=1, ptype=int)
        trainer = tfx.components.Trainer(
            examples=examples,
            module_file="model.py",
            train_args=tfx.proto.TrainArgs(num_steps=10),
            eval_args={"num_steps": RuntimeParameter("eval_steps", default=2, ptype=int)},
            custom_config={"rate": 0.5, "name": "a", "layers": [8, 4], "n": n},
        )
        schema = tfx.components.ImportSchemaGen("schema.pbtxt")
        transform = tfx.components.Transform(examples, schema.outputs["schema"], module_file="model.py")
        metrics = [tfma.MetricConfig(class_name="ExampleCount"), tfma.MetricConfig(class_name="BinaryAccuracy")]
        config = tfma.EvalConfig(metrics_specs=[tfma.MetricsSpec(metrics=metrics)])
        evaluator = tfx.components.Evaluator(examples, trainer.outputs["model"], eval_config=config)
        return pipeline_of(data, trainer, *[schema, transform, evaluator] * more)

    if __name__ == "__main__":
        raise SystemExit("the main block ran")
"""


@pytest.fixture
def existing(empty):
    empty.write("data/Split-train/x", "")
    empty.write("model.py", MODULE)
    empty.pipeline(PIPELINE)
    return empty


def seen(model):
    return (pathlib.Path(model) / "Format-Serving/seen").read_text()


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (str, "007", "007"),
        (int, "1e3", 1000),
        (float, "1", 1.0),
        (bool, "False", False),
        (list[int], "1,2", [1, 2]),
        (list[str], "[--a=1, 1.10]", ["--a=1", "1.10"]),
        (typing.List[str], "", []),  # noqa: UP006
        (typing.Optional[int], "None", None),  # noqa: UP045
        (int | None, "3", 3),
        (int | str, "x", "x"),
        (dict[str, float], "{a: 1}", {"a": 1.0}),
        (pathlib.Path, "a/b", pathlib.Path("a/b")),
        (Colour, "red", Colour.RED),
        (mlmd.MySQLDatabaseConfig, "{host: h, port: 1}", mlmd.MySQLDatabaseConfig(host="h", port=1)),
        (typing.Any, "1e-4", 0.0001),
    ],
)
def test_an_argument_takes_its_annotated_type_from_a_flag_a_file_or_a_record(kind, text, value):
    from_file = documents.parse(f"a: {text.replace('None', 'null') or '[]'}", "file")[0]["a"]
    for given in (Typed(text), from_file, value):
        for found in (converted(given, kind, "It"), converted(restored(recordable(given)), kind, "It")):
            assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("kind", "text"), [(int, "1.5"), (float, "nan"), (bool, "maybe"), (dict, "a"), (mlmd.MySQLDatabaseConfig, "{x: 1}")]
)
def test_an_argument_that_does_not_fit_is_refused_by_name(kind, text):
    with pytest.raises(BadInput, match=r"^The argument a"):
        converted(Typed(text), kind, "The argument a")


def test_a_factory_lists_all_that_it_lacks_and_a_flag_wins_over_the_file(empty):
    empty.pipeline("""
        def create(name: str, sizes: "list[int]", args: tfx.proto.TrainArgs, rate=0.5):
            Path("seen").write_text(repr([name, sizes, args.num_steps, rate]))
            return pipeline_of()
    """)
    assert "needs name, sizes, args." in empty.refusal("run", TOY)
    assert "Did you mean sizes?" in empty.refusal("run", TOY, "--arg", "size=1")
    empty.write("args.yaml", "name: 1.10\nsizes: [9]\nargs: {num_steps: 5}\n")
    empty.run("--args-file", "args.yaml", "--arg", "sizes=1,2", "--arg", "rate=1")
    assert (empty / "seen").read_text() == "['1.10', [1, 2], 5, 1.0]"


def test_paths_reach_protos_custom_config_and_nested_runtime_parameters(existing):
    values = {
        "steps": "20",
        "eval_steps": "3",
        "n": "4",
        "Trainer.custom_config.rate": "1",
        "Trainer.custom_config.name": "007",
        "Trainer.custom_config.layers[1]": "2",
        "Trainer.custom_config.new.depth": "1e-3",
    }
    options = [word for name, value in values.items() for word in ("--param", f"{name}={value}")]
    existing.run()
    result = existing.run(*options, "--bind", "steps=Trainer.train_args.num_steps")
    config = '{"layers": [8, 2], "n": 4, "name": "007", "new": {"depth": 0.001}, "rate": 1.0}'
    assert seen(output_of(result.steps["Trainer"], "model")) == f"[20, 3, {config}, null]"
    assert "train_args.num_steps 10 20" in " ".join(existing.cli("why", result.json["run_id"], "Trainer").out.split())
    assert not existing.run(
        "--param", "Trainer.train_args.num_steps=10", "--param", "Trainer.custom_config.rate=.5"
    ).computed


def test_hyperparameters_reach_run_fn_typed_and_equal_values_reuse_the_trainer(existing):
    names = [f"Trainer.hyperparameters.{name}" for name in ("rate", "units", "kind", "deep")]
    existing.experiment(*map(choices, names, ["1e-3", 8, "relu", "true"]), algorithm="random", maxTrialCount=2)
    trials = existing.sweep().json["trials"]
    received = json.loads(seen(trials[0]["model"]))[3]
    assert sorted(map(repr, received.values())) == ["'relu'", "0.001", "8", "True"]
    assert trials[0]["model"] == trials[1]["model"]
    assert "Trainer" in existing.run("--param", "Trainer.hyperparameters.units=9").computed


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("Trainer.train_args.num_step=1", "Did you mean Trainer.train_args.num_steps"),
        ("Trainer.train_arg.num_steps=1", "Did you mean Trainer.train_args"),
        ("Trianer.train_args.num_steps=1", "Did you mean Trainer.train_args.num_steps"),
        ("Trainer.train_args.num_steps=1.5", "takes a whole number"),
        ("Trainer.train_args.num_steps.x=1", "has no x"),
        ("Trainer.custom_config.rate.x=1", "holds 0.5, which has no x"),
        ("Trainer.custom_config.layers.5=1", "which has no 5"),
        ("Trainer.custom_config.n=1", "set it by its own name"),
        ("Trainer.hyperparameters=1", "needs a name after it"),
        ("Transform.custom_config.buckets=1", "preprocessing_fn(inputs, custom_config)"),
    ],
)
def test_a_wrong_path_is_refused(existing, setting, message):
    assert message in existing.refusal("run", TOY, "--arg", "more=true", "--param", setting)


def test_a_dry_run_shows_the_plan_and_writes_nothing(toy):
    toy.experiment(choices("b", 1, 2), choices("rate", 1), resumePolicy="Never")
    before = sorted(toy.folder.rglob("*"))
    assert toy.cli("sweep", TOY, "experiment.yaml", "--dry-run", "--bind", "b=buckets").out.splitlines() == [
        "Parameters",
        "  b -> buckets (int), in Prepare",
        "  rate -> RuntimeParameter (float), in Train",
        "Shared by all trials",
        "  Source",
        "  Load",
        "Run for each trial",
        "  Prepare: once for each b",
        "  Train: once for each b and rate",
        "Waiting for promote",
        "  Baseline: the score does not need it",
        "  Judge: the score does not need it",
        "  Pusher: it pushes a model, so it waits for promote",
        "Ignored here",
        "  spec.resumePolicy is for a cluster",
    ]
    assert sorted(toy.folder.rglob("*")) == before


def test_init_from_writes_an_experiment_that_lists_what_can_be_tuned(existing):
    existing.write("schema.pbtxt", "")
    existing.cli("init", ".", "--from", TOY, "--arg", "more=true")
    written = (existing / "experiment.yaml").read_text()
    for name in ("eval_steps", "Trainer.train_args.num_steps", "Trainer.custom_config.rate", "hyperparameters.NAME"):
        assert name in written
    assert "report: example_count, binary_accuracy" in written
    assert 'objectiveMetricName: "binary_accuracy"' in written
    existing.sweep("--dry-run", "--arg", "more=true")
    assert "already has experiment.yaml" in existing.refusal("init", ".", "--from", TOY)


def test_a_variable_that_the_pipelines_file_sets_is_there_before_tensorflow_loads(toy):
    setting = "open('seen', 'a').write(os.getenv('TF_EARLY', 'no') + ' ')\nos.environ['TF_EARLY'] = 'yes'"
    toy.edit("pipeline.py", "import helpers", f"{setting}\nimport helpers")
    toy.experiment(maxTrialCount=1)
    toy.sweep()
    assert (toy / "seen").read_text().split() == ["no", "yes", "yes", "yes"]


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_tfxs_own_taxi_example_is_tuned_unedited(empty):
    taxi = pathlib.Path(sysconfig.get_path("purelib"), "tfx/examples/chicago_taxi_pipeline")
    pipeline = f"{taxi}/taxi_pipeline_native_keras.py:_create_pipeline"
    arguments = {
        "pipeline_name": "taxi",
        "pipeline_root": str(empty / "root"),
        "data_root": str(taxi / "data/simple"),
        "module_file": str(taxi / "taxi_utils_native_keras.py"),
        "serving_model_dir": str(empty / "serving"),
        "metadata_path": str(empty / "metadata.sqlite"),
        "beam_pipeline_args": [],
    }
    empty.write("args.yaml", documents.dump(arguments))
    empty.experiment(choices("Trainer.train_args.num_steps", 100, 300), metric="binary_accuracy", parallelTrialCount=2)

    def command(*words):
        line = [sys.executable, "-m", "kubeflow_adapter", *words, "--env", "TF_USE_LEGACY_KERAS=1"]
        done = subprocess.run(line, cwd=empty.folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    progress = command("sweep", pipeline, "experiment.yaml", "--args-file", "args.yaml")
    assert (progress.count("Transform: computed"), progress.count("Trainer: computed")) == (1, 2)
    assert not (empty / "serving").exists()
    command("promote", pipeline, "tuning")
    trace = empty.cli("trace", "serving", "--json").json
    assert trace["trial"]["name"] == empty.cli("trials", "tuning", "--json").json["best"]
    assert trace["trial"]["metrics"]["binary_accuracy"] > 0.7
    assert trace["sources"] == [str(taxi / "data/simple/data.csv")]
