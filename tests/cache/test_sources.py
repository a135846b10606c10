"""A step that gets its data from a service is computed once in each run or experiment."""

import shutil
import socket
import subprocess

import pytest

from tests.cache.watching.test_watcher import OFF, one_step, outcome
from tests.support import plain
from tests.support.plain import PLAIN, value_of
from tests.support.workspace import choices

pytestmark = pytest.mark.thorough

FETCHING = """
from kubeflow_adapter import declare

@component
def fetch(url: str, rows: Output[Dataset]):
    import urllib.request
    open(rows.path, "wb").write(urllib.request.urlopen(url).read())

@component
def fit(rows: Input[Dataset], rate: int) -> float:
    print("fit 0", file=open("calls.log", "a"), flush=True)
    return int(open(rows.path).read()) * rate

@dsl.pipeline
def p(url: str = {url!r}, rate: int = 1):
    fetched = fetch(url=url)
    {more}
    fit(rows=fetched.output, rate=rate)
"""


def fetching(workspace, service, more=""):
    workspace.experiment(choices("rate", 1, 2, 3), metric="fit.Output")
    return plain.write(workspace, FETCHING.format(url=service.url, more=more))


def scores(workspace, *options, **rest):
    return sorted(t["metrics"]["fit.Output"] for t in workspace.sweep(*options, pipeline=PLAIN, **rest).json["trials"])


def run(workspace, *options, **variables):
    return workspace.run(*options, pipeline=PLAIN, **variables)


CLIENTS = {
    "urllib": "import urllib.request\nurllib.request.urlopen(URL).read().decode()",
    "asyncio": "import asyncio\nasync def get():\n    r, w = await asyncio.open_connection('127.0.0.1', PORT)\n"
    "    w.write(b'GET / HTTP/1.0\\r\\n\\r\\n')\n    return (await r.read())[-1:].decode()\nasyncio.run(get())",
    "a child process": "python('-c', 'from urllib.request import *; print(urlopen(\"%s\").read().decode())' % URL)",
    "a worker": "import joblib, urllib.request as r\n"
    "joblib.Parallel(2)([joblib.delayed(lambda: r.urlopen(URL).read().decode())()])[0]",
    "a shell": "sh('bash -c \"exec 3<>/dev/tcp/127.0.0.1/PORT; "
    "printf \\'GET / HTTP/1.0\\\\n\\\\n\\' >&3; tail -1 <&3\"')",
}


@pytest.mark.parametrize("variables", [{}, OFF], ids=["on", "off"])
@pytest.mark.parametrize("client", CLIENTS.values(), ids=CLIENTS)
def test_a_step_that_connects_is_computed_in_every_run(light, service, client, variables):
    one_step(light, client.replace("URL", repr(service.url)).replace("PORT", str(service.port)))
    assert outcome(light, **variables) == ("executed", "1")
    service.text = "2"
    step = run(light, **variables).steps["step"]
    assert value_of(step).strip() == "2"
    assert variables or step["reason"] == f"it is a source: it connected to 127.0.0.1:{service.port}"


NO_SOURCES = {
    "a failed connection": "import socket\nsocket.socket().connect_ex(('127.0.0.1', CLOSED))",
    "a child's failed connection": "sh('bash -c \": < /dev/tcp/127.0.0.1/CLOSED\" 2> /dev/null')",
    "lookups": "import pwd, socket\n[socket.getaddrinfo('localhost', PORT), pwd.getpwuid(0)]",
    "its own server": "import socket\ns = socket.create_server(('127.0.0.1', 0))\n"
    "socket.create_connection(s.getsockname())\n"
    "python('-c', f'import socket; socket.create_connection({s.getsockname()})')",
    "its own workers": "import multiprocessing\nmultiprocessing.get_context('fork').Manager().list([1])[0]",
    "logging to a tracker": "import mlflow\nmlflow.log_metric('URL')",
}


@pytest.mark.parametrize("body", NO_SOURCES.values(), ids=NO_SOURCES)
def test_these_make_no_source(light, service, body):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        body = body.replace("CLOSED", str(unused.getsockname()[1])).replace("PORT", str(service.port))
        one_step(light, body.replace("URL", service.url))
        assert [with_tracker(light), with_tracker(light)] == ["executed", "reused"]


