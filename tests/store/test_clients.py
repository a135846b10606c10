"""Our client and ML Metadata's own, on one database. Whatever either writes, both read."""

import itertools
import math
import re
import sqlite3
import threading
import uuid

import ml_metadata
import pytest
from hypothesis import HealthCheck, given, settings, strategies as st
from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.store import Context, Execution, Packed, RecordType, State, StepRecord, StoredArtifact, names
from kubeflow_adapter.store.attempts import ExecutionWriter, new_artifact
from kubeflow_adapter.store.backend import Conflict, History
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.mlmd.backend import MlmdBackend
from kubeflow_adapter.store.steps import links_of
from tests.support.databases import another, execute

pytestmark = pytest.mark.thorough

CLIENTS = {"ours": Store.open, "theirs": lambda url: Store(MlmdBackend(Location.of(url)))}


@pytest.fixture(params=list(CLIENTS))
def both(request, database):
    """The one that made the tables, and the other."""
    return [CLIENTS[name](database) for name in sorted(CLIENTS, key=lambda name: name != request.param)]


AWKWARD = [
    "",
    "\\",
    "'\"`",
    "%s %(a)s :a ?",
    "naïve 🐧",
    "mlmd-struct::",
    "a\0b",
    "__MLMD_NULL__",
    "\uf05c",
    "é" * 1500,
]
TEXTS = st.sampled_from(AWKWARD) | st.text(max_size=8)
NAMES = st.sampled_from(["c", "C", "c ", "é", "ĩ", "a\\b", "it's", "%", "名前", "名字", "rate"])
NUMBERS = st.integers(-(2**20), 2**20).map(lambda n: n / 8)  # ML Metadata keeps six places.
VALUES = st.one_of(
    TEXTS,
    st.booleans(),
    st.integers(-(2**70), 2**70) | st.sampled_from([0, 2**31 - 1, 2**31, -(2**31), 2**63]),
    NUMBERS | st.sampled_from([math.inf, -math.inf]),
    st.builds(Packed, st.just("type.googleapis.com/some.Proto"), st.binary(max_size=9)),
    st.dictionaries(NAMES, st.none() | st.booleans() | NUMBERS | st.lists(TEXTS, max_size=2), max_size=3),
)
PROPERTIES = st.dictionaries(NAMES, VALUES, max_size=4)
PICKS = st.integers(0, 99)
OUTPUTS = st.dictionaries(NAMES, st.lists(st.tuples(NAMES, PROPERTIES), min_size=1, max_size=2), max_size=2)
ACTIONS = st.one_of(
    st.tuples(st.just("step"), PROPERTIES, st.dictionaries(NAMES, st.lists(PICKS, max_size=3), max_size=2), OUTPUTS),
    st.tuples(st.just("rewrite"), PICKS, PROPERTIES),
    st.tuples(st.just("child"), PROPERTIES),
    st.tuples(st.just("note"), NAMES, TEXTS),
)


