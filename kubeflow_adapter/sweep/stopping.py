"""`stop`: leave a request in the store, which the sweep's loop looks for wherever it runs."""

import time
from collections.abc import Callable

from kubeflow_adapter import results
from kubeflow_adapter.cache.index import LEASE, Entry, Index, LeaseWait, lease_seconds
from kubeflow_adapter.cluster.stores import find_store
from kubeflow_adapter.errors import BadInput, NotFound, suggest
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.results import Stop, commands
from kubeflow_adapter.store import StoredExperiment, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import StoreLike

_PATIENCE = 60  # Seconds. A pod has 30 to end.


def stop(experiment: str, *, trial: str | None = None, store: StoreLike = None, namespace: str | None = None) -> Stop:
    """End a running sweep, or one of its trials, here or on a cluster. It waits up to a minute for that.

    To resume the sweep, run or submit it again. The trials that were running then go on from their last finished step.

    Args:
        experiment: The experiment's name.
        trial: End only this trial, and let the sweep go on. It cannot win, is no failure, and is not run again.
        store: A URL, a SQLite path or an ML Metadata configuration. By default, the namespace's or this folder's.
        namespace: That of a sweep on a cluster.

    Raises:
        BadInput: The sweep is not running, or the trial is unknown or has ended.
    """
    until = time.monotonic() + _PATIENCE
    try:
        opened = Store.open(find_store(store, namespace, only_asks=True).store, create=False)
        context = trials.find_experiment(opened, experiment, namespace)
    except BadInput:  # On a cluster it may have stored nothing yet, or its store may be out of reach from here.
        if namespace and (done := _on_cluster(namespace, experiment, trial, None, until)):
            return done
        raise
    name, lock = context.given_name, Index(opened, notes.sweep_lock(context.id))
    is_held, has_pods = _is_held(lock.head()), (opened.note(notes.setup(context.id)) or {}).get("job")
    namespace = namespace or (context.namespace if has_pods else None)
    if namespace and not is_held and (done := _on_cluster(namespace, name, trial, opened, until)):
        return done
    if trial is not None:
        return _stop_trial(opened, context, trial, lock, until)
    if is_held and (done := _stop_loop(opened, context, lock, until)):
        return done
    past = "Its process has died. " if lock.head().state == LEASE else ""
    if because := opened.note(notes.ending(context.id)):
        past = f"It ended because {because}. "
    see = commands.asking("trials", name, namespace=commands.NAMESPACE.get())
    raise BadInput(f"{name} is not running", fix=f"{past}See: {see}")


def _stop_loop(store: Store, experiment: StoredExperiment, lock: Index, until: float) -> Stop | None:
    """None if the loop turns out to be dead."""
    lease, name, namespace = lock.head(), experiment.given_name, experiment.namespace
    store.write_note(notes.stop_of_sweep(experiment.id, lease.generation), True)
    is_over = _waiting_for(lock, lease, until)
    has_ended = lock.head().generation != lease.generation
    if namespace and lease.holder.pod and lease.holder.status() == "unknown":
        from kubeflow_adapter.sweep.remote import stopping

        has_heard = store.note(notes.ending(experiment.id)) == results.SWEEP_STOPPED
        has_ended = stopping.end_loop(namespace, name, has_heard) or has_ended
    return Stop(name, None, namespace, has_ended) if has_ended or not is_over else None


def _on_cluster(namespace: str, experiment: str, trial: str | None, store: Store | None, until: float) -> Stop | None:
    from kubeflow_adapter.sweep.remote import stopping  # A sweep on this machine needs no client of Kubernetes.

    return stopping.stop_workload(namespace, experiment, trial, store, until)


def _stop_trial(store: Store, experiment: StoredExperiment, name: str, lock: Index, until: float) -> Stop:
    from kubeflow_adapter.sweep import endings  # It imports the runtime, which would delay the stop of a whole sweep.

    own = {trial.given_name: trial for trial in store.trials_of(experiment, with_repeats=True)}
    if (trial := own.get(name)) is None:
        running = (known for known, other in own.items() if endings.is_unfinished(other))
        raise NotFound(f"{experiment.given_name} has no trial {name}. {suggest(name, running, 'Not ended')}")
    if not endings.is_unfinished(trial):
        state = "stopped" if endings.was_stopped(trial) else trial.state
        raise BadInput(f"{name} has ended already ({state}), so there is nothing to stop.")
    store.write_note(notes.stop_of_trial(trial.id), True)
    lease, has_ended = lock.head(), True
    if _is_held(lease) and not trial.outcome:
        has_ended = _waiting_for(lock, lease, until, lambda: store.trial(trial.id).outcome is not None)
    if has_ended:  # No loop may be left to do so, or the trial may have ended just before it could hear.
        endings.record_stop(store, trial)
    return Stop(experiment.given_name, name, experiment.namespace, has_ended)


def _is_held(lease: Entry) -> bool:
    return lease.state == LEASE and lease.holder.status() != "dead"


def _waiting_for(lock: Index, lease: Entry, until: float, is_done: Callable[[], bool] = lambda: False) -> bool:
    """Wait until the loop has ended or died, or until it `is_done`. Returns False if it does not answer."""
    wait = LeaseWait(lock, lease, lease_seconds())
    while not (wait.is_over() or is_done()):
        if time.monotonic() >= until or lease.holder.status() == "paused":
            return False
        time.sleep(max(wait.next_look - time.monotonic(), 0))
    return True