def with_tracker(workspace):
    """Only the name of this library matters here. `test_mlflow.py` has the real one."""
    workspace.write("../site-packages/mlflow-3.dist-info/RECORD", "mlflow.py,,\n")
    source = "import urllib.request as r\ndef log_metric(url): r.urlopen(url).read()\nload_text = log_metric"
    workspace.write("../site-packages/mlflow.py", source)
    return workspace.python(f"""
        import sys
        from kubeflow_adapter import LocalDagRunner
        sys.path.insert(0, {str((workspace / "../site-packages").resolve())!r})
        print(LocalDagRunner().run("pipeline.py")["step"].state)
    """).out.splitlines()[-1]


def test_a_step_that_reads_from_a_tracker_is_a_source(light, service):
    one_step(light, f"import mlflow\nmlflow.load_text({service.url!r})")
    assert [with_tracker(light), with_tracker(light)] == ["executed", "executed"]


def test_a_step_that_reads_a_trackers_files_itself_is_a_source(light):
    one_step(light, "Path('ml' + 'runs', 'score').read_text()")
    for text in "12":
        light.write("mlruns/score", text)
        assert outcome(light) == ("executed", text)


@pytest.mark.parametrize("uri", ["sqlite:///mlflow.db", "sqlite:///elsewhere.db"])
def test_a_step_that_only_logs_to_mlflow_is_reused(light, uri):
    pytest.importorskip("mlflow")
    one_step(light, f"import mlflow\nmlflow.set_tracking_uri({uri!r})\nmlflow.log_metric('n', 1)\nmlflow.end_run()")
    commit = "git init -q . && git add . && git -c user.name=a -c user.email=a@b commit -qm next"
    subprocess.run(commit, shell=True, cwd=light.folder, check=True)
    assert outcome(light, MLFLOW_DISABLE_TELEMETRY="true")[0] == "executed"
    light.write("notes.txt", "")
    subprocess.run(commit, shell=True, cwd=light.folder, check=True)
    assert run(light, MLFLOW_DISABLE_TELEMETRY="true", OTHER="1").steps["step"]["reason"].startswith("computed by")


def test_trials_share_a_source_whose_log_a_later_step_adds_to(light, service):
    fetching(light, service).edit(
        PLAIN, "    import urllib.request", "    import urllib.request; open('calls.log', 'w')"
    )
    light.edit("experiment.yaml", "  parameters:", "  parallelTrialCount: 1\n  parameters:")
    assert (scores(light), service.requests) == ([1, 2, 3], 1)


def test_a_connection_that_loading_left_open_makes_a_source(light):
    with socket.create_server(("127.0.0.1", 0)) as server:
        one_step(light, "import held\nheld.LINE.sendall(b'?')")
        light.write("held.py", f"import socket\nLINE = socket.create_connection({server.getsockname()})")
        light.edit(PLAIN, "from kfp import dsl", "import held\nfrom kfp import dsl")
        assert run(light).steps["step"]["why_source"][0].startswith("loading the pipeline connected to 127.0.0.1")


def test_the_same_bytes_cost_only_the_fetch_and_lineage_tells_who_computed(light, service):
    first, second = (run(fetching(light, service)) for _ in range(2))
    assert second.computed == {"fetch"}
    assert second.steps["fit"]["computed_by"]["run_id"] == first.json["run_id"]
    assert second.steps["fit"]["inputs"]["rows"] == second.steps["fetch"]["outputs"]["rows"]
    service.text = "2"
    assert value_of(run(light).steps["fit"]) == 2


@pytest.mark.parametrize(
    ("more", "options"),
    [("", []), ("fetched.set_caching_options(False)", []), ("declare(fetched, reuse=False)", []), ("", ["--no-cache"])],
)
def test_trials_share_one_fetch_and_a_new_sweep_fetches_again(light, service, more, options):
    service.grows = True
    assert (scores(fetching(light, service, more), *options), service.requests) == ([1, 2, 3], 1)
    assert (scores(light, "--restart", *options), service.requests) == ([10, 20, 30], 2)


def test_a_sweep_names_the_host_and_keeps_its_data_when_it_goes_on(light, service):
    told = fetching(light, service).sweep(pipeline=PLAIN).err
    assert f"fetch is a source (it connected to 127.0.0.1:{service.port})" in told
    service.text = "5"
    for _ in range(10):  # More results than the index keeps.
        run(light)
    light.experiment(choices("rate", 1, 2, 3, 4), metric="fit.Output")
    assert (scores(light, "--continue"), service.requests) == ([1, 2, 3, 4], 11)


