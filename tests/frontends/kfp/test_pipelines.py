"""A plain KFP pipeline through every command, and what is in the key of its tasks."""

import subprocess
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.support import plain, servers
from tests.support.plain import PLAIN, value_of
from tests.support.workspace import choices, output_of

MARK = '.set_env_variable("KUBEFLOW_ADAPTER_DEPLOY", "true")'
COMPILE = "import pipeline; from kfp import compiler; compiler.Compiler().compile(pipeline.toy, 'toy.yaml')"


@pytest.fixture
def toy(light):
    return plain.with_toy(light)


def served(workspace):
    return float((workspace / "served").read_text())


@pytest.mark.parametrize("pipeline", [PLAIN, "toy.yaml"])
def test_a_grid_shares_its_steps_and_the_winner_is_served_traced_and_rolled_back(toy, pipeline):
    toy.python(COMPILE)
    toy.experiment(parallelTrialCount=3)
    swept = toy.sweep(pipeline=pipeline, TOY_SECONDS="0.2").json
    assert toy.calls() == {"load": 1, "prepare": 2, "train": 6}
    assert sorted(trial["metrics"]["score"] for trial in swept["trials"]) == pytest.approx(
        [12.8, 12.9, 13, 13.8, 13.9, 14]
    )

    toy.edit(PLAIN, "repr(size", "repr(100 + size")
    assert (toy.promote(pipeline=pipeline).computed, served(toy)) == ({"deploy"}, 14)
    trace = toy.cli("trace", "served", "--json").json
    assert (trace["trial"]["name"], trace["sources"]) == (swept["best"], [str(toy / "data/number")])
    assert not toy.promote(pipeline=pipeline).computed

    worst = min(swept["trials"], key=lambda trial: trial["metrics"]["score"])
    toy.promote("--trial", worst["name"], pipeline=pipeline)
    assert served(toy) == 12.8
    toy.cli("rollback", pipeline)
    assert served(toy) == 14

    toy.cli("report", "tuning", "-o", "report.html")
    assert "prepare" in toy.cli("why", worst["name"], "prepare").out
    toy.cli("gc", "--keep-best", 1, "--yes")
    kept = {trial["name"] for trial in swept["trials"] if Path(trial["model"]).exists()}
    assert kept == {swept["best"], worst["name"]}


def test_source_and_compiled_yaml_share_results(toy):
    toy.python(COMPILE)
    assert len(toy.run(pipeline=PLAIN).computed) == 5
    assert not toy.run(pipeline="toy.yaml").computed


def test_from_python_a_pipeline_that_no_file_defines_is_run_and_tuned(toy):
    toy.write("script.py", (toy / PLAIN).read_text())
    toy.python("""
        import script
        from kfp import components, compiler
        from kubeflow_adapter import LocalDagRunner, search, tune

        result = LocalDagRunner().run(script.toy, {"buckets": 3}, until="prepare")
        assert result["prepare"].outputs["Output"][0].value == 15
        compiler.Compiler().compile(script.toy, "toy.yaml")
        loaded = components.load_component_from_file("toy.yaml")
        space = {"buckets": search.int(3, 4)}
        swept = tune(loaded, name="t", parameters=space, objective_metric_name="score", algorithm_name="grid")
        assert [trial.metrics["score"] for trial in swept.trials] == [14.9, 15.9]
    """)
    assert toy.calls()["train"] == 2


