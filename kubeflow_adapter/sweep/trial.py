"""One trial, in a forked process on a laptop or in a pod on a cluster."""

import os
from collections.abc import Mapping
from typing import Any

from kubeflow_adapter.errors import listing
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage import answers, trials
from kubeflow_adapter.lineage.answers import RunResult, Trial
from kubeflow_adapter.lineage.steps import metrics_of_run
from kubeflow_adapter.objective import Assignment
from kubeflow_adapter.runtime.run import Observer, Run, Stopped
from kubeflow_adapter.runtime.runner import Terminated, prepare, run_nodes
from kubeflow_adapter.runtime.setup import Setup
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.trials import update_context
from kubeflow_adapter.values import digest, to_json

NO_OBJECTIVE = "it did not report"


class StoppedEarly(Stopped):
    """The trial is doing worse than the median."""


def run_id_of(identity: Identity, assignment: Assignment) -> str:
    # Katib's trial names can recur, in another namespace or another instance.
    return f"{identity.trial_name}.{digest(identity.namespace, identity.experiment_name, assignment.instance)[:6]}"


def run_trial(setup: Setup, observer: Observer, files: Mapping[str, bytes] | None = None) -> tuple[Trial, RunResult]:
    """Run the trial that the environment describes, and store how it ended. Run again, it resumes."""
    identity, assignment = Identity.from_environment(), Assignment.from_environment()
    with setup.open(files) as project:
        plan, bindings, left_out = prepare(project, setup, {**setup.parameters, **assignment.parameters}, in_trial=True)
        store = Store.open(setup.location(project))
        run = Run(
            plan,
            store,
            run_id_of(identity, assignment),
            lambda: project,
            identity,
            assignment,
            env=setup.env,
            cache=setup.cache,
            observer=observer,
        )
        begin(store, run.groups, setup, plan.root, [b.name for b in bindings if b.type == "str"])
        result = run_nodes(run, left_out)
    if isinstance(run.stopped, Terminated) and not assignment.early_stopping:
        raise run.stopped  # Not the trial's fault. It stays open, to be resumed.
    return conclude(store, run.groups[-1].id, assignment, result, stopped=run.stopped is not None), result


def begin(store: Store, groups: list[Any], setup: Setup, root: str, text_parameters: list[str]) -> None:
    update_context(store, groups[-1].id, {"state": answers.RUNNING, "text_parameters": to_json(text_parameters)})
    if store.note(subject := ["setup", groups[0].id]) is None:
        variables = {name: digest(name, value) for name, value in setup.env.items()}
        store.write_note(subject, setup.record() | {"root": root, "env_digests": variables, "folder": os.getcwd()})


def conclude(store: Store, trial_id: int, assignment: Assignment, result: RunResult, stopped: bool) -> Trial:
    metrics, state, error = metrics_of_run(result.steps), answers.SUCCEEDED, None
    if stopped or result.failure:
        state = answers.EARLY_STOPPED if stopped else answers.FAILED
    elif assignment.objective and assignment.objective.metric not in metrics:
        state = answers.FAILED
        error = f"{NO_OBJECTIVE} {assignment.objective.metric}. It reported: {listing(sorted(metrics), 50)}."
    return trials.read_trial(store, trials.end_trial(store, trial_id, state, result.steps, error=error))
