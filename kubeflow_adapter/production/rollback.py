"""`rollback`: serve an earlier model again."""

import dataclasses
import os
from collections.abc import Collection, Sequence

from kubeflow_adapter import frontends, redaction
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.frontends import in_store_of
from kubeflow_adapter.pipeline import Plan, deploy_steps, runners, scoring
from kubeflow_adapter.pipeline.arguments import as_typed
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.production import candidates, servings
from kubeflow_adapter.production.candidates import Candidate
from kubeflow_adapter.production.destinations import Relation
from kubeflow_adapter.production.loading import loaded_for
from kubeflow_adapter.production.servings import Serving
from kubeflow_adapter.results import RunResult
from kubeflow_adapter.runtime.provenance import RecordedSetup, env_digests_of
from kubeflow_adapter.runtime.run import Observer, Run, new_run_id
from kubeflow_adapter.runtime.safety import rolled_back
from kubeflow_adapter.store import names, notes
from kubeflow_adapter.store.client import Store


def roll_back(given: Setup, to: str | None, namespace: str | None, observer: Observer | None) -> RunResult:
    """`rollback`, in this process."""
    if runners.hand_over():
        return RunResult("", [])
    store, (present, current, target) = in_store_of(given, lambda store: _find(store, given, to, namespace))
    candidate = _as_candidate(store, target)
    if present and not candidate.recorded:
        untuned = dataclasses.replace(present.setup, tuned_by=None)
        candidate = dataclasses.replace(candidate, recorded=dataclasses.replace(present, setup=untuned))
    executions = sorted(target.executions.values(), key=lambda execution: execution.id)
    with loaded_for(store, candidate, given, executions, restores=True) as ready:

        def check(run: Run) -> None:
            if not (to and (given.arguments or given.parameters)):
                _check_destination(run, target if to else current, ready.done)
            _check_files_read(run, target)
            makers = [
                e for step, e in current.executions.items() if e not in current.deployers and step not in resolvers
            ]
            rolled_back.add(store, run.plan.name, current.run_id, makers, current.deployers, but=ready.makers)

        resolvers = {node.id for node in ready.plan.nodes if node.is_resolver}
        return ready.serve(f"rollback-{new_run_id()}", observer, check, restores=target.run_id)


def _check_destination(run: Run, serving: Serving, done: servings.Executions) -> None:
    """The pipeline may have been edited, and stock TFX keeps no arguments."""
    planned, used = servings.planned_destination(run, done), serving.destination
    has_other_files = planned.files and used.files and planned.files.isdisjoint(used.files)
    if has_other_files or planned.relation_to(used) is Relation.OTHER:
        raise BadInput(
            f"This would push to {planned}, and the present model is served from {used}. "
            "Give the --arg or --param that says where to push."
        )


def _check_files_read(run: Run, target: Serving) -> None:
    """A deploy step that is stopped halfway would leave its destination in pieces."""
    for deployer in target.deployers:
        for name in deployer.dependencies.files_read():
            if cause := run.stale.get(os.path.realpath(run.project.path_of(name))):
                raise BadInput(cause)
    if run.stale and not any(node.is_later for node in run.plan.nodes):
        cause = f"The step that made the model of {target.run_id} also wrote {min(run.stale)}, and no later step does"
        raise BadInput(cause, fix="Run the pipeline again with that run's values, which `trace` shows.")


def _find(
    store: Store, given: Setup, to: str | None, namespace: str | None
) -> tuple[RecordedSetup | None, Serving, Serving]:
    """How the pipeline last ran in production, the serving to undo, and the serving to restore."""
    named = candidates.choose(store, None, to, namespace) if to else None
    last = store.note(notes.last_production_run(given.pipeline)) if isinstance(given.pipeline, str) else None
    if given.name and last and last[0] != given.name:
        last = store.note(notes.last_run_in_a_pod(given.name))
    present = (RecordedSetup.of_run(store, *last) if last else None) or (named.recorded if named else None)
    plan = _plan_of(store, given, present)
    if not (history := list(servings.servings(store, plan))):
        raise BadInput(f"{plan.name} has served no model in {store.location}. Check PIPELINE and --store.")
    last_changed, settled = _last_changed(plan, history, given)
    if named is None:
        return present, last_changed, _one_before(store, plan, last_changed, history, settled)
    done = servings.succeeded_in(store, plan, store.executions_in(named.context))
    wanted = servings.model_ids_of(store, plan, done)
    served = [s for s in history if s.has_succeeded and servings.holds(plan, s.model_ids, wanted) and not s.was_refused]
    if not served:
        raise BadInput(
            f"{plan.name} has never served the model of {to}. To judge it and serve it, use promote --trial."
        )
    exact = [serving for serving in served if serving.run_id == to]
    there = [serving for serving in served if _is_at(serving, last_changed, settled)]
    target = (exact or there or served)[0]
    if not (exact or there) and not all(_is_at(serving, target) for serving in served):
        places = listing(dict.fromkeys(f"{s.destination} ({s.run_id})" for s in served))
        raise BadInput(f"The model of {to} was served to: {places}", fix="Name one of those runs with --to.")
    return present, next(serving for serving in history if _is_at(serving, target)), target