@pytest.mark.parametrize(
    ("old", "new", "computed"),
    [
        ("+ buckets", "+ buckets  # A comment.", set()),
        ("rate=rate)", "rate=rate).set_cpu_limit('2').set_display_name('Fit')", set()),
        ("+ buckets", "* buckets", {"prepare", "train"}),
        ("@component\ndef train", "@component(base_image='other')\ndef train", {"train"}),
        ("@component\ndef train", "@component(packages_to_install=['numpy'])\ndef train", {"train"}),
        ("rate=rate)", "rate=rate).set_env_variable('A', 'b')", {"train"}),
        ('{"depth": 2}', '{"depth": 3}', {"train"}),
        ("Dataset).output)", 'Dataset, metadata={"a": 1}).output)', {"importer", "load"}),
    ],
)
def test_an_edit_reruns_only_what_it_reaches(toy, old, new, computed):
    toy.run("--isolated", pipeline=PLAIN)
    toy.edit(PLAIN, old, new)
    assert toy.run("--isolated", pipeline=PLAIN).computed == computed


@pytest.mark.parametrize("setting", ["", ".set_env_variable('OWN', 'process')"], ids=["forked", "new interpreter"])
def test_what_a_task_reads_beyond_its_inputs_counts(light, setting):
    plain.write(
        light,
        f"""
        @component
        def gather(folder: str) -> str:
            import importlib, os
            from pathlib import Path
            import helpers

            files = [path.read_text() for path in sorted(Path(folder).glob("*.txt"))]
            return " ".join([*files, helpers.WORD, importlib.import_module("la" + "te").WORD, os.environ["MODE"]])

        @dsl.pipeline
        def p():
            gather(folder="notes"){setting}
        """,
    )
    files = {"notes/1.txt": "a", "helpers.py": "WORD = 'b'", "late.py": "WORD = 'c'"}
    for name, text in files.items():
        light.write(name, text)

    def gathered(mode="d"):
        step = light.run(pipeline=PLAIN, MODE=mode).steps["gather"]
        return step["state"], value_of(step)

    assert [gathered(), gathered()] == [("executed", "a b c d"), ("reused", "a b c d")]
    for name, text, value in [
        ("notes/2.txt", "e", "a e b c d"),
        ("notes/1.txt", "f", "f e b c d"),
        ("helpers.py", "WORD = 'g'", "f e g c d"),
        ("late.py", "WORD = 'h'", "f e g h d"),
    ]:
        light.write(name, text)
        assert gathered() == ("executed", value)
    assert gathered("i") == ("executed", "f e g h i")


def test_changed_data_and_lost_outputs_are_seen(toy):
    first = toy.run("--isolated", pipeline=PLAIN)
    output_of(first.steps["train"], "model").unlink()
    assert toy.run("--isolated", pipeline=PLAIN).computed == {"train"}
    toy.write("data/number", "13")
    assert value_of(toy.run("--isolated", pipeline=PLAIN).steps["prepare"]) == 14


def test_a_task_with_caching_off_is_computed_in_every_run(toy):
    toy.edit(PLAIN, "buckets=buckets)", "buckets=buckets).set_caching_options(False)")
    runs = [toy.run("--isolated", *options, pipeline=PLAIN).computed for options in ([], [], ["--cache"])]
    assert runs[1:] == [{"prepare"}] * 2


def test_parameters_name_inputs_and_constants(toy):
    assert toy.run("--isolated", "--param", "train.config.depth=5", pipeline=PLAIN).steps["train"]["metrics"][
        "depth"
    ] == ["5"]
    assert value_of(toy.run("--isolated", "--arg", "buckets=4", pipeline=PLAIN).steps["prepare"]) == 16
    for parameter, words in {
        "train.rate=1": "Set the pipeline's input rate",
        "train.rat=1": "Did you mean rate?",
        "train.config.width=1": "train.config has no width",
        "bucket=1": "Did you mean buckets?",
        "buckets=1.5": "whole number",
    }.items():
        assert words in toy.refusal("run", PLAIN, "--param", parameter)


