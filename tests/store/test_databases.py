"""Logins, TLS, odd names and lost replies, on real servers."""

import contextlib
import subprocess
import sys
import uuid
from urllib.parse import quote

import psycopg
import pytest
from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter import KubeflowMetadataAdapter
from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.store import RecordType, State, StepRecord, fitting, names
from kubeflow_adapter.store.attempts import ExecutionWriter, new_artifact
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import CA_VARIABLE, Location
from kubeflow_adapter.store.mlmd.backend import MlmdBackend
from kubeflow_adapter.store.mysql_options import Options
from kubeflow_adapter.store.sql.database import Database
from kubeflow_adapter.store.sql.drivers import driver_for
from tests.support import plain, servers
from tests.support.databases import LosingRelay, execute

pytestmark = pytest.mark.thorough

PASSWORD = "it's a p@ss/w0rd+é\\"


class Account:
    """A user of one database that has an odd name. Its login is the server's default one, and needs TLS on two."""

    def __init__(self, kind, server, admin):
        self.kind, self.server, self._admin = kind, server, admin
        self.user, self.name = f"u{uuid.uuid4().hex[:12]}", f"Ml-meta data's é%{uuid.uuid4().hex[:12]}"
        self.admin_url = f"{admin}/{quote(self.name)}"
        password = PASSWORD.replace("'", "''")
        if kind == "postgresql":
            execute(
                f"{admin}/postgres", f"CREATE USER {self.user} PASSWORD '{password}'", f'CREATE DATABASE "{self.name}"'
            )
        else:
            password = password.replace("\\", "\\\\")
            execute(
                f"{admin}/mysql",
                f"CREATE USER {self.user}@localhost IDENTIFIED BY '{password}'",
                f"CREATE DATABASE `{self.name}`",
            )

    def grant(self, rights):
        if self.kind == "postgresql":
            on = "SCHEMA public" if rights == "ALL" else "ALL TABLES IN SCHEMA public"
            execute(self.admin_url, f"GRANT {rights} ON {on} TO {self.user}")
        else:
            execute(self.admin_url, f"GRANT {rights} ON `{self.name}`.* TO {self.user}@localhost")
        return self

    def url(self, options="", password=PASSWORD, host="127.0.0.1"):
        login = f"{self.user}:{quote(password, safe='')}"
        return f"{self._admin.partition(':')[0]}://{login}@{host}:{self.server.port}/{quote(self.name)}?{options}"


@pytest.fixture(params=["mysql", "mysql_8", "postgresql"])
def account(request):
    return Account(request.param, *request.getfixturevalue(request.param))


with_tls = pytest.mark.parametrize("account", ["mysql_8", "postgresql"], indirect=True)


@with_tls
def test_tfx_sweeps_promotes_and_resolves_where_ml_metadatas_own_client_cannot_log_in(toy, account):
    url = account.grant("ALL").url("sslmode=require")
    toy.variables["KUBEFLOW_ADAPTER_STORE"] = url
    toy.experiment(maxTrialCount=2)
    best = next(trial for swept in [toy.sweep().json] for trial in swept["trials"] if trial["name"] == swept["best"])
    toy.promote()
    assert toy.run().steps["Baseline"]["outputs"]["model"][0]["uri"] == best["model"]
    with (
        pytest.raises(BadInput, match="TFX asked for ML Metadata's own client"),
        KubeflowMetadataAdapter(url) as handle,
    ):
        handle.store.get_executions()


def test_postgresql_is_reached_over_tls_by_a_process_that_has_tensorflow(postgresql):
    url = f"{postgresql[1]}/test_{uuid.uuid4().hex}?sslmode=require"
    program = f"import tensorflow; from kubeflow_adapter.store.client import Store; Store.open({url!r})"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_reader_can_ask_and_is_told_that_it_cannot_run(light, account):
    toy = plain.with_toy(light)
    toy.experiment(maxTrialCount=2)
    best = toy.sweep("--store", account.admin_url, pipeline=plain.PLAIN).json["best"]
    toy.promote("--store", account.admin_url, pipeline=plain.PLAIN)
    toy.variables["KUBEFLOW_ADAPTER_STORE"] = account.grant("SELECT").url()
    for question in ("trials tuning", "trace served", f"why {best} train", "impact data", "report tuning -o r.html"):
        toy.cli(*question.split())
    assert "does not let this user do that" in toy.refusal("run", plain.PLAIN)


def test_a_refused_login_says_why_and_no_pod_waits_for_it(account, monkeypatch):
    monkeypatch.setenv("KFP_POD_NAME", "pod")
    with pytest.raises(
        BadInput, match=r"login to the store .* failed .*(Access denied|password authentication)"
    ) as refusal:
        Store.open(account.grant("ALL").url(password="wrong-w0rd"))
    assert not isinstance(refusal.value, ServiceAway) and "w0rd" not in str(refusal.value)


