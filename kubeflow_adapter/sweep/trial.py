"""Begin one trial, in a forked process on a laptop or in a pod on a cluster. `endings.py` stores how it ends."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

from kubeflow_adapter import frontends, results
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.processes import program
from kubeflow_adapter.processes.forkserver import ForkServer
from kubeflow_adapter.runtime import sharing
from kubeflow_adapter.runtime.isolation import step_executor
from kubeflow_adapter.runtime.loaded import LoadedPipeline, Prepared
from kubeflow_adapter.runtime.provenance import PodSettings, env_digests_of, stored_form
from kubeflow_adapter.runtime.rules import rules_for
from kubeflow_adapter.runtime.run import Observer, Run, trial_run_id
from kubeflow_adapter.store import StoredTrial, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.shared_steps import SharedSteps
from kubeflow_adapter.sweep.preview.today import defaults_of


@contextlib.contextmanager
def opened(
    setup: Setup,
    observer: Observer,
    *,
    files: Mapping[str, bytes] | None = None,
    pods: PodSettings | None = None,
    clean_server: ForkServer | None = None,
) -> Iterator[tuple[Run, Mapping[str, str]]]:
    """Begin or resume the trial that the environment describes. Gives its run, and the nodes that it leaves out.

    Args:
        files: The user's source files, as they were when the sweep began.
        clean_server: As for `step_executor`.
    """
    identity, assignment = Identity.from_environment(), Assignment.from_environment()
    setup = setup.for_trial(assignment)
    with contextlib.ExitStack() as stack:
        with program.importing_quickly():
            loaded = stack.enter_context(frontends.load(setup, files, assignment.parameters))
            prepared = loaded.prepare(rules_for(identity))
        with step_executor(loaded, clean_server) as executor:
            store, run_id = Store.open(loaded.store_location), trial_run_id(identity, assignment)
            run = Run(setup, loaded.front_end, prepared.plan, store, run_id, executor, identity, assignment, observer)
            run.loading, run.values = loaded.loading, {**setup.pinned, **assignment.parameters}
            for doubt in loaded.own.doubts:  # A pod may lack what the file found on the machine that submitted it.
                run.warn(doubt)
            sharing.check_data(run, prepared.running)
            texts = [
                binding.name for binding in (*prepared.bindings, *loaded.argument_bindings) if binding.type == "str"
            ]
            assert run.trial is not None
            record_running(store, run.trial, texts)
            _record_setup(run, pods)
            if store.note(subject := notes.todays_values(run.sweep_context.id)) is None:
                _record_shared(run, loaded, prepared)
                searched = (b for b in (*prepared.bindings, *loaded.argument_bindings) if b.name in setup.searched)
                store.write_note(subject, defaults_of(loaded, searched))  # Under Katib, no loop of ours has done so.
            with run.showing_life():
                yield run, prepared.left_out


def record_running(store: Store, trial: StoredTrial, text_parameters: Sequence[str] | None = None) -> None:
    with store.editing(trial) as edited:
        edited.state, edited.outcome, edited.metrics = results.RUNNING, None, {}
        edited.earlier_code, edited.is_gone = "", False
        if text_parameters is not None:
            edited.text_parameters = text_parameters


def _record_shared(run: Run, loaded: LoadedPipeline, prepared: Prepared) -> None:
    plan, never = prepared.plan, (n.id for n in prepared.plan.nodes if not (n.declared.reuse and run.setup.cache))
    own = plan.with_descendants([*loaded.reached(), *never])
    shared = SharedSteps([node.id for node in prepared.running if node.id not in own])
    run.store.write_note(notes.shared_steps(run.sweep_context.id), asdict(shared))


def _record_setup(run: Run, pods: PodSettings | None) -> None:
    subject = notes.setup(run.sweep_context.id)
    if run.store.note(subject) is None:
        working_folder = "" if pods else os.getcwd()
        digests = env_digests_of(run.setup)
        more = {"env_digests": digests, "job": asdict(pods) if pods else None, "working_folder": working_folder}
        run.store.write_note(subject, stored_form(replace(run.setup, root=run.plan.root)) | more)