@pytest.mark.parametrize("setting", ["", ".set_retry(1)"], ids=["forked", "new interpreter"])
def test_a_task_reports_each_epoch_and_is_stopped_early(light, setting):
    plain.write(
        light,
        f"""
        @component
        def fit(level: int) -> NamedTuple("Out", size=int):
            from kubeflow_adapter import report_metrics

            for epoch in range(4):
                report_metrics({{"score": level}})
                print("epoch", level, file=open("calls.log", "a"), flush=True)
            return (level * 2,)

        @dsl.pipeline
        def p():
            fit(level=1){setting}
        """,
    )
    settings = [{"name": "min_trials_required", "value": "2"}, {"name": "start_step", "value": "2"}]
    stopping = {"algorithmName": "medianstop", "algorithmSettings": settings}
    light.experiment(choices("fit.level", 9, 8, 1), parallelTrialCount=1, earlyStopping=stopping)
    trials = light.sweep(pipeline=PLAIN).json["trials"]
    assert [trial["state"] for trial in trials] == ["succeeded", "succeeded", "early_stopped"]
    assert (trials[0]["metrics"], light.calls()["epoch"]) == ({"score": 9, "size": 18, "fit.size": 18}, 9)


def test_the_number_that_the_pipeline_returns_is_a_metric_and_a_wrong_objective_is_refused(light):
    plain.write(
        light,
        """
        @component
        def add(a: float) -> float:
            return a + 1

        @dsl.pipeline
        def p(start: float = 0) -> float:
            first = add(a=start)
            add(a=first.output)
            return first.output
        """,
    )
    light.experiment(choices("start", 5), metric="Output")
    assert light.sweep(pipeline=PLAIN).json["trials"][0]["metrics"] == {"Output": 6, "add.Output": 6}
    light.experiment(choices("start", 5), metric="accuracy", name="other")
    assert "Its tasks give: Output, add.Output, add-2.Output" in light.refusal("sweep", PLAIN, "experiment.yaml")


def test_a_deploy_task_is_marked_by_name_or_in_code_and_an_unmarked_one_waits_too(toy):
    def preview(pipeline, *options):
        return toy.sweep("--dry-run", *options, pipeline=pipeline).json

    toy.edit(PLAIN, MARK, "")
    assert preview(PLAIN)["on_promote"] == {"deploy": "the score does not need it"}
    assert "Did you mean deploy?" in toy.refusal("sweep", PLAIN, "experiment.yaml", "--deploy", "deplo")
    toy.experiment(choices("buckets", 1))
    toy.sweep("--deploy", "deploy", pipeline=PLAIN)
    assert not (toy / "served").exists()
    assert (toy.promote(pipeline=PLAIN).computed, served(toy)) == ({"deploy"}, 12.9)

    original = (toy / PLAIN).read_text()
    for old, new in [
        ("    deploy(model=", "    (lambda **k: declare(deploy(**k), side_effects=True))(model="),
        ("@dsl.pipeline", "declare(deploy, side_effects=True)\n@dsl.pipeline"),
    ]:
        toy.write(PLAIN, "from kubeflow_adapter import declare\n" + original.replace(old, new))
        toy.python(COMPILE)
        assert preview("toy.yaml")["on_promote"] == {"deploy": "it has side effects, so it waits for promote"}


def test_promote_takes_over_a_loop_and_fails_if_a_condition_holds_the_deploy_task_back(light):
    plain.write(
        light,
        f"""
        @component
        def fit(fold: int, level: int) -> int:
            import random
            return level * 1000 + random.randrange(1000)

        @component
        def score(values: list) -> NamedTuple("Out", score=int):
            return (sum(values),)

        @component
        def ship(values: list):
            open("served", "w").write(str(sum(values)))

        @component
        def tell():
            print("tell 0", file=open("calls.log", "a"))

        @dsl.pipeline
        def p(level: int = 0):
            with dsl.ExitHandler(tell()):
                with dsl.ParallelFor([1, 2]) as fold:
                    fitted = fit(fold=fold, level=level).set_caching_options(False)
                scored = score(values=dsl.Collected(fitted.output))
                with dsl.If(scored.outputs["score"] >= 2000):
                    ship(values=dsl.Collected(fitted.output)){MARK}
        """,
    )
    light.experiment(choices("level", 0, 1))
    low, high = light.sweep(pipeline=PLAIN).json["trials"]
    assert (light.calls()["tell"], (light / "served").exists()) == (0, False)
    assert (
        "ship was skipped, because its condition is false"
        in light.promote("--trial", low["name"], pipeline=PLAIN, status=1).err
    )
    light.promote("--trial", low["name"], "--deploy", "tell", pipeline=PLAIN, status=1)
    assert (light.promote(pipeline=PLAIN).computed, served(light)) == ({"ship", "tell"}, high["metrics"]["score"])


