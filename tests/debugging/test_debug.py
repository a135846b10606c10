"""`debug`: one step again, on its stored inputs."""

import pytest

from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.terminal import typing_at
from tests.support.workspace import choices

FLOW = """
@component
def load(rows: Output[Dataset], size: int) -> int:
    open(rows.path + ".txt", "w").write("stored" * size)
    open("side.txt", "w").write("private")
    return size

@component
def train(rows: Input[Dataset], size: int, rate: float, model: Output[Model], metrics: Output[Metrics]):
    import json
    EPOCHS = 1
    text = open(rows.path + ".txt").read() + open("side.txt").read()
    open("served", "w").write(text)
    open(model.path, "w").write(text)
    metrics.log_metric("score", size * rate * EPOCHS)
    if rate > 0.15:
        json.loads(text)

@component
def announce(model: Input[Model]):
    import urllib.request
    urllib.request.urlopen("http://127.0.0.1:9", b"")

@component
def deploy(model: Input[Model]):
    open("deployed", "w")

@dsl.pipeline
def p(size: int = 1, rate: float = 0.1):
    loaded = load(size=size)
    trained = train(rows=loaded.outputs["rows"], size=loaded.outputs["Output"], rate=rate)
    announce(model=trained.outputs["model"])
    deploy(model=trained.outputs["model"]).set_env_variable("KUBEFLOW_ADAPTER_DEPLOY", "true")
"""


def files_of(workspace):
    return {path: path.is_file() and path.read_bytes() for path in workspace.folder.rglob("*")}


@pytest.fixture
def swept(light):
    plain.write(light, FLOW).experiment(choices("rate", 0.1, 0.2), choices("train.EPOCHS", 5))
    trials = light.sweep("--param", "size=2", pipeline=PLAIN).json["trials"]
    return {trial["state"]: trial["name"] for trial in trials}


@pytest.mark.parametrize("watch", ["on", "off"])
def test_it_stops_in_the_users_frame_with_the_trials_inputs_and_leaves_nothing(light, swept, watch):
    light.variables["KUBEFLOW_ADAPTER_WATCH"] = watch
    before = files_of(light)
    keys = ["p text, size, rate, EPOCHS", "ll", "q"]
    screen = typing_at(light, "debug", PLAIN, swept["failed"], "train", keys=keys, status=1)
    assert "('storedstoredprivate', 2, 0.2, 5)" in screen and f"{light / PLAIN}(27)train()" in screen
    assert "EPOCHS = 5" in screen and "Nothing was stored." in screen
    assert files_of(light) == before


def test_it_runs_todays_code_and_reads_piped_commands(light, swept):
    light.edit(PLAIN, "json.loads(text)", "breakpoint()")
    light.edit(PLAIN, '"stored" * size', '"edited"')
    light.write("keys", "p text.upper()\nc\n")
    code = f"""
        import os, kubeflow_adapter
        os.dup2(os.open("keys", os.O_RDONLY), 0)
        step = kubeflow_adapter.debug({PLAIN!r}, {swept["failed"]!r}, "train")
        print(step.state, step.metrics)
    """
    assert "STOREDSTOREDPRIVATE" in (out := light.python(code).out) and "executed {'score': ['2" in out
    again = light.cli("debug", PLAIN, swept["failed"], "train", "--param", "rate=0.125", "--json").json
    assert again["metrics"] == {"score": ["1.25"]}


def test_it_refuses_what_a_trial_would_not_run_and_what_has_no_inputs(light, swept):
    assert "deploy deploys" in light.refusal("debug", PLAIN, swept["succeeded"], "deploy")
    assert "announce may deploy" in light.refusal("debug", PLAIN, swept["succeeded"], "announce")
    assert "since train failed" in light.refusal("debug", PLAIN, swept["failed"], "deploy", "--allow", "deploy")
    assert "Did you mean train?" in light.refusal("debug", PLAIN, swept["failed"], "trian")
    assert not (light / "deployed").exists()
    light.cli("gc", "--yes", "--keep-best", 0)
    assert "removed by gc" in light.refusal("debug", PLAIN, swept["failed"], "train")


