"""Steps may hand a model over through a service, such as a bucket. Trials must not all use one path there."""

from collections.abc import Iterator, Mapping, Sequence

from kubeflow_adapter.code_digest import Habit
from kubeflow_adapter.errors import Harmful
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import Artifacts, Execution, all_of, names, notes
from kubeflow_adapter.store.steps import computed_for
from kubeflow_adapter.values import digest

# The keys of a step's `traffic`. Only the requests of Python's `http.client` can be seen. URLs are kept as digests.
HOSTS, UNSEEN, GOT, SENT, PUT = "hosts", "unseen", "got", "sent", "put"

Traffic = Mapping[str, Sequence[str]]


def check(run: Run, node: Node, key: str, inputs: Artifacts, traffic: Traffic) -> None:
    """Call this for a step of a trial that has ended. The second trial to come to one address is refused."""
    reader = run.plan.node_id_of(node.id)
    for step, writer, own, sent in _writers(run, node, key, traffic) if traffic.get(HOSTS) else ():
        if not (hosts := sorted(set(sent.get(HOSTS, ())).intersection(traffic[HOSTS]))):
            continue
        got, fix = set(traffic.get(GOT, ())), "Pass it on as an artifact, or put the searched values into its path."
        if address := sorted(got.intersection(sent.get(PUT, ()))):
            verb = "reads what"
        elif not node.is_allowed:
            verb, address = "may read what", sorted(got.intersection(sent.get(SENT, ())))
            fix += f" If it does not, say so with --allow {reader}."
            if not address and step != node.id and _may_hand_over(writer, sent, inputs):
                is_seen = sent.get(SENT) and got
                address = [digest(sent[SENT], sorted(got)) if is_seen else _told_of(run.attempt_at(step), node, inputs)]
        for one in address:
            if run.facts.frozen(notes.writer_at(step, node.id, one, run.facts.round_number), own.__str__) != own:
                wrote = "it wrote" if step == node.id else f"{writer.id} wrote"
                raise Harmful(
                    f"{reader} {verb} {wrote} to {hosts[0]}, where every trial writes over the others", fix=fix
                )


def _writers(run: Run, node: Node, key: str, traffic: Traffic) -> Iterator[tuple[str, Node, str, Traffic]]:
    """The steps before this one, and then itself. Each has its name, its node, its key and its traffic."""
    for step in run.steps_before(node):
        if execution := run.attempt_at(step):
            sent = computed_for(run.store, execution).record.traffic
            yield step, run.plan.node(step), execution.key, sent
    yield node.id, node, key, traffic


def note_uploads(run: Run, execution_id: int, traffic: Traffic) -> None:
    for url in traffic.get(SENT, ()):
        run.store.revise_note(notes.last_upload(url), execution_id)


def was_written_over(run: Run, computed: Execution) -> bool:
    sent = computed.record.traffic.get(SENT, ())
    return any(last not in (None, computed.id) for last in run.store.notes(map(notes.last_upload, sent)))


def _may_hand_over(writer: Node, sent: Traffic, inputs: Artifacts) -> bool:
    """A step that is handed a model has no need to fetch it."""
    if not (sent.get(SENT) or sent.get(UNSEEN)):
        return False
    given = [a for a in all_of(inputs) if a.has_files and (a.type == names.MODEL or writer.makes(a.type))]
    return not given or bool(writer.code.habits & {Habit.SENDS, Habit.PUBLISHES} and not writer.makes(names.MODEL))


def _told_of(writer: Execution | None, reader: Node, inputs: Artifacts) -> str:
    """All that the reader could make an address of. A number counts only if the writer has no text to give it."""
    own = writer.key_parts.get("parameters", {}) if writer else {}
    texts = {name: value for name, value in reader.parameters.items() if isinstance(value, str)}
    shared = {name: value for name, value in reader.parameters.items() if name in own}
    uris = [artifact.uri for artifact in all_of(inputs) if artifact.uri and not artifact.has_files]
    return digest(texts, uris, {} if any(name in inputs for name in texts) else shared)
