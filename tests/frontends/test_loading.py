"""A pipeline is loaded as its own launcher would load it, and loading never runs it."""

import textwrap

import pytest

from tests.support.workspace import PRELUDE, TOY, choices, output_of

FIT = """
@component
def Fit(model: OutputArtifact[Model], rate: Parameter[float], note: Parameter[str] = ""):
    Path(model.uri, "note").write_text(note)
    Path("ran").touch()
    report_metrics({"score": rate})
"""
LOCAL = "tfx.orchestration.LocalDagRunner()"


def write(workspace, text, name="pipeline.py", head=""):
    workspace.write(name, head + "\n" + PRELUDE + FIT + textwrap.dedent(text))
    workspace.experiment(choices("Fit.rate", 1))


def note_of(result):
    return (output_of(result.steps["Fit"]) / "note").read_text()


@pytest.mark.parametrize(
    ("ending", "reference"),
    [
        (f"{LOCAL}.run(flow)", "pipeline.py:flow"),
        (f"{LOCAL}.run(pipeline=flow)", "pipeline.py"),
        (f"def main():\n    {LOCAL}.run(flow)\nif __name__ == '__main__':\n    main()", "pipeline.py"),
        (
            f"from absl import app\nif __name__ == '__main__':\n    app.run(lambda _: {LOCAL}.run(flow))",
            "pipeline.py",
        ),
        (f"def launch():\n    {LOCAL}.run(flow)\n    Path('deployed').touch()", "pipeline.py:launch"),
        ("from tfx.orchestration.beam.beam_dag_runner import BeamDagRunner\nBeamDagRunner().run(flow)", "pipeline.py"),
        ("import kubeflow_adapter\nkubeflow_adapter.LocalDagRunner().run(flow)", "pipeline.py"),
        (
            "class Own(tfx.orchestration.LocalDagRunner):\n    def run(self, p):\n        Path('ran').touch()\n"
            "Own().run(flow)",
            "pipeline.py",
        ),
    ],
    ids=["top level", "by keyword", "main block", "absl", "factory", "Beam", "ours", "their own"],
)
def test_a_runner_only_hands_over_its_pipeline(empty, ending, reference):
    deploy = "" if "def launch" in ending or "__main__" in ending else "\nPath('deployed').touch()"
    write(empty, f"flow = pipeline_of(Fit(rate=0.5))\n{ending}{deploy}")
    before = sorted(empty.folder.rglob("*"))
    assert empty.sweep("--dry-run", pipeline=reference).json["per_trial"] == {"Fit": ["Fit.rate"]}
    assert sorted(empty.folder.rglob("*")) == before


def test_an_exported_notebooks_context_hands_over_its_components(empty):
    write(
        empty,
        """
        from tfx.orchestration.experimental.interactive.interactive_context import InteractiveContext

        @component
        def Check(model: InputArtifact[Model]):
            pass

        context = InteractiveContext()
        fit = Fit(rate=0.5)
        context.run(fit)
        context.run(Check(model=fit.outputs["model"]))
        print(os.listdir(fit.outputs["model"].get()[0].uri))
        """,
    )
    assert empty.run(pipeline="pipeline.py").computed == {"Fit", "Check"}


def test_after_loading_a_runner_runs_again(empty):
    write(
        empty,
        """
        store = tfx.orchestration.metadata.sqlite_metadata_connection_config("store.sqlite")
        flow = tfx.dsl.Pipeline("p", "outputs", store, [Fit(rate=1.0)])
        """,
    )
    empty.python("""
        import os
        from kubeflow_adapter import LocalDagRunner

        LocalDagRunner().run("pipeline.py:flow")
        os.remove("ran")
        import pipeline
        pipeline.tfx.orchestration.LocalDagRunner().run(pipeline.flow)
    """)
    assert (empty / "ran").exists()


@pytest.mark.parametrize("order", [1, -1])
def test_a_side_effect_holds_in_any_order_of_declarations_even_after_the_runner_call(empty, order):
    calls = ["declare(deploy, env=['REGION'])", "declare(Deploy, side_effects=True)"][::order]
    write(
        empty,
        f"""
        @component
        def Deploy(model: InputArtifact[Model]):
            pass

        fit = Fit(rate=0.5)
        deploy = Deploy(model=fit.outputs["model"])
        {calls[0]}
        {LOCAL}.run(pipeline_of(fit, deploy))
        {calls[1]}
        """,
    )
    assert list(empty.sweep("--dry-run", pipeline="pipeline.py").json["on_promote"]) == ["Deploy"]


