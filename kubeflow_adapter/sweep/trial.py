"""Begin one trial, in a forked process on a laptop or in a pod on a cluster. `endings.py` stores how it ends."""

import contextlib
import functools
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
from kubeflow_adapter.runtime.isolation import InForks, StepExecutor, step_executor
from kubeflow_adapter.runtime.loaded import LoadedPipeline, Prepared
from kubeflow_adapter.runtime.provenance import PodSettings, env_digests_of, stored_form
from kubeflow_adapter.runtime.rules import TRIAL
from kubeflow_adapter.runtime.run import Observer, Run, trial_run_id
from kubeflow_adapter.store import StoredTrial, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.shared_steps import SharedSteps
from kubeflow_adapter.sweep.preview.today import defaults_of


@contextlib.contextmanager
def hosting(
    setup: Setup, files: Mapping[str, bytes] | None = None, clean_server: ForkServer | None = None
) -> Iterator["Host"]:
    """Load the pipeline for the trial that the environment describes.

    Args:
        files: The user's source files, as they were when the sweep began.
        clean_server: As for `step_executor`.
    """
    assignment = Assignment.from_environment()
    with contextlib.ExitStack() as stack:
        with program.importing_quickly():
            loaded = stack.enter_context(frontends.load(setup.for_trial(assignment), files, assignment.parameters))
            prepared = loaded.prepare(TRIAL)
        yield Host(setup, assignment, loaded, prepared, stack.enter_context(step_executor(loaded, clean_server)))


class Host:
    """A pipeline that is loaded for one trial, and may serve more."""

    def __init__(
        self, setup: Setup, assignment: Assignment, loaded: LoadedPipeline, prepared: Prepared, executor: StepExecutor
    ) -> None:
        self._given, self._assignment = setup, assignment
        self._loaded, self._prepared, self.executor = loaded, prepared, executor

    @contextlib.contextmanager
    def opened(self, observer: Observer, pods: PodSettings | None = None) -> Iterator[tuple[Run, Mapping[str, str]]]:
        """Begin or resume the trial. Gives its run, and the nodes that it leaves out."""
        loaded, prepared, assignment = self._loaded, self._prepared, self._assignment
        identity = Identity.from_environment()
        setup, store, run_id = self._given.for_trial(assignment), self._store, trial_run_id(identity, assignment)
        run = Run(setup, loaded.front_end, prepared.plan, store, run_id, self.executor, identity, assignment, observer)
        run.loading, run.values = loaded.loading, {**setup.pinned, **assignment.parameters}
        for doubt in loaded.own.doubts:  # A pod may lack what the file found on the machine that submitted it.
            run.warn(doubt)
        sharing.check_data(run, prepared.running)
        bindings = [*prepared.bindings, *loaded.argument_bindings]
        assert run.trial is not None
        record_running(store, run.trial, [binding.name for binding in bindings if binding.type == "str"])
        _record_setup(run, pods)
        # Under Katib, no loop of ours has done so.
        if pods and store.note(subject := notes.todays_values(run.sweep_context.id)) is None:
            _record_shared(run, loaded, prepared)
            store.write_note(subject, defaults_of(loaded, (b for b in bindings if b.name in setup.searched)))
        with run.showing_life():
            yield run, prepared.left_out

    @property
    def can_go_on(self) -> bool:
        """False if loading took the trial's values, may have passed them on, or left something that steps use up."""
        loaded, loading = self._loaded, self._loaded.loading
        took_values = any(binding.name in self._assignment.parameters for binding in loaded.argument_bindings)
        left_open = loading.services(is_widened=False)
        return isinstance(self.executor, InForks) and not (took_values or loading.commands or left_open)

    def takes_next(self) -> bool:
        """Get ready for the trial that the environment describes now. False if it needs other code, or other names."""
        loaded, assignment = self._loaded, Assignment.from_environment()
        if self._given.for_trial(assignment) != self._given.for_trial(self._assignment):
            return False
        loaded.setup = replace(loaded.setup, parameters={**loaded.setup.parameters, **assignment.parameters})
        before, imported = self._prepared, set(loaded.front_end.sources.imported)
        self._assignment, self._prepared = assignment, loaded.prepare(TRIAL)
        codes = [{node.id: node.code.entries for node in one.running} for one in (before, self._prepared)]
        return codes[0] == codes[1] and imported == loaded.front_end.sources.imported

    @functools.cached_property
    def _store(self) -> Store:
        return Store.open(self._loaded.store_location)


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
