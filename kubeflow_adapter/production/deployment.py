"""Serve one model, and check that it is served. This is all that `promote` and `rollback` have in common."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from kubeflow_adapter import results
from kubeflow_adapter.cache import lock
from kubeflow_adapter.cluster import reachability
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.files import is_within, local_among
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage.steps import read_steps
from kubeflow_adapter.pipeline import Node, Plan, deploy_steps, scoring
from kubeflow_adapter.pipeline.scoring import Scoring
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.production import baseline, comparison, servings
from kubeflow_adapter.production.candidates import Candidate
from kubeflow_adapter.production.measured_steps import MeasuredSteps
from kubeflow_adapter.production.servings import Executions, Serving
from kubeflow_adapter.results import RunResult, Step
from kubeflow_adapter.runtime import inputs
from kubeflow_adapter.runtime.front_end import Skip
from kubeflow_adapter.runtime.isolation import step_executor
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.runtime.provenance import RecordedSetup, env_digests_of
from kubeflow_adapter.runtime.run import Observer, Run, RunFailed
from kubeflow_adapter.runtime.safety import rolled_back
from kubeflow_adapter.runtime.safety.deployed import is_newest_version
from kubeflow_adapter.runtime.schedule import run_plan
from kubeflow_adapter.store import Execution, StoredExperiment, all_of, names, notes
from kubeflow_adapter.store.client import Store


@dataclass(frozen=True)
class Terms:
    """How strictly a promotion judges its candidate."""

    is_chosen: bool  # Whether the user named the trial, and so is only told if it is worse.
    anyway: bool


@dataclass(frozen=True)
class Deployment:
    """A pipeline that is loaded with a candidate's values."""

    store: Store
    candidate: Candidate
    loaded: LoadedPipeline
    plan: Plan  # A node is later unless the candidate was scored by it.
    left_out: Mapping[str, str]
    done: Executions  # What the candidate ran, under the names that its steps have now.

    def promote(
        self, run_id: str, experiment: StoredExperiment | None, terms: Terms, observer: Observer | None
    ) -> RunResult:
        """The objective of the `experiment` says which model is better."""
        return self.serve(run_id, observer, lambda run: self._check_terms(run, experiment, terms))

    def serve(
        self, run_id: str, observer: Observer | None, check: Callable[[Run], None], restores: str | None = None
    ) -> RunResult:
        """Run the later steps on the candidate's outputs, unless its model is served already.

        Args:
            check: Is called before anything is changed, unless the model is served already.
            restores: For a rollback, the run that served the model before. The model is then not judged again.
        """
        store, observer, name = self.store, observer or Observer(), self.candidate.name
        measured_steps = MeasuredSteps(store, self.plan, name, self.done, judges_again=restores is None)
        to_run = [node.id for node in self.plan.nodes if node.id not in {*measured_steps.kept_nodes, *self.left_out}]
        plan = self.loaded.with_code(self.plan, to_run)
        turn = lock.held(store, notes.production_lock(plan.name), lambda holder: observer.waiting(name, str(holder)))
        with step_executor(self.loaded) as executor, turn as check_lock:
            run = Run(
                self.loaded.setup,
                self.loaded.front_end,
                plan,
                store,
                run_id,
                executor,
                dataclasses.replace(Identity.from_environment(), trial_name=None, experiment_name=None),
                Assignment(),
                observer,
                self.loaded.loading,
                changes_served=True,
                check_lock=check_lock,
                restores=restores,
                promoted_trial_id=self.candidate.trial.id if self.candidate.trial else None,
            )
            current = next(servings.servings(store, plan), None)
            if current and self._is_served(run, current, [node for node in map(plan.node, to_run) if node.is_later]):
                run.run_id, steps = current.run_id, _steps_of(store, current)
                run.notes.append(served_already(name))
            else:
                measured_steps.check_files(run)
                if run.setup.volumes is not None and not plan.dialect.runs_on_kfp:
                    serving = plan.with_nodes(node for node in plan.nodes if node.id not in self.left_out)
                    reachability.check_destinations(serving, run.setup.volumes)
                check(run)
                if files := measured_steps.write_private_files(run):
                    run.notes.append(f"What its steps had written privately is now in place: {listing(files, 3)}")
                run.hidden_history = measured_steps.own_artifacts()
                steps = self._run_to_end(run, measured_steps)
                run.notes += [] if self.left_out else [_ending(plan, name, steps)]
            if not self.left_out:
                check_lock()
                self._settle(run, steps)
                for ended in {run_id, run.run_id}:
                    store.revise_note(notes.promotion_ending(ended), {"refusal": "", "served_by": run.run_id})
        return RunResult(
            run.run_id, steps, [*run.warnings, *warnings_of(self.candidate.recorded, run.setup)], run.notes
        )

    @property
    def makers(self) -> list[Execution]:
        """Without the Resolvers, which hand on other runs' models."""
        resolvers = {node.id for node in self.plan.nodes if node.is_resolver}
        return [execution for step, execution in self.done.items() if step not in resolvers]

    def _check_terms(self, run: Run, experiment: StoredExperiment | None, terms: Terms) -> None:
        if trainers := deploy_steps.unmeasured_trainers(run.plan):
            if self.loaded.reached().isdisjoint(trainers) and not terms.anyway:
                cause = (
                    f"This would deploy the model of {listing(trainers)}, and {self.candidate.name} measured another"
                )
                raise BadInput(cause, fix="Hand the measured model to the deploy step, or add --anyway.")
            run.notes.append(f"{listing(trainers)} made the served model, so the trial's score is not of these bytes")
        if terms.anyway:
            return
        rolled_back.check(self.store, self.plan.name, self.makers)
        if not (experiment and (objective := experiment.objective)):
            return
        reached = self.loaded.reached()
        measured = [node.id for node in run.plan.nodes if not node.is_later]
        plan = self._with_metrics_known(run.plan, measured) if run.plan.dialect.imports_code else run.plan
        scored = scoring.scored(plan, run.front_end, Scoring([objective.metric], reached))
        if cause := comparison.why_worse(run, scored, objective, plan.with_descendants(reached), self.done):
            if not terms.is_chosen:
                raise BadInput(
                    f"{self.candidate.name} is the best trial, but {cause}", fix="To serve it, add --anyway."
                )
            run.warnings.append(f"{self.candidate.name} is worse: {cause}")

    def _with_metrics_known(self, plan: Plan, node_ids: Sequence[str]) -> Plan:
        """The code of a step that is taken over may be gone, and need not be there."""
        with contextlib.suppress(BadInput):
            return self.loaded.with_code(plan, node_ids)
        return plan

    def _is_served(self, run: Run, current: Serving, later: Sequence[Node]) -> bool:
        model_ids = servings.model_ids_of(self.store, self.plan, self.done)
        is_same = servings.holds(self.plan, current.model_ids, model_ids) and not current.was_refused
        return is_same and servings.still_stands(run, current, later)

    def _run_to_end(self, run: Run, measured_steps: MeasuredSteps) -> Sequence[Step]:
        result = run_plan(run, self.left_out, measured_steps.begin)
        if result.failure:
            raise RunFailed(result)
        if not self.left_out and (refusal := _refusal(run, result.steps) or _lost_with_pod(run)):
            self.store.revise_note(notes.promotion_ending(run.run_id), {"refusal": refusal})
            raise not_served(result, self.candidate.name, refusal)
        return result.steps

    def _settle(self, run: Run, steps: Sequence[Step]) -> None:
        """It is safe to do this again, so a command that was killed here can be repeated."""
        rolled_back.remove(self.store, run.plan.name, self.makers)
        run.notes += baseline.reinstate(run, steps, baseline.served_models(run.plan, steps))
        trained = (artifact for step in steps if not step.sources for artifact in step.made())
        run.warnings += _other_choices(run, {artifact.uri for artifact in trained if artifact.type == names.MODEL})
        if (trial := self.candidate.trial) and trial.promoted_by != run.run_id:
            with self.store.editing(trial) as edited:
                edited.promoted_by, edited.promoted_at = run.run_id, time.time()


