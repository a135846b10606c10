"""Exports to a real MLflow server, and the curves that they carry."""

import collections
import contextlib
import http.server
import importlib.util
import json
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import uuid
from pathlib import Path

import pytest
import requests

from kubeflow_adapter import AdapterError, BadInput, Identity, Lineage, record_step, report_metrics
from kubeflow_adapter.errors import ServiceAway
from kubeflow_adapter.experiment.objective import Assignment, Objective
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.render.mlflow import connection, limits, registry
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.trials import ensure_groups
from kubeflow_adapter.sweep import endings
from kubeflow_adapter.sweep.trial import record_running
from kubeflow_adapter.values import file_digest
from tests.support import plain, servers
from tests.support.workspace import choices

pytestmark = [pytest.mark.thorough, pytest.mark.xdist_group("mlflow")]

OWN, PASSWORD = "kubeflow_adapter.", "hunter2-s3cret"


@pytest.fixture(scope="module", autouse=True)
def offline():
    with env.applied(servers.MLFLOW_OFFLINE):
        yield


@pytest.fixture(scope="module")
def url():
    with servers.mlflow() as (_, started):
        yield started


@pytest.fixture
def client(url):
    from mlflow import MlflowClient

    return MlflowClient(url)


class Recorded:
    """A sweep of plain Python, whose trials take no time."""

    def __init__(self, path=":memory:", name=None, namespace=None):
        self.name, self.namespace = name or f"sweep-{uuid.uuid4().hex[:8]}", namespace
        self.store = Store.open(path)
        self.lineage = Lineage(self.store)
        ensure_groups(self.store, *self._orders(None, {}))

    def _orders(self, name, parameters):
        who = Identity(pod_name=f"pod-{name}", trial_name=name, experiment_name=self.name, namespace=self.namespace)
        return who, Assignment("1", "", Objective("score"), parameters)

    def trial(self, name, scores, state="succeeded", parameters=None, error=None, inputs=None, **metrics):
        identity, assignment = self._orders(name, parameters or {"rate": "1e-3"})
        context = ensure_groups(self.store, identity, assignment).trial
        record_running(self.store, context)
        inputs = inputs or {"rows": "/rows"}
        step = record_step("train", inputs=inputs, outputs={"model": f"/models/{name}"}, store=self.store)
        with env.applied(identity.environment() | assignment.environment()), contextlib.suppress(MemoryError), step:
            for metric, values in {"score": scores, **metrics}.items():
                for value in values:
                    report_metrics({metric: value})
            if error:
                raise MemoryError(error)
        if state != "running":
            endings.end_trial(self.store, context, state, trials.steps_of(self.store, context)[-1:])

    def export(self, uri, **options):
        return self.lineage.export(self.name, uri, self.namespace, **options)


def runs_of(client, experiment):
    """By name. No name has two runs."""
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    assert len({run.info.run_name for run in runs}) == len(runs)
    return {run.info.run_name: run for run in runs}


def history(client, run, metric):
    points = sorted(client.get_metric_history(run.info.run_id, metric), key=lambda point: point.step)
    assert [point.step for point in points] == list(range(1, len(points) + 1))
    return [point.value for point in points]


def actions(done):
    return {run.trial: run.action for run in done.runs}


def everything_in(client, experiment):
    """All that an export decides, without the ids that MLflow draws."""
    runs = runs_of(client, experiment)
    names = {run.info.run_id: name for name, run in runs.items()}
    return {
        name: (
            (run.info.status, run.info.start_time, run.info.end_time, run.data.params),
            {tag: names.get(value, value) for tag, value in run.data.tags.items()},
            {metric: history(client, run, metric) for metric in run.data.metrics},
            [data.dataset.name for data in run.inputs.dataset_inputs],
        )
        for name, run in runs.items()
    }


