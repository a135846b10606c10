"""Run a whole pipeline on this machine."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kubeflow_adapter import frontends, redaction
from kubeflow_adapter.cache import key
from kubeflow_adapter.cluster.stores import find_store
from kubeflow_adapter.errors import BadInput, Harmful
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.katib.collectors import Collector
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.lineage.steps import metrics_of_run
from kubeflow_adapter.pipeline import arguments as conversions, runners
from kubeflow_adapter.pipeline.binding import Binding
from kubeflow_adapter.pipeline.setup import PipelineLike, Setup
from kubeflow_adapter.processes import program
from kubeflow_adapter.production import baseline, comparison
from kubeflow_adapter.production.best_of import tuned
from kubeflow_adapter.results import RunResult
from kubeflow_adapter.runtime import sharing
from kubeflow_adapter.runtime.isolation import InThisProcess, step_executor
from kubeflow_adapter.runtime.preflight import check_places
from kubeflow_adapter.runtime.rules import rules_for
from kubeflow_adapter.runtime.run import Observer, Run, RunFailed, new_run_id
from kubeflow_adapter.runtime.safety import rolled_back
from kubeflow_adapter.runtime.schedule import run_plan
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import Location, StoreLike
from kubeflow_adapter.values import as_text

MAX_RUN_ID = 200
MAX_JOBS = 256


class LocalDagRunner:
    """Runs a TFX or KFP pipeline here, and computes only the steps whose results are not in the store.

        result = LocalDagRunner().run(pipeline, {"Trainer.train_args.num_steps": 500})
        print(result["Trainer"].outputs["model"][0].uri)

    Each computed step has a process of its own, unless the store is in memory.

    Args:
        store: A URL, a path, an ML Metadata configuration or a `KubeflowMetadataAdapter`, in place of the
            pipeline's own. An in-memory store lasts as long as the runner.
        root: A folder for outputs, in place of the pipeline's own.
        env: Variables to set while it runs. They are part of every step's key.
        cache: False computes every step.
        enable_cache: True turns the cache on for a pipeline that leaves it off.
        observer: Hears of each step as it waits, computes and ends.
        jobs: How many independent steps may be computed at once.
    """

    def __init__(
        self,
        store: StoreLike = None,
        root: str | os.PathLike[str] | None = None,
        *,
        env: Mapping[str, str] | None = None,
        cache: bool = True,
        observer: Observer | None = None,
        jobs: int = 1,
        enable_cache: bool = False,
    ) -> None:
        if not (isinstance(jobs, int) and 1 <= jobs <= MAX_JOBS):
            raise BadInput(f"jobs is {jobs!r}. Give a whole number from 1 to {MAX_JOBS}.")
        self._setup = Setup(None, store=store, root=root, env=env or {}, cache=cache, enable_cache=enable_cache)
        self._observer, self._jobs = observer or Observer(), jobs
        self.store: Store | None = None  # That of the latest run, which `Lineage` can open.

    def run(
        self,
        pipeline: PipelineLike,
        parameters: Mapping[str, Any] | None = None,
        *,
        run_id: str | None = None,
        force: Iterable[str] = (),
        until: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        bind: Mapping[str, str | Sequence[str]] | None = None,
        isolated: bool = False,
        best_of: str | None = None,
        deploy_steps: Sequence[str] = (),
        allow: Sequence[str] = (),
        on_host: bool = False,
        mounts: Mapping[str, str | os.PathLike[str]] | None = None,
        anyway: bool = False,
    ) -> RunResult:
        """Run a pipeline, and return its steps in the pipeline's order.

        Args:
            pipeline: A TFX `Pipeline`, a `@dsl.pipeline`, a function that returns one, or a reference: `file.py:name`.
            parameters: Values for the pipeline's inputs, and for paths such as `Trainer.train_args.num_steps`.
            run_id: A name for the run. A name that was used before resumes that run.
            force: The nodes to compute even if their results are stored.
            until: Run only this node and its ancestors.
            arguments: The arguments for the function that a reference names.
            bind: Short names for `parameters` to use, each for a path or for several.
            isolated: Run no marked step, and keep what the others write private. `promote` can take the run afterwards.
            best_of: An experiment. Its promoted trial, or else its best, gives the values that `parameters` lacks.
            deploy_steps: Steps that deploy, and so are left out of an isolated run.
            allow: Steps that may write where they like in an isolated run.
            on_host: Run the commands of container components on this machine, without their images.
            mounts: By the name of an existing claim, the folder that stands in for it.
            anyway: Serve a model that was rolled back, or with `best_of`, one that scores worse than the served one.

        Raises:
            BadInput: Nothing was run.
            RunFailed: A step failed.
        """
        setup = dataclasses.replace(
            self._setup,
            pipeline=pipeline,
            arguments=arguments or {},
            parameters=parameters or {},
            bind=bind or {},
            until=until,
            deploy_steps=deploy_steps,
            allow=allow,
            on_host=on_host,
            mounts=mounts or {},
        )
        return self.run_setup(setup, run_id=run_id, force=force, isolated=isolated, best_of=best_of, anyway=anyway)

    def run_setup(
        self,
        setup: Setup,
        *,
        run_id: str | None = None,
        force: Iterable[str] = (),
        isolated: bool = False,
        best_of: str | None = None,
        namespace: str | None = None,
        anyway: bool = False,
    ) -> RunResult:
        """Like `run`, with its `run_id`, `force`, `isolated`, `anyway` and `best_of`, which may need a `namespace`.

        The store, root, variables and cache are those of `setup`.
        """
        if runners.hand_over(setup.pipeline):
            return RunResult("", [])
        if run_id is not None and not (0 < len(run_id) <= MAX_RUN_ID and run_id.isprintable()):
            raise BadInput(f"A run id is 1 to {MAX_RUN_ID} printable characters. Choose another.")
        identity = getattr(setup.store, "identity", None) or Identity.from_environment()
        setup, warnings = tuned(setup, best_of, namespace, anyway or isolated)
        if identity.trial_name:
            setup = setup.for_trial(Assignment.from_environment())
        with contextlib.ExitStack() as stack:
            with program.importing_quickly():
                loaded = stack.enter_context(frontends.load(setup))
                forced = {loaded.plan.node(node).id for node in ([force] if isinstance(force, str) else force)}
                prepared = loaded.prepare(rules_for(identity, isolated))
            check_places(prepared.plan, prepared.running)
            with step_executor(loaded) as executor:
                self.store = self._store_for(setup, loaded.store_location)
                run = Run(
                    loaded.setup,
                    loaded.front_end,
                    prepared.plan,
                    self.store,
                    run_id or new_run_id(),
                    executor,
                    identity,
                    observer=self._observer,
                    loading=loaded.loading,
                    force=forced,
                    jobs=self._jobs,
                    isolated=isolated,
                    anyway=anyway,
                    warnings=[*warnings, *loaded.own.doubts],
                    notes=[note[0].upper() + note[1:] for note in loaded.own.notes],
                )
                if best_of and not anyway:
                    swept_in = Store.open(find_store(setup.store, namespace, only_asks=True).store or self.store)
                    comparison.guard(run, trials.find_experiment(swept_in, best_of, namespace), loaded.reached())
                _check_same_values(run, prepared.bindings)
                if run.jobs > 1 and isinstance(executor, InThisProcess):
                    run.warn("the steps ran one at a time, because they could not have processes of their own")
                sharing.check_data(run, prepared.running)
                with run.showing_life(), comparison.keeping_baseline(run):
                    result = run_plan(run, prepared.left_out)
        # Without a Resolver for models there is no baseline, and history need not be read.
        for step in result.steps if any(node.searches_models for node in run.plan.nodes) else ():
            baseline.follow_push(run, step)
        if result.failure:
            raise next((Harmful(step.error) for step in result.steps if step.refused), RunFailed(result))
        if anyway and run.rules.touches_production:
            rolled_back.remove(run.store, run.plan.name, filter(None, run.attempts.values()))
        Collector(identity, run.assignment, run.db_manager).send(metrics_of_run(result.steps))
        return result

    def _store_for(self, setup: Setup, location: Location) -> Store:
        if hasattr(setup.store, "open_store") or isinstance(setup.store, Store):
            return Store.open(setup.store)
        keeps_memory = self.store is not None and location.kind == self.store.location.kind == "memory"
        return Store.open(self.store if keeps_memory else location)


def _check_same_values(run: Run, bindings: Sequence[Binding]) -> None:
    """A run can be resumed only with the values that it began with."""
    given = run.setup.parameters
    values = {b.target: b.typed(given[b.name]) if b.name in given else b.default for b in bindings}
    for name, value in run.setup.arguments.items():
        with contextlib.suppress(BadInput):  # An argument that cannot be stored cannot be compared.
            conversions.recordable(value)
            values[f"--arg {name}"] = conversions.converted(value, Any, name)
    now = {name: as_text(value) for name, value in values.items()} | ({"--isolated": "on"} if run.isolated else {})
    now = redaction.hidden(now)
    before = run.store.write_note(notes.run_values(run.plan.name, run.run_id), now)
    if changed := key.changes({"parameters": redaction.hidden(before)}, {"parameters": now}):
        raise BadInput(f"The run {run.run_id} had other values ({key.summary(changed)}). Use a new run id.")