def _plan_of(store: Store, given: Setup, present: RecordedSetup | None) -> Plan:
    try:
        with frontends.load(present.under(given) if present else given) as loaded:
            loaded.front_end.plan = deploy_steps.with_remembered_marks(store, loaded.plan)
            return scoring.with_later_steps(loaded.plan, loaded.front_end)
    except BadInput:
        if present:
            present.check_secrets(given)
        raise


def _last_changed(plan: Plan, history: Sequence[Serving], given: Setup) -> tuple[Serving, Collection[str]]:
    """The newest attempt at the destination that is meant, and the names of the settings that the user chose it by."""
    own = [serving for serving in history if serving.destination.folder == plan.folder]
    folders = sorted({serving.destination.folder for serving in history})
    if not own and (len(folders) > 1 or history[0].destination.is_in_project):
        cause = f"{plan.name} has been served from {listing(folders)}, and never from {plan.folder}"
        raise BadInput(cause, fix="Roll back in the project that you mean.")
    values = {
        name: redaction.hidden(as_typed(value)) for name, value in {**given.arguments, **given.parameters}.items()
    }
    found, chosen_by = own or list(history), []
    for name, value in (values | env_digests_of(given)).items():
        if fitting := [serving for serving in found if _values_of(serving).get(name) == value]:
            found = fitting
            chosen_by += [name, *(setting for setting, known in fitting[0].destination.settings if known == value)]
    return next(serving for serving in history if _is_at(serving, found[0], chosen_by)), chosen_by


def _values_of(serving: Serving) -> dict[str, str]:
    run = serving.record
    defaults = {name: as_typed(value) for name, value in run.defaults.items() if value is not None}
    return {**defaults, **run.arguments, **run.parameters, **run.env_digests}


def _is_at(serving: Serving, other: Serving, settled: Collection[str] = ()) -> bool:
    return serving is other or serving.destination.relation_to(other.destination, settled) is Relation.SAME


def _one_before(
    store: Store, plan: Plan, current: Serving, history: Sequence[Serving], settled: Collection[str]
) -> Serving:
    """After a rollback, it is the one before the model that was restored. So a bad model never comes back this way."""
    skip_to = current.record.restores
    if skip_to and store.note(notes.promotion_ending(current.run_id)) is None:
        return current  # That rollback failed, or was killed. To repeat the command finishes it.
    for serving in history[next(n for n, other in enumerate(history) if other is current) + 1 :]:
        relation = current.destination.relation_to(serving.destination, settled)
        if skip_to == serving.run_id:
            skip_to = serving.record.restores
        elif skip_to is None and relation is Relation.UNCLEAR:
            places = (
                f"{current.destination} ({current.run_id}), and before that to {serving.destination} ({serving.run_id})"
            )
            fix = "Name the run to go back to with --to, or the destination with --param or --env."
            raise BadInput(f"{plan.name} was served to {places}. They may or may not be one destination", fix=fix)
        elif skip_to is None and relation is Relation.SAME:
            is_other = serving.model_ids != current.model_ids or not current.has_succeeded
            if serving.has_succeeded and is_other and not serving.was_refused:
                return serving
            skip_to = serving.record.restores if serving.has_succeeded else None
    cause = f"{plan.name} has served no model before this one to {current.destination}"
    raise BadInput(cause, fix="To choose another, use --to or promote.")


def _as_candidate(store: Store, serving: Serving) -> Candidate:
    """The trial that the serving promoted, if any, with the setup of the serving's own run."""
    context = store.find_group(names.RUN, serving.run_id)
    assert context is not None
    run = candidates.of_run(store, context, serving.run_id)
    trial_id = store.record_of(next(iter(serving.executions.values()))).promoted_trial_id
    if trial_id is None:
        return run
    trial = candidates.of_trial(store, store.trial(trial_id))
    return dataclasses.replace(trial, recorded=run.recorded or trial.recorded)
