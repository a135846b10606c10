"""The contexts of experiments and trials, and the identity that executions carry."""

import contextlib
import copy
import os
import socket
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from google.protobuf.message import Message
from ml_metadata import errors
from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter.identity import Identity
from kubeflow_adapter.objective import Assignment, Objective
from kubeflow_adapter.store import names, notes
from kubeflow_adapter.store.client import Store, external_id, json_of, set_texts, text_of
from kubeflow_adapter.store.connection import Connection
from kubeflow_adapter.store.instances import experiment_subject, instance_of
from kubeflow_adapter.store.queries import Context, Execution, batches
from kubeflow_adapter.values import to_json

STAMPS = (*names.IDENTITY.values(), names.HOST, names.PROCESS)

_FINISHED = (mlmd.Execution.COMPLETE, mlmd.Execution.CACHED, mlmd.Execution.FAILED)


def stamp(execution: Execution, identity: Identity) -> None:
    """Record who runs an execution, in place of whoever did before."""
    unstamp(execution)
    known = identity.properties()
    set_texts(execution, {name: text for name, text in known.items() if name not in execution.properties})
    if not identity.pod_name:
        set_texts(execution, {names.HOST: socket.gethostname(), names.PROCESS: str(os.getpid())})


def unstamp(execution: Execution) -> None:
    for name in STAMPS:
        if name in execution.custom_properties:
            del execution.custom_properties[name]


def ensure_experiment(store: Store, identity: Identity, assignment: Assignment) -> Context:
    name = identity.experiment_name or ""
    texts = {
        names.NAME: name,
        names.NAMESPACE: identity.namespace or "",
        names.INSTANCE: assignment.instance,
        names.SEARCH_DIGEST: assignment.digest,
        **objective_text(assignment.objective),
    }
    subject = experiment_subject(identity, assignment.instance)
    return store.find("context", [subject])[0] or store.ensure_context(names.EXPERIMENT, name, subject, texts)


def ensure_groups(store: Store, identity: Identity, assignment: Assignment) -> list[Context]:
    """The contexts of the identity's experiment and trial, as far as it has them. The trial is last."""
    assignment = replace(assignment, instance=instance_of(store, identity, assignment))
    experiment = [ensure_experiment(store, identity, assignment)] if identity.experiment_name else []
    if not identity.trial_name:
        return experiment
    subject = [*experiment_subject(identity, assignment.instance), identity.trial_name]
    texts = {
        names.NAME: identity.trial_name,
        names.PARENT: external_id(subject[:-1]) if experiment else "",
        names.PARAMETERS: to_json(dict(assignment.parameters)),
        **objective_text(assignment.objective),
    }
    trial = store.find("context", [subject])[0]
    trial = trial or store.ensure_context(names.TRIAL, identity.trial_name, subject, texts)
    if experiment and store.parent_of(trial) is None:
        with contextlib.suppress(errors.AlreadyExistsError):
            store.put_parent_contexts([mlmd.ParentContext(child_id=trial.id, parent_id=experiment[0].id)])
    return [*experiment, trial]


def update_context(store: Store, context_id: int, texts: Mapping[str, str]) -> Context:
    context = store.context(context_id)
    set_texts(context, texts)
    store.put_contexts([context])
    return context


def update_contexts(store: Store, context_ids: Iterable[int], texts: Mapping[str, str]) -> None:
    for batch in batches(context_ids):
        contexts = store.contexts(batch)
        for context in contexts:
            set_texts(context, texts)
        store.put_contexts(contexts)


def append_metrics(store: Store, identity: Identity, assignment: Assignment, series: Mapping[str, list[str]]) -> None:
    """Store metrics that belong to no step. Several workers of one trial may do so at once."""
    trial = ensure_groups(store, identity, assignment)[-1]
    store.append_note(notes.loose_metrics(trial.id), series)


def metrics_of_trial(store: Store, trial: Context) -> dict[str, list[str]]:
    """The metrics of a trial that has ended. Until it ends, only those that it reported outside any step."""
    metrics: dict[str, list[str]] = json_of(trial, names.TRIAL_METRICS, {})
    if not text_of(trial, names.OUTCOME):
        for series in store.appended_notes(notes.loose_metrics(trial.id)):
            for name, values in series.items():
                metrics.setdefault(name, []).extend(values)
    return metrics


def add_warning(store: Store, experiment: Context, warning: str) -> None:
    """Keep a trial's warning with its experiment, since few people read the log of every pod."""
    if warning not in warnings_of(store, experiment):
        store.append_note(notes.warnings(experiment.id), warning)


def warnings_of(store: Store, experiment: Context) -> list[str]:
    return list(dict.fromkeys(store.appended_notes(notes.warnings(experiment.id))))


def objective_text(objective: Objective | None) -> dict[str, str]:
    return {names.OBJECTIVE: to_json(objective.stored())} if objective else {}


class StampingStore(Store):
    """A store that stamps the executions written through it, and links them to their trial.

    It changes its own copy of each request, never the caller's protos.
    """

    _hides_passwords = False  # What its caller writes, it expects to read back.

    def __init__(self, connection: Connection, identity: Identity | None) -> None:
        super().__init__(connection)
        self._identity = identity
        self._begun_here: set[int] = set()

    @property
    def identity(self) -> Identity:
        return self._identity or Identity.from_environment()

    def _call(self, method_name: str, request: Message, response: Message, extra_options: Any = None) -> None:
        if method_name not in ("PutExecution", "PutExecutions", "PutLineageSubgraph"):
            return super()._call(method_name, request, response)
        request, single = copy.deepcopy(request), method_name == "PutExecution"
        executions = [request.execution] if single else request.executions
        ours = [index for index, execution in enumerate(executions) if self._is_ours(execution)]
        for index in ours:
            stamp(executions[index], self.identity)
        super()._call(method_name, request, response)
        ids = [([response.execution_id] if single else response.execution_ids)[index] for index in ours]
        self._begun_here.update(ids)
        if ids and (groups := ensure_groups(self, self.identity, Assignment.from_environment())):
            links = [mlmd.Association(context_id=group.id, execution_id=i) for group in groups for i in ids]
            self.put_attributions_and_associations([], links)
        return None

    def _is_ours(self, execution: Execution) -> bool:
        """Whether it is new, was begun here, or is finished here. An execution that is only edited keeps its author."""
        if not execution.id or execution.id in self._begun_here:
            return True
        if execution.last_known_state not in _FINISHED:
            return False
        return any(stored.last_known_state not in _FINISHED for stored in self.get_executions_by_id([execution.id]))