class Expected:
    """Makes each write, and keeps what the store must then hold."""

    def __init__(self, store):
        self.group = store.group(names.RUN, uuid.uuid4().hex)
        self.records, self.links, self.notes = [], {}, {}

    def of(self, kind):
        return sorted((record for record in self.records if isinstance(record, kind)), key=lambda record: record.id)

    def step(self, store, properties, picks, made):
        known = self.of(StoredArtifact)
        inputs = {
            name: [known[n % len(known)] for n in numbers] for name, numbers in picks.items() if known and numbers
        }
        kind = store.type_id("artifact", RecordType("Thing", {"span": mlmd.INT}, base_type=2))
        own = {"type_id": kind, "type": "Thing", "properties": {"span": 3}}
        outputs = {
            name: [
                StoredArtifact(uri=f"/{self.group.id}/{uri}", custom_properties=values, **own) for uri, values in new
            ]
            for name, new in made.items()
        }
        execution = Execution(type_id=store.type_id("execution", RecordType("Step")), state=State.COMPLETE)
        execution.custom_properties = properties
        store.put_step(execution, inputs, outputs, [self.group])
        self.records += [execution, *itertools.chain(*outputs.values())]
        self.links[execution.id] = ids_of(inputs), ids_of(outputs)

    def rewrite(self, store, pick, properties):
        for record in self.records[pick % max(len(self.records), 1) :][:1]:
            record.custom_properties = properties
            if not isinstance(record, Context):
                record.state = type(record.state)(pick % 5 + 1)
            store.update([record])

    def child(self, store, properties):
        child = Context(type_id=self.group.type_id, name=f"it's \\ {uuid.uuid4()}", custom_properties=properties)
        assert store.insert(child) and not store.insert(Context(type_id=child.type_id, name=child.name))
        store.add_trial(self.group, child)
        self.records.append(child)

    def note(self, store, name, text):
        store.revise_note([self.group.id, name], text)
        self.notes[name] = text

    def check(self, store):
        assert told(store.executions_in(self.group)) == told(self.of(Execution))
        artifacts = self.of(StoredArtifact)
        assert told(store.artifacts_in(self.group)) == told(artifacts)
        assert told(store.trials_of(self.group)) == told(self.of(Context))
        assert store.notes([self.group.id, name] for name in self.notes) == list(self.notes.values())
        links = links_of(store, self.links)
        assert {i: (ids_of(links[i].inputs), ids_of(links[i].outputs)) for i in self.links} == self.links
        for child in self.of(Context):
            assert store.experiment_of(child).id == self.group.id
            assert store.context_named(Context, names.RUN, child.name).id == child.id
        for artifact in artifacts[:3]:
            assert told(store.artifacts_at(artifact.uri)) == told(a for a in artifacts if a.uri == artifact.uri)
            assert set(store.executions_downstream([artifact.id])) == self.downstream({artifact.id})
        assert list(store.history(History(self.group.id, "Thing"))) == [a.id for a in reversed(artifacts)]
        done = (self.links[execution.id][1] for execution in self.of(Execution) if execution.has_succeeded)
        wanted = sorted((found for outputs in done for found in outputs.get("c", ())), reverse=True)
        assert list(store.history(History(self.group.id, "Thing", "c"))) == wanted

    def downstream(self, reached):
        touching = set()
        for execution in self.of(Execution):
            taken, made = (set(itertools.chain(*side.values())) for side in self.links[execution.id])
            touching |= {execution.id} if reached & (taken | made) else set()
            reached |= made if reached & taken and execution.state is State.COMPLETE else set()
        return touching


def ids_of(artifacts):
    return {name: [artifact.id for artifact in members] for name, members in artifacts.items()}


def told(records):
    """All but the times. True must not come back as 1."""
    kinds = lambda record: {name: type(value) for name, value in record.custom_properties.items()}  # noqa: E731
    return [(vars(record) | {"created_ms": 0, "updated_ms": 0}, kinds(record)) for record in records]


@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.booleans(), ACTIONS), min_size=4, max_size=12))
def test_random_writes_through_either_read_back_through_both(both, actions):
    expected = Expected(both[0])
    for is_by_second, (action, *arguments) in actions:
        getattr(expected, action)(both[is_by_second], *arguments)
    for store in both:
        expected.check(store)


def test_a_property_can_be_replaced_by_one_that_mysql_takes_for_the_same(both):
    expected = Expected(both[0])
    expected.step(both[0], {}, {}, {})
    for store in both:
        for name in ("c", "C", "c ", "名前", "名字"):
            expected.rewrite(store, 0, {name: name, "other": 1})
            expected.check(store)


def test_both_make_the_same_tables_indexes_and_base_types(database):
    def described(url):
        kind = Location.of(url).kind
        if kind == "sqlite":
            tables = "FROM sqlite_master t, pragma_{}(t.name) c WHERE t.type = 'table'"
            indexes = 'SELECT t.name, c."unique", c.partial, (SELECT group_concat(name) FROM pragma_index_info(c.name))'
            queries = ['SELECT t.name, c.name, c."notnull" OR c.pk, c.dflt_value, c.pk ' + tables.format("table_info")]
            queries.append(f"{indexes} {tables.format('index_list')}")
        else:
            own = "WHERE table_schema = " + ("database()" if kind == "mysql" else "'public'")
            columns = "table_name, column_name, data_type, is_nullable, character_maximum_length"
            queries = [f"SELECT {columns} FROM information_schema.columns {own}"]
            keys = "table_name, column_name, non_unique, seq_in_index, sub_part"
            queries.append(
                f"SELECT {keys} FROM information_schema.statistics {own}"
                if kind == "mysql"
                else "SELECT regexp_replace(indexdef, 'INDEX \\S+', '') FROM pg_indexes WHERE schemaname = 'public'"
            )
        queries += ["SELECT id, name, type_kind FROM Type WHERE name LIKE 'mlmd%'", "SELECT * FROM MLMDEnv"]
        # MySQL has no boolean, and ML Metadata says "tinyint" for the kind of a type.
        return [sorted(re.sub("tinyint", "smallint", str(row)) for row in execute(url, query)) for query in queries]

    CLIENTS["ours"](database), CLIENTS["theirs"](theirs := another(database))
    assert described(database) == described(theirs)
    assert len(described(theirs)[0]) >= 79


