"""A model that was rolled back is not served again by accident. It is known by its content."""

from collections.abc import Collection, Iterable, Sequence

from kubeflow_adapter.cache import contents
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.store import Execution, StoredArtifact, all_of, names, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import computed_for, links_of
from kubeflow_adapter.values import digest


def check(store: Store, pipeline: str, makers: Iterable[Execution]) -> None:
    """`makers` are the steps that lead to a deploy step, without the Resolvers."""
    if refused := store.note(notes.rolled_back(pipeline)):
        for mark in _marks_of(store, list(makers)).intersection(refused):
            cause = f"This model was served by {refused[mark]}, and has been rolled back"
            raise BadInput(cause, fix="To serve it again, add --anyway.")


def add(
    store: Store,
    pipeline: str,
    run_id: str,
    makers: Sequence[Execution],
    deployers: Sequence[Execution],
    but: Sequence[Execution],
) -> None:
    """Note what a run has served, `but` for what these other steps made too."""
    marks = _served_by(store, makers, deployers) - _marks_of(store, but)
    refused = store.note(notes.rolled_back(pipeline)) or {}
    store.revise_note(notes.rolled_back(pipeline), refused | dict.fromkeys(marks, run_id))


def remove(store: Store, pipeline: str, makers: Iterable[Execution]) -> None:
    """For a model that has been served on purpose."""
    if refused := store.note(notes.rolled_back(pipeline)):
        served = _marks_of(store, list(makers))
        store.revise_note(notes.rolled_back(pipeline), {m: run for m, run in refused.items() if m not in served})


def _served_by(store: Store, makers: Sequence[Execution], deployers: Sequence[Execution]) -> set[str]:
    """The models, but not one that training began from. Failing that, what was handed over, or the last result."""
    links = links_of(store, (execution.id for execution in (*makers, *deployers)))
    trainers = [e for e in makers if _models(all_of(links[e.id].outputs)) and not e.record.is_later]
    bases = {model.id for trainer in trainers for model in _models(all_of(links[trainer.id].inputs))}
    models = [a for e in makers for a in _models(all_of(links[e.id].outputs)) if a.id not in bases]
    handed = [a for e in deployers for a in all_of(links[e.id].inputs) if a.has_files]
    measured = [execution for execution in makers if execution.metrics] or makers[-1:]
    return set(map(_of_artifact, models or handed)) or {_of_step(store, execution) for execution in measured}


def _marks_of(store: Store, makers: Collection[Execution]) -> set[str]:
    made = (a for link in links_of(store, (e.id for e in makers)).values() for a in all_of(link.outputs))
    return {*map(_of_artifact, made), *(_of_step(store, execution) for execution in makers)}


def _models(artifacts: Iterable[StoredArtifact]) -> list[StoredArtifact]:
    return [artifact for artifact in artifacts if artifact.type == names.MODEL and artifact.has_files]


def _of_artifact(artifact: StoredArtifact) -> str:
    is_own = (artifact.has_files and artifact.schema) or artifact.type == names.MODEL
    return (artifact.content or artifact.uri) if is_own else contents.of_artifact(artifact)


def _of_step(store: Store, execution: Execution) -> str:
    computed = computed_for(store, execution)
    read = computed.dependencies.files_read()
    return digest(computed.key, read, computed.metrics)
