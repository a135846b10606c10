"""One suite for every kind of store, and the traps of each."""

import collections
import os
import subprocess

import pytest
from ml_metadata import errors
from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.store import Context, Execution, RecordType, StoredTrial, names
from kubeflow_adapter.store.attempts import new_artifact
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.mlmd.backend import MlmdBackend
from kubeflow_adapter.store.trials import metrics_of_trial
from tests.support import servers
from tests.support.workspace import PLAIN

pytestmark = pytest.mark.thorough

AWKWARD = 'it\'s "quoted" \\" \\\' \\n %s ; -- naïve 🐧'


def test_eight_processes_on_an_empty_store_compute_each_step_once(toy, shared_store):
    toy.edit("pipeline.py", "def plain():", "def plain():\n    probe.enter('Start')")
    toy.write("hold-Start", "")
    options = ["--json", "--store", shared_store, "--until", "Train"]
    racers = [
        toy.start("run", PLAIN, *options, KATIB_TRIAL_NAME=f"t{n}" * (n % 2), KATIB_EXPERIMENT_NAME="e")
        for n in range(8)
    ]
    toy.pid_in("Start", 8)
    (toy / "hold-Start").unlink()
    results = [racer.wait(0) for racer in racers]

    assert toy.calls() == {"Start": 8, "Load": 1, "Prepare": 1, "Train": 1}
    assert len({str(result.steps["Train"]["outputs"]) for result in results}) == 1
    store = Store.open(shared_store)
    for kinds in (store.mlmd.get_context_types(), store.mlmd.get_execution_types(), store.mlmd.get_artifact_types()):
        assert max(collections.Counter(kind.name for kind in kinds).values()) == 1
    assert [len(store.mlmd.get_contexts_by_type(kind)) for kind in ("pipeline", "katib_experiment", "katib_trial")] == [
        1,
        1,
        4,
    ]


def test_racers_that_create_and_widen_the_same_types_agree(empty, shared_store):
    store = Store.open(shared_store)
    script = f"""
        from ml_metadata.proto import metadata_store_pb2 as mlmd
        from kubeflow_adapter.store.client import Store
        from kubeflow_adapter.store import RecordType

        store = Store.open({shared_store!r})
        for number in range(40):
            for fields in ({{}}, {{"span": mlmd.INT}}):
                print(store.type_id("artifact", RecordType(f"Type{{number}}", properties=fields)))
    """
    racers = [empty.start_python(script) for _ in range(4)]
    assert len({racer.wait(0).out for racer in racers}) == 1
    assert [dict(kind.properties) for kind in store.mlmd.get_artifact_types()] == [{"span": mlmd.INT}] * 40


@pytest.mark.parametrize("shared_store", ["mysql", "grpc-1.14"], indirect=True)
def test_a_write_waits_for_a_rivals_type_that_it_cannot_see_yet(shared_store, monkeypatch):
    # MariaDB hides a row for too short a moment to meet on purpose. Here the type is made late, with the same error.
    store, rival = Store(MlmdBackend(Location.of(shared_store))), Store.open(shared_store)
    next_id, send = store.type_id("context", RecordType("Early")) + 1, store.mlmd.connection._client._call_method

    def send_and_let_the_rival_finish(*call):
        try:
            send(*call)
        finally:
            assert rival.type_id("context", RecordType("Late")) == next_id

    monkeypatch.setattr(store.mlmd.connection._client, "_call_method", send_and_let_the_rival_finish)
    assert store.insert(Context(type_id=next_id, name="first"))
    assert [context.name for context in rival.mlmd.get_contexts_by_type("Late")] == ["first"]


def test_a_note_that_loses_to_one_that_it_cannot_see_yet_has_the_winners_value(monkeypatch):
    store = Store.open(":memory:")
    store.write_note(["raced"], "theirs")
    find, hidden = store.contexts_like, [[], []]
    monkeypatch.setattr(store, "contexts_like", lambda *query: hidden.pop() if hidden else find(*query))
    assert store.write_note(["raced"], "ours") == "theirs"
    assert not hidden