def test_trials_fail_if_their_data_is_lost_and_cannot_be_had_again(light, service):
    fetching(light, service).experiment(
        choices("rate", 1, 2), metric="fit.Output", maxTrialCount=1, parallelTrialCount=1
    )
    scores(light)
    shutil.rmtree(light / ".kubeflow-adapter/root/fetch")
    service.text = "5"
    light.experiment(choices("rate", 1, 2), metric="fit.Output", maxTrialCount=2, parallelTrialCount=1)
    second = light.start("sweep", PLAIN, "experiment.yaml", "--json").wait().json["trials"][1]
    assert "Since the experiment began, the data of the source fetch" in second["error"]


def test_the_user_may_trust_a_source_or_force_it(light, service):
    run(fetching(light, service))
    service.text = "2"
    assert not run(light, "--reuse", "fetch").computed
    assert not run(light, "--reuse", "fetch=1h").computed
    assert (scores(light, "--reuse", "fetch"), service.requests) == ([1, 2, 3], 1)
    assert (scores(light, "--reuse", "fetch", "--force", "fetch", "--restart"), service.requests) == ([2, 4, 6], 2)
    assert run(light, "--reuse", "fetch=0.1s").steps["fetch"]["reason"] == "its result is older than 0.1 s"


@pytest.mark.parametrize(
    ("declared", "computed"), [("reuse=True", set()), ("max_age='1d'", set()), ("max_age=0", {"fetch"})]
)
def test_trust_can_be_declared(light, service, declared, computed):
    run(fetching(light, service, f"declare(fetched, {declared})"))
    assert run(light).computed == computed


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--reuse", "fetsh"], "fetch"),
        (["--reuse", "fetch=soon"], "is no duration"),
        (["--reuse", "fetch", "--no-cache"], "Keep one"),
        (["--force", "fetsh"], "fetch"),
    ],
)
def test_a_wrong_option_is_refused(light, service, options, words):
    assert words in fetching(light, service).refusal("sweep", PLAIN, "experiment.yaml", *options)
    assert not service.requests


def test_a_source_counts_the_key_of_a_source_before_it(light, service):
    plain.write(
        light,
        f"""
        @component
        def call(n: int):
            import urllib.request
            print(f"call-{{n}} 0", file=open("calls.log", "a"), flush=True)
            urllib.request.urlopen({service.url!r}).read()

        @component
        def between():
            pass

        @component
        def fit(rate: int) -> float:
            return rate

        @dsl.pipeline
        def p(table: int = 1, rate: int = 1):
            fit(rate=rate).after(call(n=0).after(between().after(call(n=table))))
        """,
    )
    light.experiment(choices("table", 1, 2), choices("rate", 1, 2), metric="fit.Output")
    scores(light)
    assert light.calls() == {"call-0": 2, "call-1": 1, "call-2": 1}


@pytest.mark.parametrize(
    "body", ["import datetime\ndatetime.date.today()", "sh('date +%F')", "from time import strftime\nstrftime('%F')"]
)
def test_a_step_that_asks_for_the_date_is_reused_only_on_that_day(light, body):
    one_step(light, body)
    west, east = {"TZ": "WEST+12"}, {"TZ": "EAST-14"}
    script = """
        import time
        from kubeflow_adapter import LocalDagRunner
        time.tzset()
        print(LocalDagRunner().run("pipeline.py")["step"].state)
    """
    assert [light.python(script, **zone).out.split()[-1] for zone in (west, west, east)] == [
        "executed",
        "reused",
        "executed",
    ]


def test_kfps_cache_key_counts(light, service):
    import inspect

    from kfp import dsl

    if "cache_key" not in inspect.signature(dsl.PipelineTask.set_caching_options).parameters:
        pytest.skip("This KFP has no cache_key.")
    for key, computed in [("v1", {"fetch", "fit"}), ("v1", set()), ("v2", {"fetch"})]:
        fetching(light, service, f"fetched.set_caching_options(True, cache_key={key!r})")
        assert run(light, "--reuse", "fetch").computed == computed
