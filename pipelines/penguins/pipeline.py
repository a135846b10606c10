"""An ordinary TFX pipeline. The Experiment names its plain values by path, so it needs no edit."""

from pathlib import Path

import tensorflow_model_analysis as tfma
from tfx import v1 as tfx

HERE = Path(__file__).parent


def create_pipeline(
    data: str = str(HERE / "data"), serving: str = str(HERE / "serving"), root: str = ""
) -> tfx.dsl.Pipeline:
    example_gen = tfx.components.CsvExampleGen(input_base=data)
    examples = example_gen.outputs["examples"]
    statistics_gen = tfx.components.StatisticsGen(examples=examples)
    schema_gen = tfx.components.SchemaGen(statistics=statistics_gen.outputs["statistics"])
    transform = tfx.components.Transform(
        examples=examples,
        schema=schema_gen.outputs["schema"],
        module_file=str(HERE / "model.py"),
        custom_config={"buckets": 8},
        disable_statistics=True,
    )
    trainer = tfx.components.Trainer(
        examples=transform.outputs["transformed_examples"],
        transform_graph=transform.outputs["transform_graph"],
        module_file=str(HERE / "model.py"),
        train_args=tfx.proto.TrainArgs(num_steps=200),
        custom_config={"learning_rate": 0.01},
    )
    baseline = tfx.dsl.Resolver(
        strategy_class=tfx.dsl.experimental.LatestBlessedModelStrategy,
        model=tfx.dsl.Channel(type=tfx.types.standard_artifacts.Model),
        model_blessing=tfx.dsl.Channel(type=tfx.types.standard_artifacts.ModelBlessing),
    ).with_id("Baseline")
    evaluator = tfx.components.Evaluator(
        examples=transform.outputs["transformed_examples"],
        model=trainer.outputs["model"],
        baseline_model=baseline.outputs["model"],
        eval_config=eval_config(),
    )
    pusher = tfx.components.Pusher(
        model=trainer.outputs["model"],
        model_blessing=evaluator.outputs["blessing"],
        push_destination=tfx.proto.PushDestination(filesystem={"base_directory": serving}),
    )
    return tfx.dsl.Pipeline(
        pipeline_name="penguins",
        pipeline_root=root,
        components=[example_gen, statistics_gen, schema_gen, transform, trainer, baseline, evaluator, pusher],
        enable_cache=True,
    )


def eval_config() -> tfma.EvalConfig:
    """Bless a model that is 90% accurate, and no worse than the last one."""
    accuracy = tfma.MetricConfig(
        class_name="SparseCategoricalAccuracy",
        config='{"name": "accuracy"}',
        threshold=tfma.MetricThreshold(
            value_threshold={"lower_bound": {"value": 0.9}},
            change_threshold={"direction": "HIGHER_IS_BETTER", "absolute": {"value": -1e-10}},
        ),
    )
    return tfma.EvalConfig(
        model_specs=[tfma.ModelSpec(signature_name="transformed", label_key="species")],
        slicing_specs=[tfma.SlicingSpec()],
        metrics_specs=[tfma.MetricsSpec(metrics=[accuracy])],
    )
