"""Container components, in a real Podman or with --on-host, and what else a task expects of its image."""

import json
import shutil
import signal
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.frontends.kfp.local import command_line, environments
from kubeflow_adapter.frontends.kfp.local.exchange import Exchange, path_in_pod
from kubeflow_adapter.frontends.kfp.task import Task, TaskArtifact, TaskCall, Values
from tests.support import plain, servers
from tests.support.plain import PLAIN, value_of
from tests.support.podman import IMAGE, Podman
from tests.support.workspace import choices, output_of
from tests.support.zygote import eventually

FIT = """
    import os, sys
    rows, rate, model, score = sys.argv[1:]
    total = float(open(rows).read()) * float(rate) + {bonus}
    os.makedirs(model + "/inner")
    open(model + "/inner/weights", "w").write(os.environ["WORDS"])
    open(score, "w").write(f"{{total}}\\n")
    print(f"accuracy={{total}}")
"""
PIPELINE = f"""
    @dsl.container_component
    def fetch(rows: Output[Dataset]):
        return dsl.ContainerSpec("{IMAGE}", ["sh", "-c", 'echo 10 > "$0"'], [rows.path])

    @dsl.container_component
    def fit(rows: Input[Dataset], rate: float, model: Output[Model], score: dsl.OutputPath(float)):
        return dsl.ContainerSpec("{IMAGE}", ["python", "/app/fit.py"], [rows.path, rate, model.uri, score])

    @dsl.pipeline
    def p(rate: float = 1):
        fit(rows=fetch().output, rate=rate).set_env_variable("WORDS", 'a "b", $c')
"""


@pytest.fixture
def project(light):
    light.write("images/trainer/fit.py", FIT.format(bonus=0))
    light.write("images/trainer/Dockerfile", "FROM python:3.12\nWORKDIR /app\nCOPY --chown=1000 \\\n  fit.py ./\n")
    light.experiment(choices("rate", 1, 2), metric="fit.accuracy")
    return plain.write(light, PIPELINE)


@pytest.fixture
def podman(project):
    with tempfile.TemporaryDirectory() as folder:  # It refuses a long path.
        made = Podman(Path(folder))
        made.build(project / "images/trainer")
        project.variables |= made.variables
        yield made
        made("rm", "--all", "--force", "--time=0")


def scores(sweep):
    return [trial["metrics"]["fit.accuracy"] for trial in sweep.json["trials"]]


def test_a_container_is_a_source_until_it_is_trusted_and_its_image_counts_by_digest(project, podman):
    trusted = ["--reuse", "fetch", "--reuse", "fit", "--root", "out, here"]
    first = project.run(*trusted[-2:], pipeline=PLAIN).steps["fit"]
    assert (value_of(first, "score"), (output_of(first, "model") / "inner/weights").read_text()) == (10, 'a "b", $c')
    assert project.run(*trusted[-2:], pipeline=PLAIN).computed == {"fetch", "fit"}
    assert project.run(*trusted, pipeline=PLAIN).computed == set()
    project.write("images/trainer/fit.py", FIT.format(bonus=5))
    podman.build(project / "images/trainer")
    assert value_of(project.run(*trusted, pipeline=PLAIN).steps["fit"], "score") == 15


@pytest.mark.thorough
def test_an_experiment_keeps_to_the_image_that_it_began_with_and_shares_a_container(project, podman):
    project.experiment(choices("rate", 1, 2, 3), metric="fit.accuracy", maxTrialCount=1)
    project.sweep(pipeline=PLAIN)
    project.write("images/trainer/fit.py", FIT.format(bonus=5))
    podman.build(project / "images/trainer")
    project.experiment(choices("rate", 1, 2, 3), metric="fit.accuracy", maxTrialCount=3)
    sweep = project.sweep(pipeline=PLAIN)
    assert (scores(sweep), [trial["computed"] for trial in sweep.json["trials"]]) == ([10, 20, 30], [2, 1, 1])


@pytest.mark.thorough
def test_a_trials_container_has_its_own_volumes_and_can_change_nothing_else(project, podman):
    plain.write(
        project,
        f"""
        from kfp import kubernetes

        @dsl.container_component
        def shell(script: str, n: int, rows: Input[Dataset]):
            return dsl.ContainerSpec("{IMAGE}", ["sh", "-ec", script], [n, rows.path])

        @dsl.pipeline
        def p(rate: int = 1):
            rows = dsl.importer("rows", Dataset).output
            add = 'echo $0 >> /data/number; test ! -w $1; test -r $1; test ! -e {project.folder}/{PLAIN}'
            tell = "echo accuracy=$(tr -d '[:space:]' < /data/number).$(find /data/many -type f | wc -l)"
            first, second = shell(n=rate, rows=rows, script=add), shell(n=0, rows=rows, script=tell)
            for task in (first, second.after(first)):
                kubernetes.mount_pvc(task, "claim", "/data")
        """,
    )
    project.write("claim/number", "7\n")
    project.write("rows", "")
    (project / "rows").chmod(0o666)
    for number in range(2500):
        project.write(f"claim/many/{number}", "")
    project.experiment(choices("rate", 1, 2), metric="shell-2.accuracy")
    trials = project.sweep("--mount", "claim=claim", pipeline=PLAIN).json["trials"]
    assert [trial["metrics"]["shell-2.accuracy"] for trial in trials] == [71.25, 72.25]
    assert (project / "claim/number").read_text() == "7\n"


