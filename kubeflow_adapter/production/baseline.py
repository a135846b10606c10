"""Make the model that a run has served the baseline of the next run.

TFX's Resolver takes the blessed model with the highest id for the latest. So when an older model is served, it is
recorded once more: as a new Model with the same files, and a new blessing. No earlier record is changed.
"""

import dataclasses
import time
from collections.abc import Collection, Sequence

from kubeflow_adapter import results
from kubeflow_adapter.lineage.backward import run_steps
from kubeflow_adapter.lineage.steps import latest_attempts
from kubeflow_adapter.pipeline import Plan
from kubeflow_adapter.results import Step
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import RecordType, State, StepRecord, StoredArtifact, all_of, names
from kubeflow_adapter.store.attempts import ExecutionWriter


def follow_push(run: Run, step: Step, only_if_reused: bool = False) -> None:
    """For a step of an ordinary run. The model that it deployed may be older than the baseline."""
    if not step.succeeded or not run.plan.node(step.node).touches_production:
        return
    if not any(a.is_declined_push for a in all_of(run.outputs[step.node] or {})):
        steps = latest_attempts(run_steps(run.store, run.run_id))
        reused = {artifact.id for other in steps if other.state == results.REUSED for artifact in other.made()}
        run.notes += reinstate(run, steps, models_taken_by(step) & reused if only_if_reused else models_taken_by(step))


def models_taken_by(step: Step) -> set[int]:
    return {artifact.id for artifact in step.made_from() if artifact.type == names.MODEL}


def served_models(plan: Plan, steps: Sequence[Step]) -> set[int]:
    """Those that were deployed, or else the one that was made last."""
    deployers = {node.id for node in plan.nodes if node.touches_production}
    deployed = (models_taken_by(step) for step in steps if plan.node_id_of(step.node) in deployers)
    made = [artifact.id for step in steps for artifact in step.made() if artifact.type == names.MODEL]
    return set().union(*deployed) or set(made[-1:])


def reinstate(run: Run, steps: Sequence[Step], model_ids: Collection[int]) -> list[str]:
    """Record anew the models that `steps` served and that a Resolver would not choose. Returns a note for each."""
    pipeline = run.store.find_group(names.PIPELINE, run.plan.name) if model_ids else None
    history = [a for a in run.store.artifacts_in(pipeline) if a.is_live] if pipeline else []
    places = {
        a.id: (step, key) for step in steps for key, made in step.outputs.items() for a in made if a in step.made()
    }
    own = [artifact for artifact in history if artifact.id in places]
    # A pipeline may train several models. Any of its own may be the newest, but not one that it imported.
    trained = {a.uri for a in own if a.id in model_ids or not places[a.id][0].sources}
    blessed_ids = {artifact.judged_id for artifact in history if artifact.verdict}
    notes = []
    # The model that was judged may be the one that the served model was converted from.
    for model in (a for a in own if a.id in {*model_ids, *(a.judged_id for a in own if a.verdict)}):
        verdicts = [artifact for artifact in own if artifact.judged_id == model.id]
        blessings = [artifact for artifact in verdicts if artifact.verdict]
        rivals = [a for a in history if a.type == names.MODEL and (a.id in blessed_ids or not verdicts)]
        if (blessings or not verdicts) and rivals[-1].uri not in trained:
            copy = _record_anew(run, [(a, places[a.id][0].node, places[a.id][1]) for a in (model, *blessings)])
            notes.append(f"Model {model.id} was recorded anew as Model {copy.id}, so that it is the baseline")
    return notes


def _record_anew(run: Run, originals: Sequence[tuple[StoredArtifact, str, str]]) -> StoredArtifact:
    """The model comes first, and each has its node and its output's name, by which a Resolver may look for it."""
    store, pipeline, (model, _, model_key) = run.store, run.plan.name, originals[0]
    nodes = dict.fromkeys(f"{pipeline}.{node}" for _, node, _ in originals)
    groups = [store.group(names.PIPELINE, pipeline), *(store.group(names.NODE, node) for node in nodes)]
    writer = ExecutionWriter(store, RecordType(names.REINSTATE), run.identity, groups)
    known = {"promoted_trial_id": run.promoted_trial_id, "position": len(run.plan.nodes), "started": time.time()}
    record = StepRecord(pipeline, run.run_id, names.REINSTATED, reason="it is served again", **known)  # type: ignore[arg-type]
    # A blessing holds its model's id, so the model has to be stored first.
    copy = model.as_new()
    writer.write(State.RUNNING, record, {"original": [original for original, _, _ in originals]}, {model_key: [copy]})
    blessings: dict[str, list[StoredArtifact]] = {}
    for original, _, key in originals[1:]:
        blessings.setdefault(key, []).append(blessing := original.as_new())
        blessing.judged_id = copy.id
    writer.write(State.COMPLETE, dataclasses.replace(record, ended=time.time()), {}, blessings)
    return copy
