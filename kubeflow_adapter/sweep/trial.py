"""One trial, in a forked process on a laptop or in a pod on a cluster."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from kubeflow_adapter.errors import listing
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage import answers, trials
from kubeflow_adapter.lineage.answers import RunResult, Trial
from kubeflow_adapter.lineage.steps import metrics_of_run
from kubeflow_adapter.objective import Assignment
from kubeflow_adapter.runtime.run import Observer, Run, Stopped, trial_run_id
from kubeflow_adapter.runtime.runner import Terminated, prepare
from kubeflow_adapter.runtime.setup import Setup
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.trials import update_context
from kubeflow_adapter.values import digest, to_json

NO_OBJECTIVE = "it did not report"


class StoppedEarly(Stopped):
    """The trial is doing worse than the median."""


@contextlib.contextmanager
def opened(
    setup: Setup, observer: Observer, files: Mapping[str, bytes] | None = None, job: Any = None
) -> Iterator[tuple[Run, Mapping[str, str]]]:
    """Begin or resume the trial that the environment describes. Gives its run, and the nodes that it leaves out."""
    identity, assignment = Identity.from_environment(), Assignment.from_environment()
    with setup.open(files) as project:
        plan, bindings, left_out = prepare(project, setup, {**setup.parameters, **assignment.parameters}, in_trial=True)
        store = Store.open(setup.location(project))
        run_id = trial_run_id(identity, assignment)
        run = Run(
            plan, store, run_id, lambda: project, identity, assignment, setup.env, cache=setup.cache, observer=observer
        )
        texts = to_json([binding.name for binding in bindings if binding.type == "str"])
        update_context(store, run.groups[-1].id, {"state": answers.RUNNING, "text_parameters": texts, "outcome": ""})
        if store.note(subject := ["setup", run.groups[0].id]) is None:
            variables = {name: digest(name, value) for name, value in setup.env.items()}
            store.write_note(subject, setup.record() | {"root": plan.root, "env_digests": variables, "job": job})
        yield run, left_out


def conclude(run: Run, result: RunResult) -> Trial:
    """Store how the trial ended."""
    # Katib stops a trial early with SIGTERM. Any other is not the trial's fault, and leaves it open to resume.
    if isinstance(run.stopped, Terminated) and not run.assignment.early_stopping:
        raise run.stopped
    metrics, objective, state, error = metrics_of_run(result.steps), run.assignment.objective, answers.SUCCEEDED, None
    if run.stopped or result.failure:
        state = answers.EARLY_STOPPED if run.stopped else answers.FAILED
    elif objective and objective.metric not in metrics:
        state, error = (
            answers.FAILED,
            f"{NO_OBJECTIVE} {objective.metric}. It reported: {listing(sorted(metrics), 50)}.",
        )
    return trials.read_trial(
        run.store, trials.end_trial(run.store, run.groups[-1].id, state, result.steps, error=error)
    )
