"""The rest of TFX: the same steps on the same inputs as under stock TFX, and then only what changed."""

import pytest

from kubeflow_adapter.lineage.steps import read_steps
from kubeflow_adapter.store.client import Store
from tests.support.workspace import TOY, choices

pytestmark = pytest.mark.thorough

ROWS = "x,label\n" + "".join(f"{n},{n % 2}\n" for n in range(30))

MODULE = """
    import os
    import tensorflow as tf
    import tensorflow_transform as tft
    from kubeflow_adapter import report_metrics

    def preprocessing_fn(inputs):
        return {"x": inputs["x"] - tft.min(inputs["x"])}

    def run_fn(fn_args):
        served = tf.Module()
        served.serve = tf.function(lambda examples: {"length": tf.cast(tf.strings.length(examples), tf.float32)})
        signature = served.serve.get_concrete_function(tf.TensorSpec([None], tf.string))
        tf.saved_model.save(served, fn_args.serving_model_dir, {"serving_default": signature})
        tuned = (fn_args.hyperparameters or {}).get("values", {})
        with open(fn_args.serving_model_dir + "/tuned", "w") as file:  # Equal models would share the later steps.
            print(tuned, file=file)
        report_metrics({"score": len(fn_args.train_files), "warm": bool(fn_args.base_model), **tuned})

    def tuner_fn(fn_args):
        import keras_tuner
        from tfx.components.tuner.component import TunerFnResult

        class Tuner(keras_tuner.GridSearch):
            def run_trial(self, trial):
                return trial.hyperparameters.Choice("units", [4, 8]) + trial.hyperparameters.Fixed("depth", 1)

        return TunerFnResult(Tuner(max_trials=2, directory=fn_args.working_dir), {})
"""

COMMON = """
    from tfx.types import standard_artifacts as kinds
    parts = tfx.components

    # Keeps stock TFX's Beam off the network too.
    BEAM = ["--runner=apache_beam.runners.portability.fn_api_runner.FnApiRunner", "--sdk_container_image=unused"]

    class Newest(tfx.dsl.experimental.ResolverStrategy):
        # Unlike LatestArtifactStrategy, it lets stock TFX go on when it finds nothing.
        def resolve_artifacts(self, store, found):
            return {key: sorted(artifacts, key=lambda a: a.id)[-1:] for key, artifacts in found.items()}

    def spans(**options):
        splits = [{"name": "all", "pattern": "span-{SPAN}/*"}]
        return parts.CsvExampleGen(os.path.abspath("data"), tfx.proto.Input(splits=splits), **options)

    def trainer_on(examples, **options):
        return parts.Trainer(examples=examples, module_file=os.path.abspath("model.py"), **options)
"""

ROLLING = """
    def create():
        source = spans(range_config=tfx.proto.RangeConfig(rolling_range={"num_spans": 1}))
        window = tfx.dsl.Resolver(
            strategy_class=tfx.dsl.experimental.SpanRangeStrategy,
            config={"range_config": tfx.proto.RangeConfig(rolling_range={"num_spans": 2})},
            examples=tfx.dsl.Channel(type=Examples, producer_component_id=source.id),
        ).with_id("Window")
        window.add_upstream_node(source)
        return pipeline_of(source, window, trainer_on(window.outputs["examples"]), beam_pipeline_args=BEAM)
"""

VALIDATED = """
    def create():
        source = spans(range_config=tfx.proto.RangeConfig(static_range={"start_span_number": 1, "end_span_number": 1}))
        examples = source.outputs["examples"]
        statistics, schema = parts.StatisticsGen(examples), parts.ImportSchemaGen(os.path.abspath("schema.pbtxt"))
        validator = parts.ExampleValidator(statistics.outputs["statistics"], schema.outputs["schema"])
        caches = tfx.dsl.Channel(type=kinds.TransformCache)
        cache = tfx.dsl.Resolver(strategy_class=Newest, cache=caches).with_id("Cache")
        transform = parts.Transform(
            examples, schema.outputs["schema"], os.path.abspath("model.py"),
            analyzer_cache=cache.outputs["cache"], disable_statistics=True,
        )
        trainer = trainer_on(transform.outputs["transformed_examples"])
        return pipeline_of(source, statistics, schema, validator, cache, transform, trainer, beam_pipeline_args=BEAM)
"""

TUNED = """
    def create():
        source = spans()
        examples = source.outputs["examples"]
        tuner = parts.Tuner(examples=examples, module_file=os.path.abspath("model.py"))
        trainer = trainer_on(examples, hyperparameters=tuner.outputs["best_hyperparameters"])
        with tfx.dsl.Cond(examples.future()[0].custom_property("span") == 1):
            inferrer = parts.BulkInferrer(examples, trainer.outputs["model"])
        with tfx.dsl.Cond(examples.future()[0].custom_property("span") > 1):
            never = parts.StatisticsGen(examples)
        return pipeline_of(source, tuner, trainer, inferrer, never, beam_pipeline_args=BEAM)
"""