@pytest.mark.thorough
def test_a_container_that_fails_says_why_and_one_whose_run_is_stopped_ends(project, podman):
    project.edit(PLAIN, 'echo 10 > "$0"', "echo no rows today >&2; exit 3")
    assert "status 3: no rows today" in project.run(pipeline=PLAIN, status=1).err
    project.edit(PLAIN, "exit 3", "sleep 600")
    run = project.start("run", PLAIN)
    eventually(lambda: podman("ps", "--quiet"))
    run.signal(signal.SIGTERM)
    run.wait()
    eventually(lambda: not podman("ps", "--quiet"), 10)


def test_a_missing_image_or_runtime_is_refused_before_any_step(project, podman):
    project.edit(PLAIN, f'"{IMAGE}", ["python"', '"localhost/absent:1", ["python"')
    assert "fit needs the image localhost/absent:1" in project.refusal("run", PLAIN)
    assert "--on-host" in project.refusal("run", PLAIN, PATH=str(project.folder))
    assert not (project / ".kubeflow-adapter/root/fetch").exists()


def test_on_host_the_script_is_found_by_its_dockerfile_and_watched(project):
    assert scores(project.sweep("--on-host", pipeline=PLAIN)) == [10, 20]
    project.write("images/trainer/fit.py", FIT.format(bonus=5))
    edited = project.run("--on-host", pipeline=PLAIN)
    assert (edited.computed, value_of(edited.steps["fit"], "score")) == ({"fit"}, 15)
    project.edit("images/trainer/Dockerfile", "fit.py ./", ". .")
    project.write("images/trainer/bonus", "7")
    project.write("images/trainer/fit.py", FIT.format(bonus="int(open('bonus').read())"))
    assert value_of(project.run("--on-host", pipeline=PLAIN).steps["fit"], "score") == 17
    project.edit(PLAIN, "/app/fit.py", "/app/absent.py")
    assert "runs /app/absent.py, which is not here" in project.refusal("run", PLAIN, "--on-host")
    project.edit(PLAIN, '["sh", ', '["no-such-shell", ')
    assert "runs no-such-shell, which this machine does not have" in project.refusal("run", PLAIN, "--on-host")


def exchange_for(folder, words=(), outputs=()):
    inputs = {"parameters": {name: {} for name in ("text", "small", "whole", "flag", "items", "unset")}}
    definitions = {"parameters": {name: {"parameterType": kind} for name, kind in dict(outputs).items()}}
    container = {"image": "image", "args": list(words), "env": [{"name": "HOME", "value": "/h"}]}
    task = Task("fit", {"inputDefinitions": inputs, "outputDefinitions": definitions}, container)
    values = {"text": "{{$}} $(HOME)", "small": 1e-5, "whole": 3.0, "flag": True, "items": [1.0, {"b": "<", "a": None}]}
    given = Values(values, {"rows": [TaskArtifact("system.Dataset", "s3://bucket/rows", {"count": 2})]})
    return Exchange(TaskCall(task, given, "p", "run", "/root", "1-a"), str(folder), {})