def served_already(name: str) -> str:
    return f"The model of {name} is already served, so nothing was pushed"


def _ending(plan: Plan, name: str, steps: Sequence[Step]) -> str:
    if not (plan.dialect.has_typed_steps or any(s.succeeded and plan.node(s.node).is_later for s in steps)):
        return f"{name} is promoted, but no task comes after its score, so none was run"
    return f"The model of {name} is served now"


def not_served(result: RunResult, name: str, refusal: str) -> RunFailed:
    return RunFailed(result, f"The model of {name} is not served: {refusal}.")


def warnings_of(recorded: RecordedSetup | None, setup: Setup) -> list[str]:
    now = env_digests_of(setup)
    then = recorded.env_digests if recorded else {}
    return [
        f"it ran with --env {name}, which is different now" for name in then if now.get(name, then[name]) != then[name]
    ]


def _steps_of(store: Store, serving: Serving) -> Sequence[Step]:
    steps = read_steps(store, serving.executions.values())
    return [dataclasses.replace(step, state=results.REUSED, reason="it is served already") for step in steps]


def _refusal(run: Run, steps: Sequence[Step]) -> str:
    """Why a run in which no step failed has still not served its model. It is empty if it has."""
    pushers = [step for step in steps if run.plan.node(step.node).makes(names.PUSHED_MODEL)]
    own = {artifact.id for step in steps for artifact in step.made()}
    for step in pushers:
        if any(a.is_declined_push for a in all_of(run.outputs[step.node] or {})):
            return f"{step.node} pushed nothing, because the model was not blessed"
        if not is_newest_version(run.plan.node(step.node), run.outputs[step.node] or {}):
            return f"{run.plan.node(step.node).serving_folder} has a higher version than the one that was pushed"
        if others := baseline.models_taken_by(step) - own:
            return f"{step.node} pushed Model {min(others)} in its place, which a Resolver chose"
    judges = (s for s in steps if any(a.verdict is False for a in run.store.artifacts(a.id for a in s.made()).values()))
    if not pushers and (judge := next(judges, None)):
        return f"it was not blessed by {judge.node}"
    known = {
        node.id
        for node in deploy_steps.deployers(run.plan)
        if node.touches_production or not (node.makes(names.MODEL) or deploy_steps.only_checks(run.plan, node))
    }
    deployers = [step for step in steps if run.plan.node_id_of(step.node) in known]
    skipped = [step for step in deployers if not step.succeeded]
    has_deployed = any(step.succeeded and _has_deployed(run, step) for step in deployers)
    return f"{skipped[0].node} was skipped, because {skipped[0].reason}" if skipped and not has_deployed else ""