def test_a_step_of_a_loop_is_named_by_its_item_and_a_run_keeps_its_defaults(light):
    flow = """
        @component
        def part(item: int, shift: int, metrics: Output[Metrics]):
            metrics.log_metric("sum", item + shift)

        @dsl.pipeline
        def p(shift: int = 10):
            with dsl.ParallelFor([1, 2]) as item:
                part(item=item, shift=shift)
    """
    plain.write(light, flow).run("--run-id", "r", pipeline=PLAIN)
    light.edit(PLAIN, "= 10", "= 20")
    assert "part.0, part.1" in light.refusal("debug", PLAIN, "r", "part")
    assert "sum=12" in light.cli("debug", PLAIN, "r", "part.1").out


def test_it_leaves_its_inputs_as_they_were_and_shows_no_secret(light):
    flow = """
        @component
        def make(rows: Output[Dataset]):
            open(rows.path, "w").write("stored")

        @component
        def edit(rows: Input[Dataset], item: int) -> int:
            import os
            if token := os.environ.get("MY_TOKEN"):
                open(rows.path, "a").write("more")
                open(rows.path + ".log", "a").write("more")
                raise ValueError(token)
            return 1 // item

        @component
        def show(value: int, shown: Output[Dataset]):
            pass

        @dsl.pipeline
        def p():
            made = make()
            with dsl.ParallelFor([1, 0]) as item:
                show(value=edit(rows=made.output, item=item).output)
    """
    plain.write(light, flow).cli("run", PLAIN, "--run-id", "r", status=1)
    before = files_of(light)
    ended = light.start("debug", PLAIN, "r", "edit.0", "--env", "MY_TOKEN=s3cr3tvalue99").wait(1)
    assert "ValueError: $MY_TOKEN" in ended.out and "s3cr3t" not in ended.out + ended.err
    assert files_of(light) == before
    assert "since edit.1 failed" in light.refusal("debug", PLAIN, "r", "show.0")


def test_it_sends_nothing_that_trials_hold_back_even_if_the_sweep_was_allowed_to(light):
    flow = """
        @component
        def train(rate: float, model: Output[Model], metrics: Output[Metrics]):
            metrics.log_metric("score", rate)

        @component
        def tell(note: Output[Dataset]):
            import contextlib, urllib.request
            with contextlib.suppress(OSError):
                urllib.request.urlopen("http://127.0.0.1:9", b"")

        @component
        def bye():
            import urllib.request
            urllib.request.urlopen("http://127.0.0.1:9", b"")

        @dsl.pipeline
        def p(rate: float = 0.1):
            with dsl.ExitHandler(bye()):
                tell().after(train(rate=rate))
                tell()
    """
    plain.write(light, flow).experiment(choices("rate", 0.1))
    (trial,) = light.sweep("--allow", "tell", pipeline=PLAIN).json["trials"]
    for step in ("tell", "tell-2", "bye"):
        assert f"--allow {step}." in light.refusal("debug", PLAIN, trial["name"], step)


def test_ctrl_c_at_the_prompt_leaves_the_session_open(light, swept):
    keys = ["\x03", "import time; time.sleep(1)", "p size * 21", "q"]
    screen = typing_at(light, "debug", PLAIN, swept["failed"], "train", keys=keys, status=1)
    assert "--KeyboardInterrupt--" in screen and "\n42\n" in screen and "Nothing was stored." in screen


@pytest.mark.thorough
@pytest.mark.xdist_group("s3")
def test_inputs_come_from_a_bucket_with_what_lies_beside_them(light, bucket):
    light.variables = bucket.variables
    plain.write(light, FLOW).run("--root", f"{bucket.url}/root", "--run-id", "r", "--until", "train", pipeline=PLAIN)
    assert "score=0.1" in light.cli("debug", PLAIN, "r", "train").out
