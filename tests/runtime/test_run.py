"""`run`: parameters, Resolvers, conditions, metrics and bad input."""

import json

import pytest

from tests.support.workspace import PLAIN, TOY, output_of


def test_a_second_run_reuses_every_step_and_names_who_computed_it(toy):
    first = toy.run(pipeline=PLAIN, KFP_POD_NAME="pod-a")
    second = toy.run(pipeline=PLAIN, KFP_POD_NAME="pod-b")

    assert first.computed == second.nodes("reused") == {"Source", "Load", "Prepare", "Train", "Pusher"}
    train = second.steps["Train"]
    assert (train["pod"], train["computed_by"]["pod"]) == ("pod-b", "pod-a")
    assert train["computed_by"]["execution_id"] == first.steps["Train"]["execution_id"]
    assert train["outputs"] == first.steps["Train"]["outputs"]
    assert train["metrics"] == {"score": ["12.7"]}


def test_without_the_cache_every_executor_runs(toy):
    for options in (["--arg", "cache=false"], ["--arg", "cache=false"], [], ["--no-cache"]):
        assert not toy.run(*options).nodes("reused")
    assert toy.calls()["Train"] == 4


def test_a_failure_names_its_step_and_log_and_nothing_follows(toy):
    toy.write("fail-Prepare", "")
    result = toy.run(status=1)

    failed = result.steps["Prepare"]
    assert "ValueError: Prepare was told to fail" in failed["error"]
    assert "Traceback" in (toy / failed["log"]).read_text()
    assert result.nodes("skipped") == {"Train", "Judge", "Pusher"}
    assert not list((toy / ".kubeflow-adapter/root/Prepare/prepared").iterdir())


def test_until_runs_a_node_and_its_ancestors(toy):
    assert toy.run("--until", "Prepare").computed == {"Source", "Load", "Prepare"}


def test_parameters_take_their_type_also_inside_custom_config(empty):
    empty.pipeline("""
        @component
        def Show(config: Parameter[str], rate: Parameter[float], name: Parameter[str], shown: OutputArtifact[Model]):
            Path(shown.uri, "seen").write_text(repr([json.loads(config), rate, name]))

        def create():
            nested = {"deep": [RuntimeParameter("n", ptype=int), RuntimeParameter("s", default="x", ptype=str)]}
            from tfx.utils import json_utils
            rate, name = RuntimeParameter("rate", ptype=float), RuntimeParameter("name", default="a", ptype=str)
            return pipeline_of(Show(config=json_utils.dumps(nested), rate=rate, name=name))
    """)
    result = empty.run("--param", "n=3", "--param", "rate=1", "--param", "name=007")
    assert (output_of(result.steps["Show"]) / "seen").read_text() == "[{'deep': [3, 'x']}, 1.0, '007']"
    assert "No value or default for n, rate" in empty.refusal("run", TOY)


def test_a_resolver_that_finds_nothing_leaves_optional_inputs_empty(empty):
    empty.pipeline("""
        @component
        def Warm(model: OutputArtifact[Model], base: InputArtifact[Model] = None):
            Path(model.uri, "base").write_text(str(base and base.id))

        @component
        def Needs(base: InputArtifact[Model]):
            pass

        def create():
            latest = tfx.dsl.Resolver(
                strategy_class=tfx.dsl.experimental.LatestArtifactStrategy, model=tfx.dsl.Channel(type=Model)
            ).with_id("Latest")
            return pipeline_of(latest, Warm(base=latest.outputs["model"]), Needs(base=latest.outputs["model"]))
    """)
    first, second = empty.run(), empty.run()
    assert first.computed == {"Latest", "Warm"}
    assert first.steps["Needs"]["reason"] == "Latest gave nothing for its input base"
    assert (output_of(first.steps["Warm"]) / "base").read_text() == "None"
    assert (output_of(second.steps["Warm"]) / "base").read_text() == "1"
    assert "Needs" in second.computed