def _lost_with_pod(run: Run) -> str:
    """Only now is it known where plain KFP tasks write. Beside a kept file or a connection, one may be temporary."""
    serving = next(servings.servings(run.store, run.plan), None) if run.setup.volumes is not None else None
    if serving is None:
        return ""
    written = serving.destination.files
    lost = [
        file for file in map(os.path.realpath, local_among(written)) if not is_within(file, run.setup.volumes or ())
    ]
    if of_image := [file for file in lost if run.setup.as_kept(file) != file]:
        return f"{min(of_image)} is a file of the image. Add it to .dockerignore, and give the new image with --image"
    if not lost or len(lost) < len(written) or any(execution.record.why_source for execution in serving.deployers):
        return ""
    return f"{min(lost)} is on no volume, and is lost with its pod. Give a path on a volume with --param"


def _has_deployed(run: Run, step: Step) -> bool:
    node, execution = run.plan.node(step.node), run.attempt_at(step.node)
    return node.deploys or scoring.sounds_like_deploying(node) or bool(execution and execution.record.acted)


def _other_choices(run: Run, served: set[str]) -> Iterator[str]:
    """Ask each Resolver of models what it would choose in the next run."""
    nothing_yet = {node.id: None for node in run.plan.nodes}
    following = dataclasses.replace(run, hidden_history=(), outputs=dict(nothing_yet))
    for node in (node for node in run.plan.nodes if node.is_resolver and node.searches_models and served):
        with contextlib.suppress(Skip):
            _, chosen = run.front_end.resolve(node, inputs.candidates(following, node), run.run_id, run.facts)
            visible = (a for key, members in chosen.items() if not key.startswith("_") for a in members)
            if (models := [a.uri for a in visible if a.type == names.MODEL]) and served.isdisjoint(models):
                yield f"in the next run, {node.id} will choose {models[0]}, and not the model that is served"