def test_a_database_that_the_user_cannot_create_is_named(account):
    with pytest.raises(BadInput, match=r"Access denied .* to database 'typo|There is no database typo"):
        Store.open(account.url().replace("/Ml-", "/typo"))


@with_tls
def test_a_server_is_checked_against_the_authority_that_is_given(account, monkeypatch, tmp_path):
    own, other = account.grant("ALL").server.certificate, servers.certificate_in(tmp_path)[1]
    trusting = "sslmode=verify-full&sslrootcert={}" if account.kind == "postgresql" else "ssl_ca={}"
    Store.open(account.url(trusting.format(own)))
    wrong = [account.url(trusting.format(other)), account.url(trusting.format(own), host="localhost")]
    for url in (*wrong, account.url("sslmode=disable")):
        with pytest.raises(BadInput, match=r"login to the store .* failed .*(certificate|no encryption|insecure)"):
            Store.open(url)
    monkeypatch.setenv(CA_VARIABLE, own.read_text())
    Store.open(account.url())
    with pytest.raises(BadInput, match="certificate"):
        Store.open(account.url("sslmode=require", host="localhost"))
    monkeypatch.setenv(CA_VARIABLE, other.read_text())
    with pytest.raises(BadInput, match="certificate verify failed"):
        Store.open(account.url())


def test_tls_that_is_asked_for_is_never_done_without(mysql):
    with pytest.raises(BadInput, match="SSL is required"):
        Store.open(f"{mysql[1]}/any?ssl-mode=REQUIRED")


def test_a_wrong_option_is_named(account):
    with pytest.raises(BadInput, match="conect_timeout"):
        Store.open(account.url("conect_timeout=3"))


def test_a_socket_and_a_configuration_of_ml_metadatas_reach_the_same_store(postgresql):
    server, name = postgresql[0], f"test_{uuid.uuid4().hex}"
    Store.open(f"postgresql://postgres@:{server.port}/{name}?host={server.folder}").write_note(["a"], 1)
    config = mlmd.ConnectionConfig(
        postgresql={"host": server.folder, "port": str(server.port), "user": "postgres", "dbname": name}
    )
    assert Store.open(config).note(["a"]) == 1


@pytest.mark.parametrize(
    ("options", "mode"),
    [
        ("", "PREFERRED"),
        ("ssl_disabled=false", "PREFERRED"),
        ("ssl_disabled=True", "DISABLED"),
        ("ssl=true", "REQUIRED"),
        ("ssl_cert=c&ssl_key=k", "REQUIRED"),
        ("ssl_ca=a", "VERIFY_IDENTITY"),
        ("ssl_ca=a&ssl_check_hostname=false", "VERIFY_CA"),
        ("ssl_verify_cert=true&ssl_verify_identity=true", "VERIFY_IDENTITY"),
        ("ssl-mode=required&ssl-ca=a", "VERIFY_IDENTITY"),
        ("charset=utf8mb4&sslmode=verify-full", "VERIFY_IDENTITY"),
    ],
)
def test_mysqls_tls_options(options, mode):
    assert Options.of(Location.of(f"mysql://h/db?{options}").options, "").mode == mode


def test_inputs_whose_names_differ_only_in_case(light, shared_store):
    light.write("pipeline.py", """
        from kfp import dsl

        @dsl.component
        def fit(C: float, c: int) -> float:
            return C + c

        @dsl.pipeline
        def twins():
            fit(C=0.5, c=2**40)
    """)  # fmt: skip
    states = [light.run("--store", shared_store, pipeline="pipeline.py").steps["fit"]["state"] for _ in range(2)]
    assert states == ["executed", "reused"]
    stored = next(Store.open(shared_store).every_execution()).parameters
    assert {name: float(stored[name]) for name in "Cc"} == {"C": 0.5, "c": 2**40}


@pytest.mark.parametrize("backend", [None, MlmdBackend])
def test_a_write_that_conflicts_with_itself_fails_and_is_not_taken_for_a_lost_race(mysql, monkeypatch, backend):
    monkeypatch.setattr(fitting, "_told_apart", lambda values: values)
    url = f"{mysql[1]}/test_{uuid.uuid4().hex}"
    writer = ExecutionWriter(
        Store(backend(Location.of(url))) if backend else Store.open(url), RecordType("S"), Identity(), []
    )
    writer.set_parameters({"C": 1, "c": 2})
    with pytest.raises(AdapterError, match="refuses an execution as a duplicate"):
        writer.write(State.RUNNING, StepRecord(), {}, {})