WARM = """
    from tfx.components.trainer.executor import GenericExecutor
    from tfx.dsl.components.base.executor_spec import ExecutorClassSpec

    class Custom(GenericExecutor):
        def Do(self, inputs, outputs, properties):
            super().Do(inputs, outputs, properties)
            report_metrics({"custom": 1})

    def create():
        source = spans()
        base = tfx.dsl.Resolver(strategy_class=Newest, model=tfx.dsl.Channel(type=Model)).with_id("Base")
        trainer = trainer_on(source.outputs["examples"], base_model=base.outputs["model"])
        trainer.executor_spec = ExecutorClassSpec(Custom)
        return pipeline_of(source, base, trainer, beam_pipeline_args=BEAM)
"""


@pytest.fixture
def project(empty):
    empty.write("data/span-1/rows.csv", ROWS)
    empty.write("model.py", MODULE)
    feature = 'feature {{ name: "{}" type: INT presence {{ min_fraction: 1 }} shape {{ dim {{ size: 1 }} }} }}'
    empty.write("schema.pbtxt", feature.format("x") + feature.format("label"))
    return empty


def graph_of(store):
    """Each step that succeeded, with the step that made each of its inputs."""
    steps = [step for step in read_steps(store, store.every_execution()) if step.succeeded]
    makers = {
        a.id: f"{step.node}.{key}"
        for step in steps
        for key, made in step.outputs.items()
        for a in made
        if a in step.made()
    }
    return {
        s.node: {key: [makers[a.id] for a in taken] for key, taken in s.inputs.items() if key[0] != "_"} for s in steps
    }


@pytest.mark.parametrize(
    ("pipeline", "second_run"),
    [(ROLLING, set()), (VALIDATED, {"Cache"}), (TUNED, set()), (WARM, {"Base", "Trainer"})],
    ids=["span resolver", "validator and analyzer cache", "tuner and inferrer", "warm start and custom executor"],
)
def test_a_feature_works_as_under_stock_tfx_in_run_sweep_and_promote(project, pipeline, second_run):
    project.pipeline(COMMON + pipeline)
    project.run_stock(store="stock.sqlite", root="stock")
    project.run()
    assert graph_of(project.store) == graph_of(Store.open(project / "stock.sqlite"))
    assert project.run().computed == second_run

    project.experiment(choices("Trainer.hyperparameters.depth", 2, 3), metric="depth", parallelTrialCount=1)
    swept = project.sweep(*(["--until", "BulkInferrer"] if pipeline == TUNED else []))
    assert "CsvExampleGen: computed" not in swept.err
    assert swept.err.count("BulkInferrer: computed") == (2 if pipeline == TUNED else 0)
    best = swept.json["trials"][1]
    assert best["metrics"] == {"score": 1, "depth": 3, "warm": pipeline == WARM} | {
        TUNED: {"units": 4},
        WARM: {"custom": 1},
    }.get(pipeline, {})
    first, second = (project.lineage.why(trial["name"], "Trainer").step for trial in swept.json["trials"])
    assert first.inputs == second.inputs
    assert not project.promote().computed


def test_a_new_span_changes_no_trial_and_a_later_run_takes_it(project):
    project.pipeline(COMMON + ROLLING)
    project.run()
    project.write("data/span-2/rows.csv", ROWS + "2,0\n")
    arrive = "os.makedirs('data/span-3', exist_ok=True); open('data/span-3/rows.csv', 'w').write('x')"
    project.edit("model.py", "    served = tf.Module()", f"    {arrive}\n    served = tf.Module()")
    project.experiment(choices("Trainer.train_args.num_steps", 1, 2), parallelTrialCount=1)

    trials = project.sweep("--allow", "Trainer").json["trials"]
    sources = [project.lineage.trace(trial["model"]).sources for trial in trials]
    assert sorted(sources[0]) == sorted(sources[1]) == [str(project / f"data/span-{n}/rows.csv") for n in (1, 2)]
    assert "span-3/rows.csv is new" in project.refusal("sweep", TOY, "experiment.yaml")


@pytest.mark.slow
def test_beams_worker_processes_can_import_the_module_file(project):
    project.pipeline(
        COMMON + VALIDATED + '    BEAM = ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]'
    )
    assert "Transform" in project.run("--until", "Transform").computed


@pytest.mark.parametrize(
    ("made", "message"),
    [
        ("pipeline_of(spans(), execution_mode=ExecutionMode.ASYNC)", "p is an asynchronous pipeline"),
        ("tfx.dsl.Pipeline('outer', '', components=[pipeline_of(spans())])", "p is a subpipeline"),
        ("pipeline_of(create_container_component('Shell', 'image', ['true'])())", "Shell is a container component"),
    ],
)
def test_what_cannot_work_is_refused_by_name_before_any_step(project, made, message):
    project.pipeline(f"""{COMMON}
    from tfx.dsl.component.experimental.container_component import create_container_component
    from tfx.orchestration.pipeline import ExecutionMode

    def create():
        return {made}
    """)
    assert message in project.refusal("run", TOY)
