"""The real example, as `make demo` runs it."""

import pytest

from tests.support import browser
from tests.support.workspace import Workspace, output_of

PIPELINE = "pipeline.py:create_pipeline"

pytestmark = [pytest.mark.thorough, pytest.mark.penguins, pytest.mark.xdist_group("penguins")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory, zygote):
    folder = Workspace(tmp_path_factory.mktemp("demo"), zygote)
    folder.cli("init", ".")
    folder.edit("experiment.yaml", "parallelTrialCount: 2", "parallelTrialCount: 3")
    folder.edit("model.py", "    measured =", "    assert type(buckets) is int\n    measured =")
    # Beam and Google's libraries like to call home. Any connection beyond loopback is written down.
    folder.edit("pipeline.py", "HERE =", "import watch_network\n\nHERE =")
    folder.write(
        "watch_network.py",
        """
        import sys

        def note(event, arguments):
            host = arguments[0] if event == "socket.getaddrinfo" else event == "socket.connect" and arguments[1][0]
            if isinstance(host, str) and len(host) > 1 and host not in ("localhost", "127.0.0.1", "::1"):
                open("network.log", "a").write(f"{host}\\n")
                raise OSError("no network")

        sys.addaudithook(note)
    """,
    )
    folder.swept = folder.sweep(pipeline=PIPELINE)
    folder.promoted = folder.cli("promote", PIPELINE, "penguins", "--json")
    return folder


def test_shared_steps_run_once_without_the_network(demo):
    counts = {node: demo.swept.err.count(f" {node}: computed") for node in ("CsvExampleGen", "Transform", "Trainer")}
    assert counts == {"CsvExampleGen": 1, "Transform": 2, "Trainer": 6}
    assert not (demo / "network.log").exists()
    assert "tensorflow" not in demo.swept.err.lower()


def test_the_pushed_model_predicts_the_eval_split_as_the_trial_measured(demo):
    examples = output_of(demo.promoted.steps["CsvExampleGen"])
    printed = demo.python(f"""
        import glob
        import tensorflow as tf
        from model import SPECIES

        records = list(tf.data.TFRecordDataset(glob.glob("{examples}/Split-eval/*"), "GZIP").as_numpy_iterator())
        labels = tf.io.parse_example(records, {{"species": tf.io.FixedLenFeature([], tf.string)}})["species"]
        model = tf.saved_model.load(glob.glob("serving/*")[0])
        guesses = tf.argmax(model.signatures["serving_default"](examples=tf.constant(records))["probabilities"], 1)
        print((tf.gather(SPECIES, guesses) == labels).numpy().mean())
    """)
    trace = demo.lineage.trace(demo / "serving")
    assert float(printed.out) >= 0.9
    assert float(printed.out) == pytest.approx(trace.trial.metrics["accuracy"])
    assert (trace.trial.name, trace.sources) == (demo.swept.json["best"], [str(demo / "data/penguins.csv")])


def test_impact_of_the_csv_lists_every_trials_model_and_the_pushed_one(demo):
    found = demo.cli("impact", "data/penguins.csv", "--json").json
    assert {model["uri"] for model in found["models"]} == {trial["model"] for trial in demo.swept.json["trials"]}
    assert [model["pushed_to"] for model in found["pushed_models"]] == list(map(str, demo.folder.glob("serving/*")))


@pytest.mark.parametrize("width", [1280, 390])
def test_the_report_draws_every_plot_and_answers_clicks_offline(demo, width):
    demo.cli("report", "penguins", "-o", "report.html")
    sweep = demo.lineage.trials("penguins")
    worst = sweep.ranked()[-1]
    with browser.opened(demo / "report.html", width) as page:
        assert browser.drawn(page) == browser.PLOTS - {"importance"}
        assert "too few trials to tell: 6 have a score" in page.inner_text("#importance")
        assert f"promote {PIPELINE} penguins --trial {sweep.best}" in page.inner_text("#best")
        assert {"CsvExampleGen×1", "Transform×2", "Trainer×6", "Pusher×1"} <= set(browser.texts(page, ".graph li"))

        page.click(f"#trials th:text('{worst.name}')")
        lit = {int(box.get_attribute("data-box")) for box in page.locator(".box.lit").all()}
        nodes = ("CsvExampleGen", "StatisticsGen", "SchemaGen", "Transform", "Trainer", "Baseline", "Evaluator")
        steps = [demo.lineage.why(worst.name, node).step for node in nodes]
        assert lit == {step.computed_by.execution_id for step in steps}
        assert all(step.reason in page.inner_text("#steps") for step in steps)
        assert worst.model in page.inner_text("#facts")

        for rates in (["0.0003", "0.003", "0.03"], ["0.03", "0.003", "0.0003"]):
            assert browser.sorted_by(page, "Trainer.custom_config.learning_rate")[::2] == rates
        page.fill("#filter", "0.0003")
        assert page.locator("#trials tbody tr:visible").count() == 2


def test_run_again_it_computes_nothing(demo):
    before = len(demo.store.mlmd.get_executions())
    assert "0 steps computed" in demo.cli("sweep", PIPELINE, "experiment.yaml").out
    assert not demo.cli("promote", PIPELINE, "penguins", "--json").computed
    assert len(demo.store.mlmd.get_executions()) == before


def test_the_candidates_metrics_are_reported_by_slice_and_not_the_baselines(demo):
    demo.write(
        "sliced.py",
        """
        import pipeline
        from kubeflow_adapter.components import ReportEvaluation

        def create():
            plain = pipeline.eval_config()
            plain.slicing_specs.add(feature_keys=["species"])
            pipeline.eval_config = lambda: plain
            made = pipeline.create_pipeline()
            evaluation = next(c for c in made.components if c.id == "Evaluator").outputs["evaluation"]
            reports = [
                ReportEvaluation(evaluation, {"gentoo": "accuracy"}, {"species": 2}),
                ReportEvaluation(evaluation, slice={"species": 2}).with_id("All"),
            ]
            return pipeline.tfx.dsl.Pipeline("penguins", "", None, made.components + reports, enable_cache=True)
    """,
    )
    worst = demo.lineage.trials("penguins").ranked()[-1]
    values = [word for name, value in worst.parameters.items() for word in ("--param", f"{name}={value}")]
    steps = demo.run(*values, pipeline="sliced.py:create").steps

    assert steps["Trainer"]["state"] == "reused"
    assert steps["Evaluator"]["inputs"]["baseline_model"]
    assert steps["Evaluator"]["metrics"]["accuracy"] == [repr(worst.metrics["accuracy"])]
    assert steps["ReportEvaluation"]["metrics"] == {"gentoo": steps["All"]["metrics"]["accuracy-species_2"]}


def test_a_new_column_reruns_transform_and_not_example_gen(demo):
    demo.edit("model.py", '"bands": (bands', '"raw": measured,\n        "bands": (bands')
    result = demo.run("--until", "Trainer", "--param", "Transform.custom_config.buckets=12", pipeline=PIPELINE)
    demo.edit("model.py", '"raw": measured,\n        ', "")
    assert result.computed == {"Transform", "Trainer"}
    assert "model.py:preprocessing_fn changed" in result.steps["Transform"]["reason"]