@pytest.mark.parametrize("kind", ["mysql", "postgresql"])
def test_no_write_whose_reply_is_lost_is_made_twice(request, toy, kind):
    def stored_after_all_kinds_of_write(url, root):
        places = ("--store", url, "--root", root)
        first = toy.run(*places).json["run_id"]
        toy.run(*places, "--param", "buckets=50")
        toy.cli("rollback", "pipeline.py:create", "--to", first, *places)
        toy.python(f"""
            from kubeflow_adapter import record_step
            with record_step("train", inputs={{"data": "rows"}}, outputs={{"model": "out"}}, store={url!r}):
                pass
        """)
        store = Store.open(url)
        steps = [(execution.record.node, execution.state) for execution in store.every_execution()]
        models = [model.id for model in store.artifacts_of_type(names.MODEL)]
        judged = [models.index(verdict.judged_id) for verdict in store.artifacts_of_type(names.MODEL_BLESSING)]
        return sorted(steps), len(models), judged, execute(url, "SELECT count(*) FROM Artifact")

    (server, url), name = request.getfixturevalue(kind), f"test_{uuid.uuid4().hex}"
    usual = stored_after_all_kinds_of_write(f"{url}/{name}", "usual")
    assert (names.REINSTATED, State.COMPLETE) in usual[0]
    with contextlib.closing(LosingRelay(server.port)) as relay:
        lossy = f"{url.rpartition(':')[0]}:{relay.port}/{name}_lossy?sslmode=disable"
        assert stored_after_all_kinds_of_write(lossy, "lossy") == usual
    assert relay.commits > 50


def test_a_file_that_is_no_database_is_refused(tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n" * 100)
    with pytest.raises(BadInput, match="file is not a database"):
        Store.open(tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text() == "a,b\n" * 100


def test_a_mysql_that_wants_a_key_on_every_table(mysql_8):
    url = f"{mysql_8[1]}/test_{uuid.uuid4().hex}?ssl-mode=REQUIRED&init_command=SET%20sql_require_primary_key%3DON"
    for store in (Store.open(url), Store(MlmdBackend(Location.of(url)))):
        writer, model = ExecutionWriter(store, RecordType("S"), Identity(), []), new_artifact(store, "m", names.MODEL)
        writer.write(State.COMPLETE, StepRecord(), {}, {"model": [model]})
        assert [event.places for event in store.events_of_artifacts([model.id])] == [[("model", 0)]]


def test_postgresql_does_not_wait_for_a_paused_rival_for_ever(postgresql, monkeypatch):
    store = Store.open(f"{postgresql[1]}/test_{uuid.uuid4().hex}")
    store.revise_note(["shared"], 1)
    monkeypatch.setenv("KUBEFLOW_ADAPTER_STORE_PATIENCE", "0")
    with contextlib.closing(driver_for(store.location).connect()) as rival:
        rival.execute("BEGIN; UPDATE Context SET type_id = type_id")
        with pytest.raises(BadInput, match="End the process that holds its lock"):
            store.revise_note(["shared"], 2)


def test_ctrl_c_that_the_driver_hides_behind_an_error_of_its_own_still_ends_the_work(postgresql):
    database = Database(Location.of(f"{postgresql[1]}/postgres"), patient=False)
    tries = []

    def work(cursor):
        tries.append(cursor)
        try:
            raise KeyboardInterrupt
        finally:
            if len(tries) == 1:
                raise psycopg.OperationalError("cannot exit pipeline mode while busy")

    with pytest.raises(KeyboardInterrupt):
        database.write(work)
    assert len(tries) == 1


def test_a_service_file_gives_the_port_and_the_systems_authorities_can_be_asked_for(postgresql, tmp_path, monkeypatch):
    (tmp_path / "services").write_text(f"[ml]\nhost=127.0.0.1\nport={postgresql[0].port}\nuser=postgres\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    url = f"postgresql:///test_{uuid.uuid4().hex}?service=ml"
    assert repr(Store.open(url).location) == url
    with pytest.raises(BadInput, match="certificate verify failed"):
        Store.open(f"{url}&sslrootcert=system")


@pytest.mark.parametrize("option", ["read_default_file={}", "read_default_file=absent", "connect_timeout=99999999"])
def test_a_wrong_mysql_option_is_refused_without_quoting_a_password(tmp_path, option):
    (tmp_path / "my.cnf").write_text("password=w0rd\n")
    with pytest.raises(BadInput, match=option.partition("=")[0]) as refusal:
        Store.open(f"mysql://u@127.0.0.1:9/db?{option.format(tmp_path / 'my.cnf')}")
    assert "w0rd" not in str(refusal.value)