@pytest.mark.parametrize(
    ("file", "statement", "packages"),
    [
        ("app/flow.py", "from settings import NOTE", []),
        ("app/flow.py", "from settings import NOTE", [".", "app"]),
        ("app/flow.py", "from app.settings import NOTE", []),
        ("app/flow.py", "from app.settings import NOTE", [".", "app"]),
        ("app/flow.py", "from .settings import NOTE", ["app"]),
        ("app/app.py", "from app.settings import NOTE", []),
        ("app/flows/flow.py", "from app.settings import NOTE", ["app", "app/flows"]),
    ],
)
def test_imports_resolve_as_they_do_for_the_projects_own_launcher(empty, file, statement, packages):
    empty.write("app/settings.py", "NOTE = 'found'")
    write(empty, "flow = pipeline_of(Fit(rate=0.5, note=NOTE))", file, head=statement)
    for folder in packages:
        empty.write(f"{folder}/__init__.py", "")
    assert note_of(empty.run(pipeline=f"{file}:flow")) == "found"


FLAGS = """
    import argparse, sys
    from absl import flags

    parser = argparse.ArgumentParser()
    parser.add_argument("--json", default="argparse")
    flags.DEFINE_string("log_dir", "absl", "A library has a flag of this name too.")
    NOTE = f"{parser.parse_args().json} {flags.FLAGS.log_dir} {len(sys.argv)}"

    def create():
        return pipeline_of(Fit(rate=0.5, note=NOTE), beam_pipeline_args=["--sdk_container_image=own"])
"""


def test_the_file_sees_none_of_our_arguments_under_any_command(empty):
    write(empty, FLAGS)
    assert note_of(empty.run()) == "argparse absl 1"
    (trial,) = empty.sweep().json["trials"]
    assert (empty / trial["model"] / "note").read_text() == "argparse absl 1"
    assert empty.promote().nodes("reused") == {"Fit"}
    empty.cli("init", "first", "--from", TOY)


def test_a_parameter_may_be_named_like_one_of_tfxs(empty):
    empty.pipeline("""
        @component
        def Fit(module_file: Parameter[str], push_destination: Parameter[str], hyperparameters: Parameter[str]):
            report_metrics({"score": len(module_file + push_destination + hyperparameters)})

        def create():
            return pipeline_of(Fit(module_file="a", push_destination="bb", hyperparameters="ccc"))
    """)
    empty.experiment(choices("Fit.hyperparameters", "dddd"))
    assert empty.sweep().json["trials"][0]["metrics"] == {"score": 7}


def test_a_factory_may_give_components_and_the_cache_can_be_turned_on(empty):
    write(
        empty,
        """
        def steps():
            return [Fit(rate=0.5)]

        def create():
            return pipeline_of(*steps(), enable_cache=False)
        """,
    )
    assert [empty.run(pipeline="pipeline.py:steps").computed for _ in range(2)] == [{"Fit"}, set()]
    assert "--cache" in empty.refusal("sweep", TOY, "experiment.yaml")
    assert [empty.run(*options).computed for options in (["--cache"], ["--cache"], [])] == [{"Fit"}, set(), {"Fit"}]


@pytest.mark.parametrize(
    ("written", "read"),
    [({"rate": 1, "units": 8}, {"rate": 0.25, "units": 8}), ({"values": {"rate": 1}}, {"values": {"rate": 0.25}})],
    ids=["flat", "as a Tuner writes them"],
)
def test_hyperparameters_keep_the_shape_that_the_trainer_reads(empty, written, read):
    empty.write("data/Split-train/rows", "")
    empty.write("model.py", "def run_fn(a):\n    open(a.serving_model_dir, 'w').write(repr(a.hyperparameters))")
    empty.pipeline(f"""
        @component
        def Choose(best: OutputArtifact[tfx.types.standard_artifacts.HyperParameters]):
            Path(best.uri, "chosen.json").write_text(json.dumps({written}))

        def create():
            data = tfx.dsl.Importer("data", Examples, properties={{"split_names": '["train", "eval"]'}}).with_id("Data")
            choose = Choose()
            given = {{"examples": data.outputs["result"], "hyperparameters": choose.outputs["best"]}}
            return pipeline_of(data, choose, tfx.components.Trainer(module_file="model.py", **given))
    """)
    trainer = empty.run("--param", "Trainer.hyperparameters.rate=0.25").steps["Trainer"]
    assert (output_of(trainer, "model") / "Format-Serving").read_text() == repr(read)
