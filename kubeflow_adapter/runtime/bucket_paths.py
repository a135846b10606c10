"""Steps may hand a model over through a service, such as a bucket. Trials must not all use one path there."""

from collections.abc import Mapping, Sequence

from kubeflow_adapter.code_digest.habits import Habit
from kubeflow_adapter.errors import Harmful
from kubeflow_adapter.pipeline.plan import Node
from kubeflow_adapter.runtime.reuse import computed_for
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import names, notes
from kubeflow_adapter.store.client import json_of, text_of
from kubeflow_adapter.store.queries import Execution
from kubeflow_adapter.store.steps import Artifacts, StepRecord, all_of, has_files
from kubeflow_adapter.values import digest

# The keys of a step's `traffic`. Only the requests of Python's `http.client` can be seen. URLs are kept as digests.
HOSTS, UNSEEN, GOT, SENT = "hosts", "unseen", "got", "sent"

Traffic = Mapping[str, Sequence[str]]


def check(run: Run, node: Node, inputs: Artifacts, traffic: Traffic) -> None:
    """Call this for a step of a trial that has ended. The second trial to come to one address is refused."""
    for step in run.steps_before(node) if traffic.get(HOSTS) else ():
        if (execution := run.attempt_at(step)) is None:
            continue
        writer, sent = run.plan.node(step), StepRecord.of(computed_for(run.store, execution)).traffic
        if not (hosts := sorted(set(sent.get(HOSTS, ())).intersection(traffic[HOSTS]))):
            continue
        reader = run.plan.node_id_of(node.id)
        fix = "Pass it on as an artifact, or put the searched values into its path."
        if address := sorted(set(sent.get(SENT, ())).intersection(traffic.get(GOT, ()))):
            verb = "reads what"
        elif not node.is_allowed and _may_hand_over(writer, sent, inputs):
            address, verb = _told_of(execution, node, inputs), "may read what"
            fix += f" If it does not, say so with --allow {reader}."
        else:
            continue
        for one in address:
            own = text_of(execution, names.KEY)
            if run.memory.frozen(notes.writer_at(step, node.id, one, run.memory.round_number), own.__str__) != own:
                cause = f"{reader} {verb} {writer.id} wrote to {hosts[0]}, where every trial writes over the others"
                raise Harmful(cause, fix=fix)


def note_uploads(run: Run, execution_id: int, traffic: Traffic) -> None:
    for url in traffic.get(SENT, ()):
        run.store.revise_note(notes.last_upload(url), execution_id)


def was_written_over(run: Run, computed: Execution) -> bool:
    sent = StepRecord.of(computed).traffic.get(SENT, ())
    return any(last not in (None, computed.id) for last in run.store.notes(map(notes.last_upload, sent)))


def _may_hand_over(writer: Node, sent: Traffic, inputs: Artifacts) -> bool:
    """A step that is handed a model has no need to fetch it."""
    if not (sent.get(SENT) or sent.get(UNSEEN)):
        return False
    given = [a for a in all_of(inputs) if has_files(a) and (a.type == names.MODEL or writer.makes(a.type))]
    return not given or bool(writer.code.habits & {Habit.SENDS, Habit.PUBLISHES} and not writer.makes(names.MODEL))


def _told_of(writer: Execution, reader: Node, inputs: Artifacts) -> list[str]:
    """All that the reader could make an address of. A number counts only if the writer has no text to give it."""
    own = json_of(writer, names.KEY_PARTS, {}).get("parameters", {})
    texts = {name: value for name, value in reader.parameters.items() if isinstance(value, str)}
    shared = {name: value for name, value in reader.parameters.items() if name in own}
    uris = [artifact.uri for artifact in all_of(inputs) if artifact.uri and not has_files(artifact)]
    return [digest(texts, uris, {} if any(name in inputs for name in texts) else shared)]
