"""Look a pipeline over, and open its experiment. This comes before the loop, here and on a cluster."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Iterator

from kubeflow_adapter import frontends
from kubeflow_adapter.cache import lock
from kubeflow_adapter.cache.index import Holder
from kubeflow_adapter.errors import BadInput, NotFound
from kubeflow_adapter.experiment import space
from kubeflow_adapter.experiment.rules import PIPELINE_BAYES
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.results import commands
from kubeflow_adapter.store import StoredExperiment, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.sweep import samplers
from kubeflow_adapter.sweep.local import resuming
from kubeflow_adapter.sweep.local.inspection import Ready, inspected
from kubeflow_adapter.sweep.local.resuming import Opened
from kubeflow_adapter.sweep.loop import LoopPlan
from kubeflow_adapter.sweep.options import SweepOptions
from kubeflow_adapter.sweep.samplers.optuna_study import Asker
from kubeflow_adapter.sweep.watcher import Watcher


@contextlib.contextmanager
def opened_sweep(
    setup: Setup, experiment: Experiment, options: SweepOptions, watcher: Watcher
) -> Iterator[tuple[Store, Ready, LoopPlan]]:
    """Within the block, no other process can run the experiment."""
    name, ends_at = experiment.metadata.name, options.time_limit and time.time() + options.time_limit
    earlier_pins = functools.partial(resuming.pins_to_resume, experiment, options.restart)

    def refuse(holder: Holder) -> None:
        stop = commands.asking("stop", name, namespace=experiment.metadata.namespace if holder.pod else None)
        raise BadInput(f"{name} is being run by {holder}. Wait for it, or stop it with: {stop}")

    with inspected(frontends.sendable(setup), experiment, False, earlier_pins) as ready:
        preview = ready.inspection.preview
        for warning in (*samplers.unused_settings(experiment), *preview.warnings):
            watcher.warn(warning)
        store = Store.open(ready.inspection.location)
        if options.retry_failed and not resuming.earlier_sweeps(store, experiment):
            raise BadInput(f"{store.location} has no sweep {name}. Drop --retry-failed to begin it.")
        latest = resuming.earlier_sweeps(store, experiment)[-1:]
        if latest and resuming.never_got_going(store, latest[0]):
            options = dataclasses.replace(options, restart=True, continue_=False, retry_failed=False)
        opened, earlier = _open(store, experiment, ready, options)
        with lock.held(store, notes.sweep_lock(opened.context.id), refuse):
            if options.continue_ or options.retry_failed:
                opened.take_in_changes(watcher)
            else:
                opened.check_unchanged()
            if options.retry_failed:
                opened.reopen_failed()
            if earlier:
                opened.learn_from(earlier, watcher)
            seed, searched = _seed(options.seed, experiment, opened.began_with["seed"]), experiment.spec.parameters
            # Values that are left out are drawn by the experiment's own seed, so they are the same when it resumes.
            given = enumerate(experiment.spec.start_with, opened.began_with["seed"])
            tried_first = [*(Asker(searched).completed(*entry) for entry in given), *opened.tried_first]
            if experiment.spec.algorithm.algorithm_name in PIPELINE_BAYES:
                tried_first.append(space.closest_point(experiment, preview.today.values))
            store.revise_note(notes.todays_values(opened.context.id), preview.today.values)
            loop_plan = LoopPlan(
                context_id=opened.context.id,
                seed=seed,
                reach={step: names or [p.name for p in searched] for step, names in preview.per_trial.items()},
                shared=preview.shared,
                tried_first=tried_first,
                starts_new=options.continue_ or not options.retry_failed,
                ends_at=ends_at,
                deadline=options.deadline,
                today=preview.today,
            )
            yield store, ready, loop_plan


def _seed(given: int | None, experiment: Experiment, experiments_own: int) -> int:
    if given is not None:
        return given
    state = experiment.spec.algorithm.settings.get("random_state", "")
    return int(state) if state.isdigit() else experiments_own


def _to_learn_from(store: Store, experiment: Experiment, name: str) -> StoredExperiment:
    try:
        found = trials.find_experiment(store, name, experiment.metadata.namespace)
    except NotFound:
        found = trials.find_experiment(store, name)
    while resuming.never_got_going(store, found) and (taught := store.note(notes.tried_first(found.id))):
        found = store.experiment(taught["from"])
    if trials.read_sweep(store, found).best is None:
        raise BadInput(f"No trial of {name} has a result to learn from. Name another experiment.")
    return found


def _open(
    store: Store, experiment: Experiment, ready: Ready, options: SweepOptions
) -> tuple[Opened, StoredExperiment | None]:
    """Also gives the experiment to learn from. To learn from its own name, a sweep starts anew, and only once."""
    latest, restart, learn_from = resuming.earlier_sweeps(store, experiment)[-1:], options.restart, options.learn_from
    if learn_from == experiment.metadata.name and latest and not restart:
        opened = Opened.open(store, experiment, ready, restart=False)
        if options.continue_ or options.retry_failed or (opened.warm_start_id is not None and not opened.changes()):
            return opened, None
    earlier = _to_learn_from(store, experiment, learn_from) if learn_from else None
    is_own = earlier is not None and earlier.id in (context.id for context in latest)
    return Opened.open(store, experiment, ready, restart or is_own), earlier