def test_what_we_write_is_ordinary_metadata_to_a_stock_client(database):
    store = Store.open(database)
    kind = store.type_id("artifact", RecordType("Model", {"span": mlmd.INT}, base_type=mlmd.ArtifactType.MODEL))
    values = {"text": 'é🐧 \\ "', "mapping": {"a": [1, None]}, "truth": True, "rate": 0.25}
    model = StoredArtifact(type_id=kind, uri="/é", properties={"span": 2}, custom_properties=values)
    execution = Execution(type_id=store.type_id("execution", RecordType("Step")), state=State.COMPLETE)
    store.put_step(execution, {}, {"model": [model]}, [store.group(names.RUN, "é")])

    stock = ml_metadata.MetadataStore(store.location.config)
    (found,) = stock.get_artifacts_by_context(stock.get_context_by_type_and_name(names.RUN, "é").id)
    own = found.custom_properties
    assert (found.uri, found.state, found.properties["span"].int_value) == ("/é", mlmd.Artifact.LIVE, 2)
    assert (own["text"].string_value, own["truth"].bool_value, own["rate"].double_value) == (values["text"], True, 0.25)
    assert list(own["mapping"].struct_value["a"]) == [1, None]
    assert found.create_time_since_epoch == found.last_update_time_since_epoch > 1.7e12
    assert stock.get_artifact_type("Model").base_type == mlmd.ArtifactType.MODEL
    (event,) = stock.get_events_by_execution_ids([execution.id])
    assert (event.type, event.path) == (event.OUTPUT, mlmd.Event.Path(steps=[{"key": "model"}, {"index": 0}]))


def test_a_number_comes_back_exactly(database):
    store, values = Store.open(database), {"small": -7.53e-09, "third": 1 / 3, "large": 1e300}
    note = Context(type_id=store.type_id("context", RecordType("Numbers")), name="n", custom_properties=values)
    store.insert(note)
    assert store.contexts(Context, [note.id])[0].custom_properties == values


def test_a_step_that_loses_its_entry_leaves_nothing_behind(both):
    first, second = both
    first.insert(first.new_note(["entry"], 1))
    execution, model = (
        Execution(type_id=second.type_id("execution", RecordType("S"))),
        new_artifact(second, "m", "Model"),
    )
    with pytest.raises(Conflict):
        second.put_step(execution, {}, {"model": [model]}, [], [second.new_note(["entry"], 2)])
    assert (execution.id, model.id, first.note(["entry"])) == (0, 0, 1)
    assert (list(first.every_execution()), first.artifacts_of_type("Model")) == ([], [])


def test_a_type_is_widened_by_either_and_may_have_a_version(both):
    first, second = both
    plain = first.type_id("artifact", RecordType("Thing", {"a": mlmd.INT}, base_type=1))
    assert second.type_id("artifact", RecordType("Thing", {"b": mlmd.STRING})) == plain
    versioned = second.type_id("artifact", RecordType("Thing", version="2"))
    assert first.type_id("artifact", RecordType("Thing", version="2")) == versioned != plain
    for store in both:
        assert store.types_of([StoredArtifact(type_id=plain, properties={"b": ""})]) == {
            plain: RecordType("Thing", {"a": 1, "b": 3}, 1, "", plain)
        }


def test_a_property_that_its_type_lacks_is_refused(database):
    store = Store.open(database)
    wrong = StoredArtifact(
        type_id=store.type_id("artifact", RecordType("T", {"a": mlmd.INT})), properties={"a": "text"}
    )
    with pytest.raises(BadInput, match="the type T has no str property a"):
        store.put_step(Execution(type_id=store.type_id("execution", RecordType("S"))), {}, {"a": [wrong]}, [])