def given(name):
    return f"{{{{$.inputs.parameters['{name}']}}}}"


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (given("text"), ["{{$}} $(HOME)"]),
        (" ".join(map(given, ["small", "whole", "flag"])), ["1e-05 3 true"]),
        (f"{given('small')} $.outputs", ["0.00001 $.outputs"]),
        (given("items"), ['[1,{"a":null,"b":"\\u003c"}]']),
        (
            "{{$.inputs.artifacts['rows'].path}} {{$.inputs.artifacts['rows'].uri}}",
            ["/s3/bucket/rows s3://bucket/rows"],
        ),
        ("$(HOME) $$(HOME) $(date)", ["/h $(HOME) $(date)"]),
        (json.dumps({"Concat": ["--n=", given("whole")]}), ["--n=3"]),
        (json.dumps({"IfPresent": {"InputName": "flag", "Then": ["--flag", given("flag")]}}), ["--flag", "true"]),
        (json.dumps({"IfPresent": {"InputName": "unset", "Then": "a"}}), []),
        (json.dumps({"IfPresent": {"InputName": "unset", "Then": "a", "Else": "b"}}), ["b"]),
    ],
)
def test_a_word_is_filled_as_the_backend_fills_it(tmp_path, word, expected):
    exchange = exchange_for(tmp_path)
    assert command_line.words_of(exchange.call, [word], exchange.executor_input(), path_in_pod) == expected


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("STRING", "a\r\n", "a\r\n"),
        ("NUMBER_INTEGER", " 3\n", 3),
        ("NUMBER_DOUBLE", ".5\n", 0.5),
        ("BOOLEAN", "t\n", True),
        ("BOOLEAN", "False", False),
        ("LIST", "[1]", [1]),
        ("NUMBER_INTEGER", "3.0", AdapterError("not a whole number")),
        ("STRUCT", "[1]", AdapterError("not a JSON object")),
        ("STRING", None, AdapterError("no file for its output x")),
    ],
)
def test_an_output_is_read_as_the_backend_reads_it_and_the_answer_file_wins(tmp_path, kind, text, expected):
    exchange = exchange_for(tmp_path, outputs={"x": kind})
    told = exchange.executor_input()["outputs"]
    if text is not None:
        Path(told["parameters"]["x"]["outputFile"]).write_bytes(text.encode())
    if isinstance(expected, AdapterError):
        with pytest.raises(AdapterError, match=str(expected)):
            exchange.outcome()
    else:
        assert exchange.outcome().values.parameters == {"x": expected}
    Path(told["outputFile"]).write_text('{"parameterValues": {"x": "answered"}}')
    assert exchange.outcome().values.parameters == {"x": "answered"}


def test_each_task_imports_the_module_of_its_own_image_and_an_edit_to_it_counts(light):
    for name, copy in {"fit": "COPY src/ /app", "judge": 'COPY ["images/judge/src/helper.py", "/app/"]'}.items():
        light.write(f"images/{name}/src/helper.py", f"NAME = {name!r}")
        light.write(f"images/{name}/Dockerfile", f"FROM python\n{copy}")
    plain.write(
        light,
        """
        def name() -> str:
            import helper
            return helper.NAME

        @dsl.pipeline
        def p():
            for image in ("example.com/fit:1", "example.com/team/judge-image:1"):
                component(name, base_image=image)()
        """,
    )
    assert list(map(value_of, light.run(pipeline=PLAIN).steps.values())) == ["fit", "judge"]
    light.write("images/judge/src/helper.py", "NAME = 'edited'")
    assert light.run(pipeline=PLAIN).computed == {"name-2"}
    light.edit(PLAIN, "example.com/fit", "example.com/other")
    assert "several Dockerfiles copy one in" in light.refusal("run", PLAIN)
    shutil.rmtree(light / "images")
    assert "add its folder to PYTHONPATH" in light.run(pipeline=PLAIN, status=1).err


@pytest.mark.thorough
def test_a_pin_without_a_wheel_for_our_python_gets_that_of_the_image(light):
    others = (f"3.{minor}" for minor in range(9, 15) if minor != sys.version_info.minor)
    found = (v for v in others if v in map(environments._version_of, environments._pythons(v)))
    version = next(found, None) or servers.missing("there is no second version of Python")
    tag = "cp" + version.replace(".", "")
    light.write("wheels/.keep", "")
    with zipfile.ZipFile(light / f"wheels/old-1-{tag}-none-any.whl", "w") as wheel:
        wheel.writestr("old.py", "import sys; VERSION = '%d.%d' % sys.version_info[:2]")
        wheel.writestr("old-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: old\nVersion: 1\n")
        wheel.writestr("old-1.dist-info/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}-none-any\n")
        wheel.writestr("old-1.dist-info/RECORD", "")
    light.write("helper.py", "MARK = '!'")
    plain.write(
        light,
        f"""
        @component(base_image="python:{version}-slim", packages_to_install=["old==1"])
        def tell() -> str:
            import os, helper, old
            return old.VERSION + helper.MARK + os.environ.get("TONE", "")

        @dsl.pipeline
        def p():
            tell()
        """,
    )
    light.variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(light / "wheels")}

    def told(**variables):
        step = light.run(pipeline=PLAIN, **variables).steps["tell"]
        return step["state"], value_of(step).removeprefix(version)

    assert [told(), told(), told(TONE="?")] == [("executed", "!"), ("reused", "!"), ("executed", "!?")]
    light.edit(PLAIN, f"python:{version}-slim", "python:3.99")
    assert "Its image has Python 3.99" in light.run(pipeline=PLAIN, status=1).err
