"""The first process of a Job's pod. It sees to it that the store has the truth about the trial, however that ends.

It stays small, and opens the store only if the child that ran the trial could not record the ending itself.
"""

import os
import signal
import sys

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.katib.sidecar import Sidecar
from kubeflow_adapter.sweep.remote.instructions import Instructions
from kubeflow_adapter.sweep.remote.pod_supervisor import PodSupervisor

START_AGAIN = os.EX_TEMPFAIL
"""The exit status for a server that is away. A Job fails for good on 1 and 2, and starts a new pod on any other."""

TERMINATED = 128 + signal.SIGTERM


def supervise() -> None:
    """Returns only in the child process, which is to do the Job's work."""
    supervisor, identity, assignment = PodSupervisor(), Identity.from_environment(), Assignment.from_environment()
    sidecar = Sidecar(identity.trial_name, assignment.collector)
    sidecar.create_file()
    if supervisor.fork():
        return
    if supervisor.exit_status == 0:
        sidecar.wait_until_it_has_read()
    stopped_early = sidecar.stopped_the_trial()
    if identity.trial_name and (stopped_early or supervisor.exit_status not in (0, START_AGAIN)):
        try:
            _record_ending(supervisor, stopped_early)
        except AdapterError as error:
            print(f"Could not record how the trial ended: {error}", file=sys.stderr)
    if stopped_early:
        sidecar.hand_marker_to_shell()
        print("Katib stopped this trial early.", file=sys.stderr)
        sys.exit(0)
    # Whatever a step made of SIGTERM, the trial is not at fault, and a new pod should resume it.
    sys.exit(TERMINATED if supervisor.was_told_to_end and supervisor.exit_status else supervisor.exit_status)


def _record_ending(supervisor: PodSupervisor, stopped_early: bool) -> None:
    from kubeflow_adapter.store.client import Store
    from kubeflow_adapter.sweep import endings

    store = Store.open(Instructions.from_environment().store)
    if stopped_early:
        endings.record_early_stop(store)
    else:
        endings.record_failure(store, supervisor.cause, supervisor.was_told_to_end)