@contextlib.contextmanager
def relay(url, answer):
    """A server before MLflow. `answer` gets each request and a function that forwards it, and gives status and body."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def handle_one(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))

            def forward(body=self.body):
                kind = {"Content-Type": self.headers.get("Content-Type")}
                reply = requests.request(self.command, url + self.path, data=body, headers=kind, timeout=60)
                return reply.status_code, reply.content

            status, content = answer(self, forward)
            with contextlib.suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST = do_PUT = handle_one

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        serving = threading.Thread(target=server.serve_forever, args=[0.01])
        serving.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            serving.join()


def is_write(request):
    return request.command != "GET" and not request.path.endswith("/search")


def test_a_sweep_exported_twice_has_one_run_for_each_trial_and_one_version(light, url, client, tmp_path):
    toy, commit = plain.with_toy(light), "c0ffee" * 6 + "abcd"
    toy.variables |= servers.MLFLOW_OFFLINE | {"KUBEFLOW_ADAPTER_GIT_COMMIT": f"{commit}-dirty"}
    toy.experiment(choices("rate", 0.1, 0.2))
    sweep = toy.sweep(pipeline=plain.PLAIN).json
    export = ["export", "tuning", "--mlflow", url, "--register", "toy's model"]
    assert "promote` first" in toy.refusal(*export)
    assert client.get_experiment_by_name("tuning") is None

    toy.promote(pipeline=plain.PLAIN)
    first = toy.cli(*export, "--json")
    assert first.err == ""
    runs, before = runs_of(client, "tuning"), everything_in(client, "tuning")
    parent = runs.pop(f"tuning@{sweep['instance']}")
    assert (parent.info.run_id, parent.info.status) == (first.json["run_id"], "FINISHED")
    assert parent.data.tags[f"{OWN}best_trial"] == sweep["best"]
    assert len(runs) == len(sweep["trials"]) == 2
    for trial in sweep["trials"]:
        run = runs[trial["name"]]
        assert run.data.params == {name: str(value) for name, value in trial["parameters"].items()}
        assert run.data.metrics == trial["metrics"] | {f"{OWN}objective": trial["metrics"]["score"]}
        assert run.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert (run.data.tags["mlflow.source.git.commit"], run.data.tags[f"{OWN}git_dirty"]) == (commit, "true")
        assert run.data.tags[f"{OWN}model"] == trial["model"]
        (data,) = (given.dataset for given in run.inputs.dataset_inputs)
        assert (data.name, data.digest) == ("number", file_digest(toy / "data/number"))
        assert str(toy / "data/number") in data.source

    again = toy.cli(*export).out
    assert "2 unchanged" in again and "was already version 1" in again
    assert everything_in(client, "tuning") == before
    (version,) = client.search_model_versions('name = "toy\'s model"')
    assert version.run_id == runs[sweep["best"]].info.run_id
    copied = Path(client.download_artifacts(version.run_id, "model", str(tmp_path)))
    assert [file.read_text() for file in copied.iterdir()] == [(toy / "served").read_text()]

    other = next(name for name in runs if name != sweep["best"])
    toy.promote("--trial", other, pipeline=plain.PLAIN)
    second = toy.lineage.export("tuning", url, register="toy's model").model_version
    assert (second.version, second.run_id, second.created) == ("2", runs[other].info.run_id, True)
    client.delete_run(second.run_id)
    assert f"links to the earlier run {second.run_id}" in toy.cli(*export).err
    os.remove(next(trial["model"] for trial in sweep["trials"] if trial["name"] == other))
    assert "cannot be copied" in toy.refusal(*export)


def test_runs_follow_trials_that_begin_end_and_are_retried(url, client):
    sweep = Recorded()
    assert sweep.export(url).runs == []
    sweep.trial("good", [1, 5, 3])
    sweep.trial("going", [1], "running")
    sweep.trial("stopped", [0.5], "early_stopped")
    sweep.trial("diverged", [1, math.nan], "failed", error="no room", only_then=[1])
    sweep.trial("unborn", [], "failed", error="no room")
    assert set(actions(sweep.export(url)).values()) == {"created"}
    runs = runs_of(client, sweep.name)
    statuses = {"good": "FINISHED", "going": "RUNNING", "stopped": "KILLED", "diverged": "FAILED", "unborn": "FAILED"}
    assert {name: run.info.status for name, run in runs.items()} == statuses | {f"{sweep.name}@1": "RUNNING"}
    assert runs["good"].data.metrics == {"score": 3, f"{OWN}objective": 5}
    assert [name for name, run in runs.items() if f"{OWN}objective" in run.data.metrics] == ["good"]
    assert runs["good"].data.params == {"rate": "1e-3"}
    assert runs["good"].data.tags[f"{OWN}pods"] == "pod-good"
    assert "no room" in runs["unborn"].data.tags[f"{OWN}error"]

    client.log_metric(runs["going"].info.run_id, "by_a_colleague", 1)
    client.set_tag(runs["going"].info.run_id, "note", "promising")
    sweep.trial("going", [1, 2, 9])
    sweep.trial("diverged", [2])
    sweep.trial("unborn", [4])
    sweep.trial("late", [6])
    done = sweep.export(url)
    changed = {"going": "updated", "diverged": "replaced", "unborn": "updated", "late": "created"}
    assert actions(done) == {"good": "updated", "stopped": "unchanged", **changed}  # It is no longer the best.
    assert [runs["diverged"].info.run_id in warning for warning in done.warnings] == [True]
    now = runs_of(client, sweep.name)
    assert [history(client, now[name], "score") for name in changed] == [[1, 2, 9], [2], [4], [6]]
    assert {now[name].info.status for name in [*changed, f"{sweep.name}@1"]} == {"FINISHED"}
    assert "only_then" not in now["diverged"].data.metrics and f"{OWN}error" not in now["unborn"].data.tags
    assert now["going"].data.tags["note"] == "promising"
    assert [name for name, run in now.items() if f"{OWN}best" in run.data.tags] == ["going"]

    # Two exports at once may each create a trial's run, and a user may delete any.
    client.create_run(done.mlflow_experiment_id, tags=now["late"].data.tags | {f"{OWN}history": "partial"})
    client.delete_run(done.run_id)
    parent_id = sweep.export(url).run_id
    parents = [run.data.tags.get("mlflow.parentRunId") for run in runs_of(client, sweep.name).values()]
    assert collections.Counter(parents) == {parent_id: 6, None: 1}


def test_an_export_that_is_cut_off_after_every_write_completes(url, client):
    sweep, writes = Recorded(), []
    sweep.trial("a", [1, 2])
    sweep.export(url, mlflow_experiment=f"{sweep.name}-whole")

    def lose_the_reply_to_a_write(request, forward):
        reply = forward()
        if not is_write(request):
            return reply
        writes.append(request.body)
        return 400, b"{}"

    with relay(url, lose_the_reply_to_a_write) as through:
        for _ in range(30):
            with contextlib.suppress(AdapterError):
                sweep.export(through)
                break
    assert len(set(writes)) == len(writes) > 8
    assert everything_in(client, sweep.name) == everything_in(client, f"{sweep.name}-whole")


def test_an_export_that_is_killed_midway_through_a_curve_completes(light, url, client):
    sweep = Recorded(light / "store.sqlite", namespace="ml")
    Recorded(light / "store.sqlite", sweep.name, namespace="other").trial("theirs", [1])
    sweep.trial("long", range(1200))
    sweep.trial("next", [1])
    export = ["export", sweep.name, "--store", "store.sqlite", "-n", "ml", "--mlflow"]

    def kill_after_a_full_batch(request, forward):
        reply = forward()
        if len(request.body) > 50_000:
            process.signal(signal.SIGKILL)
        return reply

    with relay(url, kill_after_a_full_batch) as through:
        process = light.start(*export, through, **servers.MLFLOW_OFFLINE)
        process.wait(-signal.SIGKILL)
    assert len(history(client, runs_of(client, sweep.name)["long"], "score")) == 1000
    assert actions(sweep.export(url)) == {"long": "updated", "next": "created"}
    runs = runs_of(client, sweep.name)
    assert {run.info.status for run in runs.values()} == {"FINISHED"} and len(runs) == 3
    assert history(client, runs["long"], "score") == list(range(1200))


def test_what_exceeds_the_limits_is_fitted_and_named(url, client):
    sweep, long = Recorded(), "n" * 254
    odd = ["top@1", "top#1", "top_1", "../up", "a//b", f"{long}a", f"{long}b", "précision/val"]
    parameters = {f"p{number}": "é" * 3000 for number in range(120)} | {"big": "x" * 7000, "layers[0]": "8", "none": ""}
    metrics = {name: [number] for number, name in enumerate(odd)}
    sweep.trial(long, [math.nan, math.inf, -math.inf, 1], "failed", parameters, "e" * 9000, **metrics)
    sizes = []
    with relay(url, lambda request, forward: sizes.append(len(request.body)) or forward()) as through:
        done = sweep.export(through)
    assert max(sizes) < 1e6 < sum(sizes)
    run = client.get_run(done.runs[0].run_id)
    values = {name: value for name, value in run.data.metrics.items() if name not in ("score", f"{OWN}objective")}
    assert sorted(values.values()) == list(range(len(odd)))
    assert (values["top_1"], values["précision/val"]) == (2, 7)
    assert (len(run.data.params), len(run.data.params["big"]), len(run.info.run_name)) == (123, 6000, 250)
    assert str(history(client, run, "score")) == str([math.nan, sys.float_info.max, -sys.float_info.max, 1.0])
    said = " ".join(done.warnings)
    assert all(words in said for words in ("top@1 to top_1-", "layers[0] to", "the parameter big", "infinity"))

    client.delete_tag(run.info.run_id, f"{OWN}history")  # Now the points have to be read back and compared.
    assert [(again.action, again.run_id) for again in sweep.export(url).runs] == [("updated", run.info.run_id)]
    assert len(history(client, run, "score")) == 4


def test_inputs_of_one_name_stay_apart_and_show_no_secret(url, client):
    sweep = Recorded()
    inputs = {"train": "/train/data", "test": "/test/data", "table": f"postgresql://me:{PASSWORD}@host/db"}
    sweep.trial("only", [1], inputs=inputs | {"signed": "https://host/rows.csv?signature=abc"})
    sweep.export(url)
    given = runs_of(client, sweep.name)["only"].inputs.dataset_inputs
    exported = {"/train/data", "/test/data", "postgresql://me@host/db", "https://host/rows.csv"}
    assert {json.loads(each.dataset.source)["uri"] for each in given} == exported
    assert PASSWORD not in str(sweep.store.mlmd.get_artifacts())


def test_a_model_at_minio_is_registered_at_s3(url, client):
    run = client.create_run(client.create_experiment(uuid.uuid4().hex))
    model = registry.Promoted("in a bucket", "only", "minio://mlpipeline/model")
    assert registry.register(client, model, run.info.run_id, "key").source == "s3://mlpipeline/model"


def test_an_experiments_name_must_fit_mlflows_column():
    limits.check_experiment_name("n" * 256)
    with pytest.raises(BadInput, match="1 to 256 characters"):
        limits.check_experiment_name("n" * 257)


@pytest.mark.parametrize(
    ("tracking", "chosen", "is_catalog"),
    [
        ("databricks", "", True),
        ("databricks://profile", "", True),
        ("databricks", "databricks", False),
        ("http://127.0.0.1:9", "databricks-uc", True),
        ("http://127.0.0.1:9", "", False),
    ],
)
def test_we_know_unity_catalog_as_mlflow_does(monkeypatch, tracking, chosen, is_catalog):
    from mlflow.tracking._model_registry.utils import _resolve_registry_uri

    monkeypatch.setenv("MLFLOW_REGISTRY_URI", chosen)
    assert connection.Address(tracking).registers_in_unity_catalog is is_catalog
    assert _resolve_registry_uri(None, tracking).startswith("databricks-uc") is is_catalog


def test_what_unity_catalog_would_refuse_is_refused_before_any_run_is_written(url, client, tmp_path, monkeypatch):
    sweep = Recorded()
    sweep.trial("only", [1])
    monkeypatch.setattr(connection.Address, "registers_in_unity_catalog", True)
    monkeypatch.setattr(registry, "promoted_model", lambda _, __, name: registry.Promoted(name, "only", str(tmp_path)))
    with pytest.raises(BadInput, match=r"CATALOG\.SCHEMA\.NAME"):
        sweep.export(url, register="line")
    for text in (None, "flavors: {}", "signature: {inputs: x, outputs: null}", "["):
        if text:
            (tmp_path / "MLmodel").write_text(text)
        with pytest.raises(BadInput, match="signature has outputs"):
            sweep.export(url, register="main.ml.line")
    assert client.get_experiment_by_name(sweep.name) is None

    from mlflow.entities.model_registry.model_version_search import ModelVersionSearch
    from mlflow.store.entities import PagedList

    (tmp_path / "MLmodel").write_text("signature: {inputs: x, outputs: y}")
    first = sweep.export(url, register="main.ml.line").model_version
    as_there = PagedList([ModelVersionSearch(first.name, first.version, 0)], None)
    monkeypatch.setattr(type(client), "search_model_versions", lambda *_, **__: as_there)
    assert sweep.export(url, register="main.ml.line").model_version.version == first.version
    assert "kubeflow_adapter_trial" in (tags := client.get_model_version(first.name, first.version).tags)
    assert "." not in "".join(tags)


def test_sweeps_of_one_name_in_two_stores_keep_their_own_runs(url):
    ours = Recorded()
    ours.trial("a", [1])
    theirs = Recorded(name=ours.name)
    theirs.trial("a", [2])
    assert [actions(sweep.export(url))["a"] for sweep in (ours, theirs, ours)] == ["created", "created", "unchanged"]


def test_runs_beyond_the_first_page_of_a_search_are_found(url):
    sweep = Recorded()
    for name in "abc":
        sweep.trial(name, [1])
    sweep.export(url)

    def two_at_a_time(request, forward):
        if request.path.endswith("runs/search"):
            return forward(json.dumps(json.loads(request.body) | {"max_results": 2}))
        return forward()

    with relay(url, two_at_a_time) as through:
        assert set(actions(sweep.export(through)).values()) == {"unchanged"}


def test_a_database_needs_no_server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep = Recorded()
    sweep.trial("a", [1, 2])
    done = [sweep.export(f"sqlite:///{tmp_path}/tracking/mlflow.db") for _ in range(2)]
    assert list(map(actions, done)) == [{"a": "created"}, {"a": "unchanged"}]


def test_a_server_that_is_away_gives_a_short_error(light, url, monkeypatch):
    sweep = Recorded(light / "store.sqlite")
    sweep.trial("a", [1])
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{silent.getsockname()[1]}"
        export = ["export", sweep.name, "--store", "store.sqlite", "--mlflow", f"http://me:{PASSWORD}@{place}"]
        refused = light.cli(*export, status=1, **servers.MLFLOW_OFFLINE)
        assert f"http://{place} does not answer" in refused.err and len(refused.err) < 250
        assert PASSWORD not in refused.err and not refused.out

        if importlib.util.find_spec("pymysql"):  # TFX 1.21 brings it.
            with pytest.raises(ServiceAway, match=f"database mysql.pymysql://{place}/runs: .*refused"):
                sweep.export(f"mysql+pymysql://me:{PASSWORD}@{place}/runs")

        silent.listen()
        with monkeypatch.context() as patch, pytest.raises(ServiceAway, match="timed out"):
            patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
            sweep.export(f"http://{place}")
    asked = []
    with relay(url, lambda request, _: asked.append(request) or (503, b"")) as through, pytest.raises(ServiceAway):
        sweep.export(through)
    assert len(asked) == 1


def test_a_password_reaches_the_server_and_no_output(url, client, capfd):
    sweep = Recorded()
    sweep.trial("a", [1])
    expected = requests.Request("GET", url, auth=("me", PASSWORD)).prepare().headers["Authorization"]

    def guard(request, forward):
        return forward() if request.headers["Authorization"] == expected else (401, b"Who are you?")

    with relay(url, guard) as through:
        done = sweep.export(through.replace("//", f"//me:{PASSWORD}@"))
        with pytest.raises(BadInput, match="refuses access") as refused:
            sweep.export(through.replace("//", f"//you:{PASSWORD}@"))
    assert done.uri == through
    assert PASSWORD not in str([done, refused.value, capfd.readouterr(), everything_in(client, sweep.name)])


@pytest.mark.parametrize(
    ("uri", "options", "words"),
    [
        ("", {}, "is empty"),
        (f"me:{PASSWORD}@127.0.0.1:{{port}}", {}, "has no scheme"),
        (f"htp://me:{PASSWORD}@127.0.0.1:{{port}}", {}, "Cannot use MLflow at htp://127.0.0.1"),
        (f"http://me:{PASSWORD}/x@127.0.0.1:{{port}}", {}, "Percent-encode"),
        (f"postgresql+nodriver://me@127.0.0.1:{{port}}/db?password={PASSWORD}", {}, "nodriver"),
        ("sqlite:///{folder}", {}, "unable to open"),
        ("{url}/elsewhere", {}, "Cannot use MLflow"),
        ("{url}", {"register": "team/model"}, "cannot name a model"),
        ("{url}", {"mlflow_experiment": ""}, "--mlflow-experiment"),
    ],
)
def test_bad_input_is_refused_with_its_fix(uri, options, words, url, tmp_path):
    with pytest.raises(BadInput, match=words) as refused:
        Recorded().export(uri.format(url=url, port=url.rpartition(":")[2], folder=tmp_path), **options)
    assert refused.value.fix and PASSWORD not in str(refused.value) and len(str(refused.value)) < 600


def test_a_deleted_experiment_is_not_written_to(url, client):
    sweep = Recorded()
    client.delete_experiment(sweep.export(url).mlflow_experiment_id)
    with pytest.raises(BadInput, match="Restore it"):
        sweep.export(url)


def test_without_the_extra_the_error_names_it(tmp_path):
    sweep = Recorded(tmp_path / "store.sqlite")
    export = ["export", sweep.name, "--store", tmp_path / "store.sqlite", "--mlflow", f"sqlite:///{tmp_path}/mlflow.db"]
    ended = subprocess.run([servers.peer("base"), "-m", "kubeflow_adapter", *export], capture_output=True, text=True)
    assert ended.returncode == 2 and "pip install 'kubeflow-adapter[mlflow]'" in ended.stderr


def test_curves_have_a_row_for_each_trial_metric_and_epoch():
    sweep = Recorded()
    assert list(sweep.lineage.curves(sweep.name).columns) == ["trial", "metric", "epoch", "value"]
    sweep.trial("done", [9], "failed", error="no room")
    sweep.trial("done", [1, math.inf], size=[7])
    sweep.trial("going", [math.nan], "running")
    rows = [("done", "score", 1, 1.0), ("done", "score", 2, math.inf), ("done", "size", 1, 7.0)]
    found = sweep.lineage.curves(sweep.name).itertuples(index=False, name=None)
    assert str(list(found)) == str([*rows, ("going", "score", 1, math.nan)])
