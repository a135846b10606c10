"""Tell apart the times that one Experiment manifest was applied.

Every trial of an experiment sees the data and the baseline that its first trial saw. So a manifest that is
deleted and applied again must begin a new instance of the experiment, although its bytes are the same.

Katib does not tell a pod which Experiment object it belongs to. But it makes a new suggestion Service for each,
and Kubernetes gives every pod that Service's address. A new address therefore means a new instance.
"""

import os

from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.store import StoredExperiment, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.notes import Subject

INJECTED, MANIFEST = "injected-", "manifest-"
"""The instances that start so are written in a file, which can be applied more than once."""


def may_recur(identity: Identity, assignment: Assignment) -> bool:
    """Whether a later Experiment can come under the same instance. That of `submit` or `sweep` cannot."""
    is_fixed = assignment.instance == "" or assignment.instance.startswith((INJECTED, MANIFEST))
    return is_fixed and identity.experiment_name is not None


def is_in_doubt(identity: Identity, assignment: Assignment) -> bool:
    """Whether this process has no address by which to tell its Experiment from an earlier one."""
    return may_recur(identity, assignment) and not _service_address(assignment)


def instance_of(store: Store, identity: Identity, assignment: Assignment) -> str:
    """The instance that a trial belongs to. It is decided once, so all of the trial's pods agree."""
    if not may_recur(identity, assignment):
        return assignment.instance
    known = known_instance_of(store, identity, assignment)
    if known is not None:
        return known
    instance = _name(assignment, _number_for_address(store, identity, assignment))
    return store.write_note(_of_trial(identity, assignment), instance) if identity.trial_name else instance


def known_instance_of(store: Store, identity: Identity, assignment: Assignment) -> str | None:
    """None for a trial that has not begun."""
    return store.note(_of_trial(identity, assignment))


def latest(store: Store, identity: Identity, assignment: Assignment) -> tuple[int, str]:
    """The number and the name of the newest instance."""
    number = max(store.last_note(_series(identity, assignment))[0], 1)
    return number, _name(assignment, number)


def begin_after(store: Store, identity: Identity, assignment: Assignment, number: int) -> str:
    """Begin the instance that follows a number, unless another trial just has. Returns its name."""
    for begun in (number, number + 1):
        store.write_note([*_series(identity, assignment), begun], "")
    return _name(assignment, number + 1)


def experiment_subject(identity: Identity, instance: str) -> Subject:
    return notes.experiment(identity.namespace or "", identity.experiment_name or "", instance)


def _number_for_address(store: Store, identity: Identity, assignment: Assignment) -> int:
    series, address = _series(identity, assignment), _service_address(assignment)
    number, last = store.last_note(series)
    if not address:
        return max(number, 1)
    last_address = last
    if last is None and store.contexts_for(StoredExperiment, [experiment_subject(identity, assignment.instance)])[0]:
        # The first instance was begun by trials that knew no address.
        number, last_address = 1, store.write_note([*series, 1], "")
    while last_address != address:
        number += 1
        last_address = store.write_note([*series, number], address)
    return number


def _service_address(assignment: Assignment) -> str:
    service = assignment.suggestion_service.upper().replace("-", "_")
    return os.environ.get(f"{service}_SERVICE_HOST", "")


def _series(identity: Identity, assignment: Assignment) -> Subject:
    """Its notes hold the address of each instance, or "" where that is not known."""
    return notes.instances(experiment_subject(identity, assignment.instance))


def _of_trial(identity: Identity, assignment: Assignment) -> Subject:
    return notes.instance_of_trial(experiment_subject(identity, assignment.instance), identity.trial_name or "")


def _name(assignment: Assignment, number: int) -> str:
    return assignment.instance if number == 1 else f"{assignment.instance or 'again'}.{number}"
