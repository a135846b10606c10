"""What the pod of a sweep's loop runs. All of its state is in the store and in its Jobs, so it may be killed.

The loop never loads the pipeline, and so needs no TensorFlow. A first, short Job looks the pipeline over for it.
"""

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

from kubeflow_adapter.cache import lock
from kubeflow_adapter.cluster.job_status import ending_of
from kubeflow_adapter.cluster.kubernetes_api import Kubernetes
from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.results import Sweep
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.sweep.loop import LoopPlan, SweepLoop
from kubeflow_adapter.sweep.options import SweepOptions
from kubeflow_adapter.sweep.preview import Preview
from kubeflow_adapter.sweep.preview.today import Today
from kubeflow_adapter.sweep.remote.scheduler.jobs import JobTrials
from kubeflow_adapter.sweep.remote.scheduler.loop_config import LoopConfig
from kubeflow_adapter.sweep.remote.scheduler.owned_jobs import OwnedJobs
from kubeflow_adapter.sweep.watcher import Watcher


def run_loop(watcher: Watcher) -> Sweep:
    config, kubernetes = LoopConfig.from_environment(), Kubernetes(None, watcher.warn)
    experiment = Experiment.model_validate(config.experiment).within(kubernetes.namespace)
    store = Store.open(config.store)
    owned = OwnedJobs(kubernetes, kubernetes.get("Job", experiment.metadata.name), watcher)
    found = _looked_over(store, owned, config, experiment)
    for warning in found["warnings"]:
        watcher.warn(warning)
    if found["error"]:
        raise BadInput(found["error"])
    loop_plan = LoopPlan(**found["course"] | {"today": Today(**found["course"]["today"])})
    with lock.held(store, notes.sweep_lock(loop_plan.context_id), lambda holder: watcher.warn(f"waiting for {holder}")):
        starter = JobTrials(owned, config, store, kubernetes.namespace)
        trials = SweepLoop(store, experiment, loop_plan, starter, watcher)
        shown = Preview(experiment.metadata.name, [], list(loop_plan.shared), {}, found["on_promote"])
        watcher.began(shown, experiment.objective, trials.total, trials.earlier, None)
        try:
            return trials.run()
        finally:
            starter.remove_counted()


def look_over(loop_uid: str) -> None:
    """What the first Job runs. It opens the experiment as `sweep` does, and stores what the loop needs."""
    from kubeflow_adapter.sweep.local.opening import opened_sweep
    from kubeflow_adapter.sweep.remote.instructions import Instructions
    from kubeflow_adapter.sweep.remote.pod import setup_of

    config, watcher = LoopConfig.from_environment(), _Collecting()
    experiment = Experiment.model_validate(config.experiment).within(Identity.from_environment().namespace)
    found: dict[str, Any] = {"error": "", "warnings": watcher.warnings}
    try:
        setup, options = setup_of(Instructions.from_environment()), SweepOptions(**config.options)
        with opened_sweep(setup, experiment, options, watcher) as (_, ready, loop_plan):
            found |= {"course": dataclasses.asdict(loop_plan), "on_promote": ready.inspection.preview.on_promote}
    except ServiceAway:
        raise
    except AdapterError as error:
        found["error"] = str(error)
    Store.open(config.store).write_note(notes.loop_start(loop_uid), found)


def _looked_over(store: Store, owned: OwnedJobs, config: LoopConfig, experiment: Experiment) -> Mapping[str, Any]:
    name, subject = f"{experiment.metadata.name}-look", notes.loop_start(owned.uid)
    while (found := store.note(subject)) is None:
        if (begun := owned.listed().get(name)) is None:
            job = dataclasses.replace(config, trial={}).given_to(config.trial, "--look-over-for", owned.uid)
            job["spec"].pop("activeDeadlineSeconds", None)
            owned.ensure(name, job, {})
        elif ending_of(begun) and store.note(subject) is None:
            see = f"kubectl logs job/{name} -n {experiment.metadata.namespace}"
            raise AdapterError(f"The pipeline could not be loaded. See: {see}")
        time.sleep(0.5)
    owned.delete(name, has_ended=True)  # It has said all that it had to, and a quota may have room for only one.
    return found


class _Collecting(Watcher):
    def __init__(self) -> None:
        self.warnings: list[str] = []

    def warn(self, message: str) -> None:
        self.warnings.append(message)