def test_both_create_one_empty_database_at_once_and_each_note_has_one_winner(empty, database):
    script = """
        from tests.store.test_clients import CLIENTS

        store = CLIENTS[{!r}]({!r})
        print([store.write_note(["raced", number], __import__("os").getpid()) for number in range(60)])
    """
    if Location.of(database).kind == "postgresql":  # Two of ML Metadata's clients would both try to create it.
        execute(database.rpartition("/")[0] + "/postgres", f"CREATE DATABASE {Location.of(database).database}")
    racers = [empty.start_python(script.format(name, database)) for name in ("ours", "theirs", "ours", "ours")]
    assert len({racer.wait(0).out for racer in racers}) == 1


def test_a_stock_client_in_another_thread_cannot_harm_a_sqlite_file(tmp_path):
    """It has a copy of SQLite of its own, which the file's locks do not keep out."""
    store = Store.open(tmp_path / "store.sqlite")
    stock = ml_metadata.MetadataStore(store.location.config)
    kind = stock.put_context_type(mlmd.ContextType(name="Theirs"))
    ours = threading.Thread(target=lambda: [store.write_note([number], "x" * 3000) for number in range(200)])
    ours.start()
    for number in range(200):
        stock.put_contexts([mlmd.Context(type_id=kind, name=str(number))])
    ours.join()
    assert sqlite3.connect(store.location.path).execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert [len(store.contexts_of_type(Context, name)) for name in ("Theirs", names.NOTE)] == [200, 201]


@pytest.mark.parametrize("version", [9, 11])
def test_another_schema_is_refused_and_left_as_it_is(database, version):
    Store.open(database)
    execute(database, f"UPDATE MLMDEnv SET schema_version = {version}")
    with pytest.raises(BadInput, match=f"has ML Metadata's schema {version}, and this release knows only 10"):
        Store.open(database)
    assert execute(database, "SELECT * FROM MLMDEnv") == [(version,)]


def test_a_database_with_tables_of_the_same_names_is_refused(database):
    Store.open(database)
    execute(database, "DROP TABLE MLMDEnv")
    with pytest.raises(BadInput, match="has a table artifact, but no version"):
        Store.open(database)


def test_tables_that_a_killed_process_began_are_finished(database):
    Store.open(database)
    execute(database, "DELETE FROM MLMDEnv", "DROP TABLE ContextProperty")
    Store.open(database).write_note(["a"], 1)
    assert CLIENTS["theirs"](database).note(["a"]) == 1


def test_a_question_creates_no_store(database):
    for _ in range(2):
        with pytest.raises(BadInput, match="There is no store at"):
            Store.open(database, create=False)


def test_impact_follows_a_chain_of_any_length(database):
    store = Store.open(database)
    model = first = new_artifact(store, "0", "Model")
    for number in range(1, 1100 if store.location.kind == "mysql" else 20):  # MySQL's own limit is 1,000.
        taken, model = model, new_artifact(store, str(number), "Model")
        ExecutionWriter(store, RecordType("S"), Identity(), []).write(
            State.COMPLETE, StepRecord(), {"a": [taken]}, {"b": [model]}
        )
    assert len(store.executions_downstream([first.id])) == number


def test_blessings_come_by_their_models_a_page_at_a_time(both):
    store, group = both[0], both[0].group(names.PIPELINE, "p")
    verdicts, stranger = (
        [new_artifact(store, "", names.MODEL_BLESSING) for _ in range(41)],
        both[0].group(names.RUN, "r"),
    )
    for number, verdict in enumerate(verdicts):
        verdict.custom_properties["blessed"], verdict.judged_id = (0, 1, 1.0)[number % 3], 1 + number * 7 % 11
    for context, made in ((stranger, verdicts[:2]), (group, verdicts[2:])):
        store.put_step(Execution(type_id=store.type_id("execution", RecordType("S"))), {}, {"v": made}, [context])
    wanted = sorted(((verdict.judged_id, verdict.id) for verdict in verdicts[2:-1] if verdict.verdict), reverse=True)
    for store in both:
        assert list(store.blessings(History(group.id, names.MODEL_BLESSING, up_to=verdicts[-2].id))) == wanted