def write_wheel(folder, version):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"greeting-{version}-py3-none-any.whl", "w") as wheel:
        info = f"greeting-{version}.dist-info"
        wheel.writestr("greeting.py", f"VERSION = {version}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: greeting\nVersion: {version}\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "greeting.py,,\n")


@pytest.mark.thorough
def test_packages_go_into_an_environment_that_is_made_once_and_counts(light):
    plain.write(
        light,
        """
        @component(packages_to_install=["greeting", "numpy"])
        def greet(n: int) -> int:
            import greeting, numpy
            return int(numpy.int64(greeting.VERSION))

        @dsl.pipeline
        def p():
            greet(n=1)
        """,
    )
    light.variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(light / "wheels")}
    assert "pip could not install greeting, numpy" in light.run(pipeline=PLAIN, status=1).err

    def greeted(*options):
        step = light.run(*options, pipeline=PLAIN).steps["greet"]
        return step["state"], value_of(step)

    write_wheel(light / "wheels", 1)
    assert [greeted(), greeted()] == [("executed", 1), ("reused", 1)]
    write_wheel(light / "wheels", 2)
    assert greeted("--param", "greet.n=2") == ("executed", 1)
    light.python("import importlib.util; assert importlib.util.find_spec('greeting') is None")
    subprocess.run(["rm", "-r", light / ".kubeflow-adapter/environments"], check=True)
    assert greeted() == ("executed", 2)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("silent()", "silent has no command"),
        ("kubernetes.mount_pvc(first(), 'claim', '/kfa-data')", "first-2 mounts the claim claim at /kfa-data"),
        ("first(text='{{$.pipeline_job_create_time_utc}}')", "uses {{$.pipeline_job_create_time_utc}}"),
    ],
)
def test_what_cannot_run_here_is_refused_before_any_step(light, task, words):
    plain.write(
        light,
        f"""
        from kfp import kubernetes

        @dsl.container_component
        def silent():
            return dsl.ContainerSpec("localhost/image")

        @component
        def first(text: str = ""):
            open("ran", "w")

        @dsl.pipeline
        def p():
            before = first()
            {task}.after(before)
        """,
    )
    assert words in light.refusal("run", PLAIN)
    assert not (light / "ran").exists()


def test_loading_submits_and_runs_nothing(toy):
    source = (toy / PLAIN).read_text()
    client = "import kfp\nclient = kfp.Client(host='http://127.0.0.1:9')\n"
    submit = "client.create_run_from_pipeline_func(toy)\nopen('submitted', 'w')\n"
    for text in (client + source + submit, f"{source}if __name__ == '__main__':\n    open('submitted', 'w')\n"):
        toy.write(PLAIN, text)
        assert toy.sweep("--dry-run", pipeline=PLAIN).json["shared"] == ["importer", "load"]
    assert not (toy / "submitted").exists()