def test_racers_that_rewrite_the_same_rows_all_succeed(empty, shared_store):
    store = Store.open(shared_store)
    kind = store.type_id("execution", RecordType("Step"))
    ids = store.mlmd.put_executions([mlmd.Execution(type_id=kind, last_known_state="RUNNING") for _ in range(40)])
    trial = store.group(names.TRIAL, "trial")
    script = f"""
        from kubeflow_adapter.store.attempts import mark_dead
        from kubeflow_adapter.store.client import Store
        from kubeflow_adapter.store import Context

        store = Store.open({shared_store!r})
        for number, execution in enumerate(store.executions({ids}).values()):
            store.revise_note(["last"], number)
            with store.editing(Context(id={trial.id})) as trial:
                trial.set_texts({{f"text {{number}}": "yes"}})
            mark_dead(store, execution, "gone")
    """
    for racer in [empty.start_python(script) for _ in range(4)]:
        racer.wait(0)
    assert store.note(["last"]) == 39
    assert {execution.last_known_state for execution in store.mlmd.get_executions()} == {mlmd.Execution.FAILED}


def test_two_outputs_of_one_type_and_awkward_text_come_back_right(empty, any_store):
    empty.pipeline("""
        @component
        def Two(a: OutputArtifact[Model], b: OutputArtifact[Model], c: OutputArtifact[Model], text: Parameter[str]):
            for name, artifact in zip("abc", (a, b, c)):
                Path(artifact.uri, "name").write_text(name)
                artifact.set_string_custom_property("text", text)
            report_metrics({text: -7.53e-05})

        @component
        def Use(model: InputArtifact[Model], n: Parameter[int], text: Parameter[str]):
            assert Path(model.uri, "name").read_text() == "b"
            assert model.get_string_custom_property("text") == text

        def create(text):
            two = Two(text=text)
            return pipeline_of(two, Use(model=two.outputs["b"], n=RuntimeParameter("n", ptype=int), text=text))
    """)
    empty.python(f"""
        import pipeline
        from kubeflow_adapter import Lineage, LocalDagRunner

        runner, text = LocalDagRunner({any_store!r}), {AWKWARD!r}
        for n in range(6):
            result = runner.run(pipeline.create(text), {{"n": n}}, run_id=f"{{text}} {{n}}")
            assert (result["Two"].state, result["Use"].state) == ("reused" if n else "executed", "executed")
            assert Lineage(runner.store).why(result.run_id, "Two").step.metrics == {{text: ["-7.53e-05"]}}
    """)


@pytest.mark.parametrize("with_entry", [False, True])
def test_storing_a_step_links_it_to_its_trial_and_never_rewrites_the_trial(any_store, with_entry):
    store = Store.open(any_store)
    trial = StoredTrial(custom_properties={"state": "old"})
    groups = [store.group(names.RUN, "run"), store.ensure_context(names.TRIAL, "t", ["t"], trial)]
    with store.editing(trial) as edited:
        edited.state = "new"
    execution = Execution(type_id=store.type_id("execution", RecordType("Step")))
    model = new_artifact(store, "", "Model")
    entries = [store.new_note(["entry"], 1, names.INDEX)] if with_entry else []
    store.put_step(execution, {}, {"model": [model]}, groups, entries)

    assert (trial.state, store.trial(trial.id).state) == ("old", "new")
    for group in groups:
        assert [found.id for found in store.mlmd.get_executions_by_context(group.id)] == [execution.id]
        assert [found.id for found in store.mlmd.get_artifacts_by_context(group.id)] == [model.id]


@pytest.mark.parametrize("size", [7_000, 60_000, 1_000_000])
def test_a_lost_race_is_a_conflict_however_large_the_record(tmp_path, size):
    with servers.grpc_store(tmp_path / "served", servers.peer("mlmd")) as (_, url):
        store = Store.open(url)
        assert [store.write_note(["large"], letter * size)[0] for letter in "aé"] == ["a", "a"]


def test_workers_that_report_outside_a_step_at_once_lose_no_value(empty, shared_store):
    trial = {"KUBEFLOW_ADAPTER_STORE": shared_store, "KATIB_TRIAL_NAME": "t", "KATIB_EXPERIMENT_NAME": "e"}
    script = "from kubeflow_adapter import report_metrics\nfor n in range(40): report_metrics({%r: n})"
    for worker in [empty.start_python(script % name, **trial) for name in ("a", "b", "b")]:
        worker.wait(0)
    store = Store.open(shared_store)
    metrics = metrics_of_trial(store, store.contexts_of_type(StoredTrial, names.TRIAL)[0])
    assert metrics["a"] == [str(n) for n in range(40)]
    assert sorted(metrics["b"]) == sorted(metrics["a"] * 2)


