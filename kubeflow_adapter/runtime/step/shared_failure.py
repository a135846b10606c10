"""A step that all trials share gets one try. Its failure is stored, for the other trials and for the sweep's loop."""

import signal

from kubeflow_adapter import redaction
from kubeflow_adapter.files import is_out_of_order
from kubeflow_adapter.processes.signals import describe_ending
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store.shared_steps import SharedFailure, SharedSteps
from kubeflow_adapter.values import one_line

_LONGEST_ERROR = 2000
# As a process, a container and a pod tell of it.
_KILLED = (describe_ending(-signal.SIGKILL), describe_ending(128 + signal.SIGKILL), "OOMKilled")


def record(run: Run, step: str, error: str) -> None:
    """Call it before the step's lease is freed. A killed process may do better next time, and a full disk is no
    fault of the step's."""
    shared = _shared_with(run, step)
    if not shared or (shared.failure and shared.failure.is_recent):
        return
    if not (any(sign in error for sign in _KILLED) or is_out_of_order(run.plan.root, error)):
        error = one_line(redaction.scrubbed(error, run.setup.env))[:_LONGEST_ERROR]
        failure = SharedFailure(step, str(run.identity.trial_name), error)
        SharedSteps(shared.nodes, failure).write(run.store, run.sweep_context.id)


def holding_up(run: Run, step: str) -> SharedFailure | None:
    """The failure after which it is of no use for this run to compute the step."""
    shared = _shared_with(run, step)
    return shared.failure if shared and shared.failure and shared.failure.is_recent else None


def _shared_with(run: Run, step: str) -> SharedSteps | None:
    """None unless the step is among them. A repeat's seed may reach a step that the search shares."""
    if run.trial is None or run.assignment.repeat:
        return None
    shared = SharedSteps.of(run.store, run.sweep_context.id)
    return shared if run.plan.node_id_of(step) in shared.nodes else None