def test_a_file_that_is_no_compiled_pipeline_is_refused_and_one_as_people_save_it_is_not(toy):
    toy.python(COMPILE)
    text = (toy / "toy.yaml").read_text()
    spec = yaml.safe_load(text)
    resource = yaml.safe_dump({"kind": "PipelineVersion", "spec": {"pipelineSpec": spec}})
    toy.run("--isolated", pipeline="toy.yaml")
    for saved in ("\ufeff" + text.replace("\n", "\r\n"), f"---\n{text}\n---\n", resource):
        (toy / "saved.YML").write_bytes(saved.encode())
        assert not toy.run("--isolated", pipeline="saved.YML").computed
    del spec["components"]["comp-train"]
    for wrong, words in {
        "kind: Workflow": "KFP v1",
        (toy / "experiment.yaml").read_text(): "Give the pipeline first",
        "": "not one compiled KFP v2 pipeline",
        yaml.safe_dump(spec): "it lacks 'comp-train'",
    }.items():
        (toy / "wrong.yaml").write_text(wrong)
        assert words in toy.refusal("run", "wrong.yaml")


def test_init_writes_an_experiment_for_a_plain_pipeline(toy):
    (toy / "experiment.yaml").unlink()
    toy.cli("init", ".", "--from", PLAIN)
    spec = yaml.safe_load((toy / "experiment.yaml").read_text())["spec"]
    assert spec["objective"]["objectiveMetricName"] == "score"
    assert [parameter["name"] for parameter in spec["parameters"]] == ["rate", "buckets", "train.config.depth"]
    assert toy.sweep("--dry-run", pipeline=PLAIN).json["shared"] == ["importer", "load"]