def test_conditions_and_placeholders_follow_a_steps_output(empty):
    empty.pipeline("""
        @component
        def Count(n: Parameter[int]) -> OutputDict(count=int):
            return {"count": n}

        @component
        def Use(n: Parameter[int], model: OutputArtifact[Model]):
            Path(model.uri, "n").write_text(repr(n))

        def create():
            count = Count(n=RuntimeParameter("n", ptype=int))
            value = count.outputs["count"].future()[0].value
            with tfx.dsl.Cond(value > 1):
                use = Use(n=value)
            return pipeline_of(count, use)
    """)
    skipped = empty.run("--param", "n=1")
    assert skipped.steps["Use"]["state"] == "skipped"
    assert "its condition is false" in empty.cli("why", skipped.json["run_id"], "Use").out
    assert (output_of(empty.run("--param", "n=2").steps["Use"]) / "n").read_text() == "2"
    assert not empty.run("--param", "n=2").computed


def test_metrics_are_exact_text_for_a_plain_client(empty):
    empty.pipeline("""
        import multiprocessing
        import numpy

        @component
        def Report():
            for value in (-7.53e-05, 1.2e-09, float("nan"), 2**60 + 1, numpy.float32(0.5)):
                report_metrics({"m": value})
            child = multiprocessing.Process(target=report_metrics, args=({"from child": 1},))
            child.start()
            child.join()

        def create():
            return pipeline_of(Report())
    """)
    empty.run()
    (execution,) = empty.store.every_execution()
    assert json.loads(execution.text("kubeflow_adapter_metrics")) == {
        "m": ["-7.53e-05", "1.2e-09", "nan", "1152921504606846977", "0.5"],
        "from child": ["1"],
    }


def test_code_that_reports_metrics_runs_under_stock_tfx(toy):
    toy.run_stock()
    assert toy.calls()["Train"] == 1
    assert list((toy / "serving").iterdir())


def test_python_runner_keeps_an_in_memory_store_and_raises_on_failure(toy):
    result = toy.python("""
        import pathlib, pipeline
        from kubeflow_adapter import AdapterError, Lineage, LocalDagRunner

        runner = LocalDagRunner(":memory:", "root")
        runner.run(pipeline.plain())
        again = runner.run(pipeline.plain(), {"rate": 1})
        print([step.state for step in again.steps], len(Lineage(runner.store).trace("serving").steps))
        pathlib.Path("fail-Train").touch()
        try:
            runner.run(pipeline.plain(), {"rate": 2})
        except AdapterError as error:
            print(error.result.failure.node)
    """)
    assert result.out.splitlines() == ["['reused', 'reused', 'reused', 'executed', 'executed'] 5", "Train"]
    assert not (toy / ".kubeflow-adapter").exists()


def test_questions_find_a_store_that_only_the_pipeline_names(toy):
    run_id = toy.run("--arg", "store=own.sqlite", "--arg", "root=own").json["run_id"]
    assert (toy / "own.sqlite").exists()
    assert json.loads(toy.cli("why", run_id, "Train", "--json").out)["step"]["state"] == "executed"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.py:create"], "There is no file missing.py"),
        (["pipeline.py"], "gives no runner a pipeline"),
        (["pipeline.py:crate"], "Did you mean create?"),
        (["pipeline.py:HERE"], "gives a PosixPath"),
        (["no_such_module:create"], "No module named 'no_such_module'"),
        (["broken.py:create"], "broken.py, line 1"),
        ([TOY, "--param", "rat=1"], "Its RuntimeParameters: buckets, rate"),
        ([TOY, "--param", "buckets=1.5"], "takes a whole number"),
        ([TOY, "--param", "rate=0,5"], "Write a decimal point"),
        ([TOY, "--param", "rate"], "is not NAME=VALUE"),
        ([TOY, "--force", "Trian"], "Did you mean Train?"),
        ([TOY, "--until", "Nowhere"], "has no node Nowhere"),
        ([TOY, "--root", "pipeline.py/root"], "is no writable folder"),
        ([TOY, "--store", "redis://x"], "has the unknown scheme redis"),
        ([TOY, "--store", "helpers.py"], "Check that it is a SQLite file"),
        ([TOY, "--env", "1BAD=x"], "'1BAD' is not a variable name"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(toy, arguments, message):
    toy.write("broken.py", "1 / 0")
    assert message in toy.refusal("run", *arguments)
    assert not (toy / ".kubeflow-adapter").exists()
