"""TFX's own `penguin_pipeline_local`, as it is installed."""

import csv
from importlib import resources
from pathlib import Path

import pytest
import yaml

from kubeflow_adapter.code_digest.modules import file_of
from tests.support.workspace import choices

EXAMPLE = Path(file_of("tfx", None)).parent / "examples/penguin"
FEATURES = ("culmen_length_mm", "culmen_depth_mm", "flipper_length_mm", "body_mass_g")


def write_data(workspace):
    """The installed package has no data. The example wants species as numbers, and features from 0 to 1."""
    text = resources.files("kubeflow_adapter.examples").joinpath("penguins/data/penguins.csv").read_text()
    rows = list(csv.DictReader(text.replace("bill_", "culmen_").splitlines()))
    rows = [row for row in rows if all(row[name] not in ("", "NA") for name in FEATURES)]
    species = sorted({row["species"] for row in rows})
    columns = [[species.index(row["species"]) for row in rows]]
    for values in ([float(row[name]) for row in rows] for name in FEATURES):
        columns.append([(value - min(values)) / (max(values) - min(values)) for value in values])
    lines = [("species", *FEATURES), *zip(*columns, strict=True)]
    workspace.write("data/labelled/penguins.csv", "".join(",".join(map(str, line)) + "\n" for line in lines))


@pytest.mark.slow
def test_it_is_swept_and_promoted(empty):
    write_data(empty)
    arguments = {
        "pipeline_name": "penguin",
        "pipeline_root": str(empty / "root"),
        "data_root": str(empty / "data"),
        "module_file": str(EXAMPLE / "penguin_utils_keras.py"),
        "accuracy_threshold": 0.1,
        "serving_model_dir": str(empty / "serving"),
        "metadata_path": str(empty / "metadata.db"),
        "beam_pipeline_args": ["--direct_running_mode=multi_processing", "--direct_num_workers=0"],
        "enable_transform_input_cache": True,
        **dict.fromkeys(("enable_tuning", "enable_bulk_inferrer", "enable_example_diff"), False),
        **dict.fromkeys(("user_provided_schema_path", "examplegen_input_config", "resolver_range_config")),
        "examplegen_range_config_date": None,
    }
    empty.write("arguments.yaml", yaml.safe_dump(arguments))
    empty.experiment(choices("Trainer.train_args.num_steps", 20, 100), metric="sparse_categorical_accuracy")
    pipeline = f"{EXAMPLE}/penguin_pipeline_local.py:create_pipeline"

    swept = empty.sweep("--args-file", "arguments.yaml", pipeline=pipeline)
    assert [trial["state"] for trial in swept.json["trials"]] == ["succeeded"] * 2
    counts = {node: swept.err.count(f" {node}: computed") for node in ("CsvExampleGen", "Transform", "Trainer")}
    assert (counts, "is a source" in swept.err) == ({"CsvExampleGen": 1, "Transform": 1, "Trainer": 2}, False)
    assert not (empty / "serving").exists()

    assert empty.promote("--args-file", "arguments.yaml", pipeline=pipeline).computed >= {"Pusher"}
    traced = empty.cli("trace", "serving", "--json")
    assert traced.steps["Trainer"]["computed_by"]["trial"] == swept.json["best"]


def test_a_flag_of_the_users_may_have_the_name_of_one_that_we_give_to_beam(empty):
    empty.write("data/rows.csv", "n\n1\n2\n3\n")
    empty.pipeline("""
        from absl import flags
        flags.DEFINE_enum("runner", "DirectRunner", ["DirectRunner"], "")

        def create():
            return pipeline_of(tfx.components.CsvExampleGen(input_base=os.path.abspath("data")))
    """)
    assert empty.run().computed == {"CsvExampleGen"}