@pytest.mark.parametrize("kind", ["grpc", "mysql"])
def test_a_pod_waits_for_a_store_that_is_away_as_it_starts(toy, tmp_path, kind):
    with servers.grpc_store(tmp_path / "served") if kind == "grpc" else servers.mysql() as (server, url):
        options = ("--until", "Source", "--store", url if kind == "grpc" else f"{url}/away")
        server.stop()
        pod = toy.start("run", PLAIN, *options, KFP_POD_NAME="pod")
        assert "does not answer" in toy.refusal("run", PLAIN, *options)  # A person is told at once.
        server.start()
        pod.wait(0)


def test_a_store_behind_tls(toy, tmp_path):
    key, certificate = servers.certificate_in(tmp_path)
    trusting = {"KUBEFLOW_ADAPTER_STORE_CA": certificate.read_text()}
    with servers.grpc_store(tmp_path / "served", tls=(key, certificate)) as (_, url):
        assert "KUBEFLOW_ADAPTER_STORE_CA" in toy.refusal("trials", "--store", url)
        toy.run("--store", url, "--until", "Load", **trusting)
    compiling = ("compile", PLAIN, "--image", "i", "--store", url)
    assert "--store-ca-secret" in toy.refusal(*compiling, **trusting)
    assert "KUBEFLOW_ADAPTER_STORE_CA" in toy.cli(*compiling, "--store-ca-secret", "tls/ca.crt", **trusting).out


def test_names_that_differ_in_case_or_are_very_long_stay_apart(any_store):
    store = Store.open(any_store)
    wanted = ["run", "RUN", "run ", "x" * 300, "x" * 299 + "y"]
    ids = [store.group(names.RUN, name).id for name in wanted]
    assert len(set(ids)) == len(wanted)
    assert [store.find_group(names.RUN, name).id for name in wanted] == ids
    assert store.find_group(names.RUN, "Run") is None


def test_a_second_link_to_a_parent_is_a_conflict_and_is_not_retried(any_store):
    store = Store.open(any_store)
    link = mlmd.ParentContext(
        child_id=store.group(names.TRIAL, "t").id, parent_id=store.group(names.EXPERIMENT, "e").id
    )
    store.mlmd.put_parent_contexts([link])
    with pytest.raises(errors.AlreadyExistsError):
        store.mlmd.put_parent_contexts([link])


def test_a_series_finds_its_last_member_at_any_length(any_store):
    store = Store.open(any_store)
    assert store.last_note(["s"]) == (0, None)
    for number in range(1, 40):
        store.write_note(["s", number], number)
        assert store.last_note(["s"])[0] == store.last_note(["s"], known=number - 1)[0] == number


def test_a_newer_format_is_refused(any_store):
    store = Store.open(any_store)
    assert store.note(["format"]) == 1
    store.revise_note(["format"], 2)
    if any_store != ":memory:":
        with pytest.raises(BadInput, match=r"has format 2.*Upgrade"):
            Store.open(any_store)


def test_sweep_promote_and_trace_work_on_each_store(toy, shared_store):
    toy.variables["KUBEFLOW_ADAPTER_STORE"] = shared_store
    toy.experiment(maxTrialCount=2)
    swept = toy.sweep().json
    best = swept["best"]
    toy.promote()
    stored = toy.cli("trials", "tuning", "--json").json["trials"]
    assert [trial | {"promoted": False} for trial in stored] == swept["trials"]
    assert all(trial["parameters"] and trial["computed"] for trial in stored)
    assert toy.cli("trace", "serving", "--json").json["trial"]["name"] == best
    assert "answers" in toy.cli("doctor").out


def test_more_than_four_megabytes_of_history_behind_grpc(toy, tmp_path):
    with servers.grpc_store(tmp_path / "served") as (_, url):
        toy.run("--store", url)
        store = Store.open(url)
        kind, pipeline = store.mlmd.get_artifact_type("Model").id, store.find_group(names.PIPELINE, "toy")
        for _ in range(6):
            bulky = mlmd.Artifact(type_id=kind, uri="old", state="LIVE")
            bulky.custom_properties["bulk"].string_value = "x" * 2**20
            link = mlmd.Attribution(artifact_id=store.mlmd.put_artifacts([bulky])[0], context_id=pipeline.id)
            store.mlmd.put_attributions_and_associations([link], [])
        assert toy.run("--store", url).steps["Baseline"]["outputs"]
        toy.cli("trace", "serving", "--store", url)