@pytest.mark.thorough
def test_the_example_runs_on_the_base_install(tmp_path):
    def cli(*arguments):
        command = [servers.peer("base"), "-m", "kubeflow_adapter", *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    cli("init", ".", "--example", "kfp")
    assert "28 steps computed, 32 reused" in cli("sweep", PLAIN, "experiment.yaml")
    assert not (tmp_path / "serving").exists()
    cli("promote", PLAIN, "digits")
    trace = cli("trace", "serving/model.joblib")
    assert "strokes=48" in trace
    assert "Data: data/digits.csv" in trace


@pytest.mark.thorough
@pytest.mark.parametrize("setting", ["", ".set_retry(1)"], ids=["forked", "new interpreter"])
def test_on_s3_an_artifact_has_its_real_uri_and_a_local_path(light, bucket, setting):
    plain.write(
        light,
        f"""
        @component
        def fit(rows: Input[Dataset], model: Output[Model]):
            model.path += ".txt"
            open(model.path, "w").write(open(rows.path).read() * 2)

        @component
        def register(model: Input[Model]) -> list:
            return [model.uri, open(model.path).read()]

        @dsl.pipeline(pipeline_root="{bucket.url}/root")
        def p():
            model = fit(rows=dsl.importer("{bucket.url}/rows.csv", Dataset).output){setting}
            register(model=model.output){setting}
        """,
    )
    bucket.write("rows.csv", "ab")
    steps = light.run(pipeline=PLAIN, **bucket.variables).steps
    uri, text = value_of(steps["register"])
    assert (uri, text) == (steps["fit"]["outputs"]["model"][0]["uri"], "abab")
    assert bucket.read(uri) == b"abab"
    assert not light.run(pipeline=PLAIN, **bucket.variables).computed


def test_a_mark_from_the_command_line_holds_for_later_sweeps_isolated_runs_and_rollbacks(toy):
    toy.edit(PLAIN, MARK, "")
    toy.run(pipeline=PLAIN)
    toy.experiment(choices("buckets", 3))
    toy.sweep("--deploy", "deploy", pipeline=PLAIN)
    toy.promote(pipeline=PLAIN)
    toy.experiment(choices("buckets", 3, 2))
    shown = toy.sweep("--dry-run", pipeline=PLAIN).json
    assert "side effects" in shown["on_promote"]["deploy"]
    assert "side effects" not in toy.sweep("--dry-run", "--deploy", "", pipeline=PLAIN).json["on_promote"]["deploy"]
    continued = toy.sweep("--continue", pipeline=PLAIN)
    assert not any(trial["earlier_code"] for trial in continued.json["trials"])
    toy.run("--isolated", "--param", "buckets=7", pipeline=PLAIN)
    assert served(toy) == 14.9
    toy.cli("rollback", PLAIN)
    assert served(toy) == 12.9
    assert toy.run("--isolated", "--deploy", "", "--param", "buckets=7", pipeline=PLAIN).computed == {"deploy"}


def test_a_file_that_is_handed_on_by_its_path_is_not_trusted_once_it_is_written_over(light):
    plain.write(
        light,
        f"""
        @component
        def fit(x: int) -> NamedTuple("Out", path=str, score=int):
            open("model.pkl", "w").write(str(x))
            return "model.pkl", -x

        @component
        def ship(path: str):
            open("served", "w").write(open(path).read())

        @dsl.pipeline
        def p(x: int = 0):
            ship(path=fit(x=x).outputs["path"]){MARK}
        """,
    )
    light.experiment(choices("x", 1, 2), parallelTrialCount=1)
    light.sweep("--allow", "fit", pipeline=PLAIN)
    assert "model.pkl has been written over" in light.promote(pipeline=PLAIN, status=1).err
    assert (light.run("--param", "x=1", pipeline=PLAIN).computed, served(light)) == ({"fit", "ship"}, 1)
    light.experiment(choices("x", 3, 4), parallelTrialCount=1)
    light.sweep("--restart", pipeline=PLAIN)
    light.promote("--anyway", pipeline=PLAIN)
    assert served(light) == 3


def test_a_task_that_changes_its_input_fails_and_spoils_no_other(toy):
    toy.edit(PLAIN, "    return int(", "    if buckets == 5: open(rows.path, 'w').write('99')\n    return int(")
    assert "was changed while it ran" in toy.run("--param", "buckets=5", pipeline=PLAIN, status=1).err
    assert value_of(toy.run(pipeline=PLAIN).steps["prepare"]) == 13


def test_a_rollback_to_fewer_items_deploys_again_and_so_does_what_follows(light):
    plain.write(
        light,
        f"""
        @component
        def fit(x: int) -> int:
            return x

        @component
        def ship(values: list):
            open("served", "w").write(str(sum(values)))

        @component
        def restart():
            pass

        @dsl.pipeline
        def p(xs: List[int]):
            with dsl.ParallelFor(xs) as x:
                fitted = fit(x=x)
            restart().after(ship(values=dsl.Collected(fitted.output)){MARK})
        """,
    )
    light.run("--param", "xs=[1, 2]", pipeline=PLAIN)
    assert light.run("--param", "xs=[1, 2, 3]", pipeline=PLAIN).computed == {"fit.2", "ship", "restart"}
    assert not light.run("--param", "xs=[1, 2, 3]", pipeline=PLAIN).computed
    assert (light.cli("rollback", PLAIN, "--json").computed, served(light)) == ({"ship", "restart"}, 3)


def test_a_secrets_variable_and_a_parameter_with_a_secrets_name_count_and_are_written_nowhere(light):
    plain.write(
        light,
        """
        from kfp import kubernetes

        @component
        def log_in(api_key: str) -> int:
            import os
            print(api_key, os.environ["LOGIN"])
            assert api_key != "wrong-key", os.environ["LOGIN"]
            return len(api_key)

        @dsl.pipeline
        def p(api_key: str):
            kubernetes.use_secret_as_env(log_in(api_key=api_key), "login", {"name": "LOGIN"})
        """,
    ).variables["LOGIN"] = "the-login"
    for key in ("first-key", "the-second-key"):
        assert value_of(light.run("--param", f"api_key={key}", pipeline=PLAIN).steps["log-in"]) == len(key)
    said = light.run("--param", "api_key=wrong-key", pipeline=PLAIN, status=1).err.encode()
    written = b"".join(file.read_bytes() for file in (light / ".kubeflow-adapter").rglob("*") if file.is_file())
    assert [secret for secret in (b"first-key", b"second-key", b"the-login") if secret in said + written] == []
