"""A score is found where a task has put it."""

import json

import pytest

from kubeflow_adapter import frontends
from kubeflow_adapter.experiment.objective import KATIBS_FORMAT, Objective
from kubeflow_adapter.frontends.kfp import printed, scores
from kubeflow_adapter.frontends.kfp.task import TaskArtifact, TaskResult, Values
from kubeflow_adapter.pipeline.setup import Setup
from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.workspace import choices

V1 = {"metrics": [{"name": "auc-score", "numberValue": "0.5", "format": "PERCENTAGE"}, {"name": "x"}, 3]}


@pytest.mark.parametrize(
    ("file", "content", "expected"),
    [
        ("out", json.dumps({"auc": 0.5, "name": "a", "ok": True, "test": {"f1": 1}}), {"auc": 0.5, "test.f1": 1}),
        ("out", json.dumps(V1), {"auc-score": 0.5}),
        ("out.json", '\ufeff{"metrics": {"auc": 0.5}}\r\n', {"auc": 0.5}),
        ("out/scores.json", '{"auc": 0.5, "logged": 0}', {"auc": 0.5}),
        ("out", "Report\n  Test accuracy: 0.75\rf1=1e-1\r\nrows: many\n", {"Test accuracy": 0.75, "f1": 0.1}),
        ("out", '{"auc": "0.5", "day": "2024-01-01"}', {"auc": 0.5}),
        ("out", "0.25\n", {"out": 0.25}),
        ("out", "a,b\n1,2\n", {}),
        ("out", "[" * 100_000, {}),
        ("out", json.dumps({"auc": 0.5, "pad": "x" * scores.MAX_FILE_BYTES}), {}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_file_of_a_metrics_output_is_read_and_what_is_logged_wins(tmp_path, file, content, expected):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(content)
    artifact = TaskArtifact("system.Metrics", f"{tmp_path}/out", {"logged": 1})
    result = TaskResult(Values({}, {"out": [artifact]}), folders=[str(tmp_path)])
    assert scores.scores_in(result, {}, str) == expected | {"logged": 1}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("2024-01-01T00:00:00Z loss = 1e-3 val-acc=.5, steps=-2", {"loss": 0.001, "val-acc": 0.5, "steps": -2}),
        ("loss=nan accuracy: 0.5 name=", {}),
    ],
)
def test_a_line_is_read_as_katib_reads_it(line, expected):
    assert printed.metrics_in(line, [KATIBS_FORMAT]) == expected


STEPS = """
    @component
    def fit(rate: float, model: Output[Model]) -> dict:
        print("fitted=%.2f" % rate, "shown", rate)
        print("auc={}".format(rate))
        model.metadata.update(auc=rate, layers=3)
        return {"returned": rate}

    @component
    def judge(model: Input[Model], report: Output[Metrics]):
        import json
        found = {"f1": 0.5, "test": {"recall": 0.5}}
        json.dump(found, open(report.path, "w"))

    @component
    def hand_over(model: Input[Model], kept: Output[Model]):
        kept.metadata["auc"] = model.metadata["auc"]

    @component
    def register(model: Input[Model]):
        print(f"fitted={len(model.path)}")

    @dsl.pipeline
    def p(rate: float = 0.5):
        model = fit(rate=rate).outputs["model"]
        judge(model=model), hand_over(model=model), register(model=model)
"""


def test_the_step_that_computes_a_score_gives_it_and_no_later_one_that_repeats_it(light, monkeypatch):
    monkeypatch.chdir(plain.write(light, STEPS).folder)
    objective = Objective("auc", additional=["fitted", "returned", "f1", "test.recall"])
    with frontends.load(Setup(PLAIN).scored_by(objective, [])) as loaded:
        plan = loaded.scored(loaded.plan)
    assert list(plan.givers.values()) == [["fit"], ["fit"], ["fit"], ["judge"], ["judge"]]
    assert {node.id: node.printed.names for node in plan.nodes if node.printed} == {"fit": ["fitted"]}
    assert {node.id for node in plan.nodes if node.is_later} == {"hand-over", "register"}


def test_a_sweep_gets_them_all_also_after_a_run_that_asked_for_none(light):
    plain.write(light, STEPS).run(pipeline=PLAIN)
    others = {"additionalMetricNames": ["fitted", "returned", "test.recall"]}
    light.experiment(choices("rate", 0.5, 0.75), metric="auc", objective=others)
    for trial, rate in zip(light.sweep(pipeline=PLAIN).json["trials"], (0.5, 0.75), strict=True):
        wanted = {"auc": rate, "fitted": rate, "returned": rate, "test.recall": 0.5}
        assert trial["metrics"] == wanted | {"f1": 0.5}


def test_a_filter_reads_a_childs_lines_as_they_come_so_that_a_trial_is_stopped_early(light):
    plain.write(
        light,
        """
        @component
        def fit(level: int):
            import subprocess, time
            for epoch in range(3):
                subprocess.run(["sh", "-c", f"echo 'Val score: {level}.{epoch}' >&2"])
            time.sleep(60 * (level < 5))

        @dsl.pipeline
        def p(level: int = 5):
            fit(level=level)
        """,
    )
    rule = {
        "algorithmName": "medianstop",
        "algorithmSettings": [{"name": n, "value": "1"} for n in ("min_trials_required", "start_step")],
    }

    def write(pattern):
        source = {"source": {"filter": {"metricsFormat": [pattern]}}}
        light.experiment(
            choices("level", 5, 1),
            metric="Val score",
            metricsCollectorSpec=source,
            earlyStopping=rule,
            parallelTrialCount=1,
        )

    write("(Val score: ([0-9.]+)")
    assert "metricsFormat[0]" in light.refusal("sweep", PLAIN, "experiment.yaml")
    write("(Val score): ([0-9.]+)")
    whole, stopped = light.sweep(pipeline=PLAIN).json["trials"]
    assert (whole["metrics"]["Val score"], stopped["state"]) == (5.2, "early_stopped")


@pytest.mark.parametrize("watch", ["on", pytest.param("off", marks=pytest.mark.thorough)])
def test_a_file_that_the_task_has_put_elsewhere_is_each_trials_own(light, watch):
    plain.write(
        light,
        """
        @component
        def fit(level: int, report: Output[Metrics]):
            import json, pathlib
            report.uri = "metrics.json"
            pathlib.Path(report.path).write_text(json.dumps({"score": level}))

        @dsl.pipeline
        def p(level: int = 99):
            fit(level=level)
        """,
    ).variables["KUBEFLOW_ADAPTER_WATCH"] = watch
    light.run(pipeline=PLAIN)
    light.experiment(choices("level", 2, 5))
    assert [trial["metrics"]["score"] for trial in light.sweep(pipeline=PLAIN).json["trials"]] == [2, 5]