def test_stock_tfx_and_we_share_a_store(toy):
    toy.run_stock("plain()")
    toy.run_stock("plain()")
    trace = toy.cli("trace", next(toy.folder.glob("serving/*/score")), "--reusers", "--json")
    assert list(trace.steps) == ["Source", "Load", "Prepare", "Train", "Pusher"]
    assert trace.json["sources"] == [str(toy / "data")]
    assert len(trace.steps["Train"]["reused_by"]) == 1

    toy.sweep()
    toy.promote()
    toy.edit("pipeline.py", "default=1,", "default=50,")
    toy.run_stock()
    judge = toy.lineage.trace(toy.store.mlmd.get_artifacts()[0].id).steps[-2]
    assert judge.inputs["baseline_model"][0].uri == toy.lineage.trials("tuning").best_trial.model


def test_a_password_comes_from_the_environment_and_never_shows(toy, mysql):
    grant = "CREATE USER IF NOT EXISTS ml@localhost IDENTIFIED BY 'p@ss/w0rd'; GRANT ALL ON *.* TO ml@localhost"
    client = [servers.program("mariadb"), "--no-defaults", "-uroot", "-h127.0.0.1", f"-P{mysql[0].port}", "-e", grant]
    subprocess.run(client, check=True)
    url = f"mysql://ml@127.0.0.1:{mysql[0].port}/guarded"
    toy.run("--store", url, KUBEFLOW_ADAPTER_STORE_PASSWORD="p@ss/w0rd")
    assert "w0rd" not in toy.cli("doctor", "--store", url.replace("@", ":p%40ss%2Fw0rd@")).out
    assert "w0rd" not in toy.refusal("trials", "--store", url.replace("@", ":wrong-w0rd@"))
    assert "w0rd" not in toy.refusal("trials", "--store", url.replace("@", ":p/w0rd@"))


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("sqlite:////tmp/a.db", "/tmp/a.db"),
        ("sqlite:///tmp/a.db", "/tmp/a.db"),
        ("mysql://u:p@host/db", "mysql://u@host:3306/db"),
        ("mysql+pymysql://u:p@host/db", "mysql://u@host:3306/db"),
        ("postgres://u@host:1/db", "postgresql://u@host:1/db"),
        ("mysql://u@[::1]/a%20b?ssl-mode=REQUIRED&password=p", "mysql://u@[::1]:3306/a%20b?ssl-mode=REQUIRED"),
        ("postgresql://u@h/db?sslkey=/k&sslpassword=p", "postgresql://u@h:5432/db?sslkey=/k"),
        ("postgresql://u@%2FRun%2Fpg/db", "postgresql://u@:5432/db?host=/Run/pg"),
        ("grpc://host", "grpc://host:8080"),
        ("grpcs://host:443", "grpcs://host:443"),
    ],
)
def test_store_urls(url, shown):
    assert repr(Location.of(url)) == repr(Location.of(shown)) == shown


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis://u:w0rd@host:1/db", "has the unknown scheme redis"),
        ("mysql:/u:w0rd@host/db", "is mistyped"),
        ("u:w0rd@host/db", "is mistyped"),
        ("host=db dbname=d user=u password=w0rd", "is mistyped"),
        ("mysql://u:1?w0rd@host/db", "Percent-encode"),
        ("mysql://u:1/db?w0rd@host/db?a=b", "has more than that"),
    ],
)
def test_a_wrong_store_url_is_refused_without_its_password(url, cause):
    with pytest.raises(BadInput, match=cause) as refusal:
        Location.of(url)
    assert "w0rd" not in str(refusal.value)


def test_doctor_names_a_fix_for_each_problem(toy):
    options = ["--store", f"grpc://127.0.0.1:{servers.free_port()}", "--root", "helpers.py/root", "--json"]
    findings = {finding["subject"]: finding for finding in toy.cli("doctor", *options, status=1).json["findings"]}
    assert [subject for subject, finding in findings.items() if finding["level"] == "problem"] == ["root", "store"]
    assert findings["root"]["fix"] == "Choose a --root."
    assert findings["store"]["fix"].startswith("Check that the server is up")
    assert {"python", "tfx", "glibc"} < set(findings)


@pytest.mark.thorough
def test_a_long_text_is_stored_whole(any_store):
    store, text = Store.open(any_store), "\\é" + os.urandom(20_000).hex()
    store.write_note(["long"], text)
    assert store.note(["long"]) == text
