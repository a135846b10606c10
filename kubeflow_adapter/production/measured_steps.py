"""Take over the steps that a trial or a run has done, by the ids of their outputs, and run the rest."""

import os
import time
from collections.abc import Mapping, Sequence

from kubeflow_adapter.cache.outputs import first_changed
from kubeflow_adapter.cache.reuse import secret_lacking_in, usable_outputs
from kubeflow_adapter.cache.watching import record
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.files import exists, is_within
from kubeflow_adapter.files.overlay.mounts import is_virtual
from kubeflow_adapter.pipeline import Node, Plan, deploy_steps, scoring
from kubeflow_adapter.production.servings import Executions
from kubeflow_adapter.results import Artifact, Step
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.safety import bucket_paths, private_files
from kubeflow_adapter.runtime.step.attempt import Attempt, resumed
from kubeflow_adapter.runtime.step.pending import PendingStep, begin_step
from kubeflow_adapter.store import Execution, StoredArtifact, all_of, names
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import computed_for, links_of, outputs_of


class MeasuredSteps:
    """Decides for each node whether to take over its result, or to run it.

    Args:
        source: The name of the trial or the run that did the steps.
        judges_again: Whether what compared the model with a baseline runs again, if that baseline has moved.
    """

    def __init__(self, store: Store, plan: Plan, source: str, done: Executions, judges_again: bool) -> None:
        self._store, self._plan, self._source, self._judges_again = store, plan, source, judges_again
        if not done:
            raise BadInput(f"{source} was not a run of the pipeline {plan.name}. Name the one that it ran.")
        _check_same_pipeline(store, plan, source, done, judges_again)
        earlier = {node.id for node in plan.nodes} - _to_run_again(store, plan, done, restores=not judges_again)
        self._measured = {step: execution for step, execution in done.items() if plan.node_id_of(step) in earlier}
        links = links_of(store, (execution.id for execution in self._measured.values()))
        self._links = {node_id: links[execution.id] for node_id, execution in self._measured.items()}

        self._resolvers = {node.id for node in plan.nodes if node.is_resolver}
        baselines = (node.inputs[names.BASELINE_INPUT] for node in plan.nodes if names.BASELINE_INPUT in node.inputs)
        producers = {producer for given in baselines for producer in given.producers}
        self._baselines = producers & self._resolvers if judges_again else set()
        # Whatever made a model is never run again. Only what compares it with a baseline may be.
        trainers = (node.id for node in plan.nodes if node.makes(names.MODEL) and node.id in self._measured)
        may_run_again = plan.with_descendants(self._baselines) - plan.with_ancestors(trainers)
        self.kept = set(self._measured) - may_run_again - self._baselines  # Always taken over.
        self.kept_nodes = set(map(plan.node_id_of, self.kept))

    def check_files(self, run: Run) -> None:
        """A rollback needs only what it hands to the steps that it runs, so that old training data may be gone."""
        handed_on = {other for node in self._plan.nodes if node.id not in self.kept_nodes for other in node.upstream}
        for node_id, execution in self._measured.items():
            if not (self._judges_again or self._plan.node_id_of(node_id) in handed_on) or node_id in self._baselines:
                continue
            outputs, gone = usable_outputs(self._store, computed_for(self._store, execution))
            gone = gone or self._added_to(execution)
            if self._plan.node_id_of(node_id) in handed_on and (secret := secret_lacking_in(outputs)):
                cause = f"Cannot serve {self._source}: {node_id} handed on {secret}, which is never stored"
                raise BadInput(cause, fix="Give it again, with --env or --param.")
            models = (a.uri for a in all_of(outputs) if a.type == names.MODEL and a.has_files)
            # Stock TFX keeps no list of an output's files.
            if gone := gone or next((f"{uri} is missing" for uri in models if not exists(uri)), None):
                fix = "Choose another, or compute it again with `run --isolated` and its parameters."
                raise AdapterError(f"Cannot serve {self._source}: of {node_id}'s outputs, {gone}. {fix}")
        self._check_uploads(run)
        run.stale |= {path: self._why_stale(path) for path in self._overwritten(run)}

    def write_private_files(self, run: Run) -> list[str]:
        """The steps to come may look for a file where an earlier one left it. Returns their names."""
        order = {node.id: position for position, node in enumerate(self._plan.nodes)}
        steps = sorted(self._links, key=lambda step: order[self._plan.node_id_of(step)])
        layers = [layer for step in steps for layer in self._links[step].outputs.get(private_files.OUTPUT, ())]
        whole = [layer for layer in layers if exists(layer.uri)]
        run.stale |= {path: self._why_stale(path) for path in private_files.write_for_real(run, whole)}
        places = private_files.view_of(run, whole, shows=lambda path: not is_virtual(path)).under("/")
        return sorted(run.plan.relative(f"/{name}") for name, place in places.items() if os.path.isfile(place))

    def _added_to(self, execution: Execution) -> str | None:
        """A file that has appeared among a model's would be served with it."""
        computed = computed_for(self._store, execution)
        models = [
            artifact.uri for artifact in all_of(outputs_of(self._store, computed)) if artifact.type == names.MODEL
        ]
        files = computed.files.items()
        held = {uri: was for uri, was in files if "files" in was and any(is_within(m, [uri]) for m in models)}
        added = first_changed(held, self._store)
        return f"{added} was not there when it was measured" if added and is_within(added, models) else None

    def _overwritten(self, run: Run) -> set[str]:
        """The real files that its steps left, and that are no longer as the last of them left them."""
        left: dict[str, str] = {}
        for execution in self._measured.values():
            seen = computed_for(self._store, execution).dependencies
            left |= seen.record.get(record.EFFECT, {})
        private = private_files.view_of(
            run, [a for links in self._links.values() for a in links.outputs.get(private_files.OUTPUT, ())]
        )
        paths = (
            run.project.path_of(change.name)
            for change in run.project.changes_since({record.EFFECT: left}, run.plan.folder)
        )
        return {os.path.realpath(path) for path in paths if not private.is_private(path)}

    def _why_stale(self, path: str) -> str:
        cause = f"{path} has been written over since {self._source} left it, and a later step reads it"
        return f"{cause}. Pass it on as an artifact, or compute it again with `run --isolated` and its parameters."

    def _check_uploads(self, run: Run) -> None:
        for step, execution in self._measured.items():
            if bucket_paths.was_written_over(run, computed_for(self._store, execution)):
                after = self._plan.with_descendants([self._plan.node_id_of(step)]) - self.kept_nodes
                for node in (node for node in deploy_steps.deployers(self._plan) if node.id in after):
                    if all(channel.artifact_type == names.PARAMETER for channel in node.channels):
                        cause = f"Cannot serve {self._source}: another trial has written over what {step} uploaded"
                        raise BadInput(
                            f"{cause}, and {node.id} takes no artifact", fix="Serve it with `run --best-of`."
                        )

    def own_artifacts(self) -> set[int]:
        """The ids of what the source made, and of later records of its models. None may be found as the baseline."""
        made = [a for node, links in self._links.items() if node not in self._resolvers for a in all_of(links.outputs)]
        copies = (copy for a in made if a.type == names.MODEL for copy in self._store.artifacts_at(a.uri))
        handed_on = (a for node, links in self._links.items() if node in self._resolvers for a in all_of(links.outputs))
        return {artifact.id for artifact in (*made, *copies)} - {
            artifact.id for artifact in handed_on if artifact not in made
        }

    def begin(self, run: Run, node: Node) -> Step | PendingStep:
        has_new_input = node.id not in self.kept and any(self._has_moved(run, other) for other in node.upstream)
        if node.id not in self._measured or node.id in self._baselines or has_new_input:
            return begin_step(run, node)
        measured, links = self._measured[node.id], self._links[node.id]
        count, previous = run.last_attempt(node.id)
        if (
            previous
            and previous.has_succeeded
            and _ids(earlier := outputs_of(run.store, previous)) == _ids(links.outputs)
        ):
            return resumed(run, previous, earlier)
        computed, sources = computed_for(run.store, measured), run.store.record_of(measured).sources
        parts = measured.key_parts
        attempt = Attempt(run, node, links.inputs, parts, count + 1, started=time.time(), sources=sources)
        attempt.take_parameters_of(measured)
        reason = f"as {'measured' if self._judges_again else 'served'} by {self._source}"
        if not attempt.reuse(computed, links.outputs, reason):
            return self.begin(run, node)
        run.outputs[node.id] = links.outputs
        return attempt.step(links.outputs, computed)

    def _has_moved(self, run: Run, node_id: str) -> bool:
        """Whether a node has given other outputs now than it gave in the source."""
        return node_id not in self._links or _ids(run.outputs_of(node_id) or {}) != _ids(self._links[node_id].outputs)


def _to_run_again(store: Store, plan: Plan, done: Executions, restores: bool) -> set[str]:
    """A rollback also takes over a later step that only made files or judged, so that it serves the very bytes."""
    followed = {other for node in plan.nodes if not node.is_exit_handler for other in node.upstream}
    acted = {plan.node_id_of(step) for step, e in done.items() if computed_for(store, e).record.acted}
    again = set(plan.held_back())
    for node in plan.nodes:
        is_trainer = node.makes(names.MODEL) and node.id in followed and not scoring.sounds_like_deploying(node)
        is_judge = node.is_resolver or node.makes(names.MODEL_BLESSING)
        only_makes = restores and (is_judge or (node.makes_files and (is_trainer or node.id not in acted)))
        # An exit handler belongs to the run that it ends, so the promotion runs its own.
        if node.is_exit_handler or (node.is_later and (not only_makes or again.intersection(node.upstream))):
            again.add(node.id)
    return again


def _check_same_pipeline(store: Store, plan: Plan, source: str, done: Executions, judges_again: bool) -> None:
    """A rollback is often urgent, so it minds only the steps that make a model or judge one."""
    commit = next(filter(None, (store.record_of(execution).commit for execution in done.values())), "")
    fix = f"Check out the code that it ran{f', at {commit[:12]}' if commit else ''}."
    known = {node.id for node in plan.nodes}
    for node_id in sorted(step for step in done if plan.node_id_of(step) not in known):
        if judges_again or any(artifact.type == names.MODEL for artifact in all_of(outputs_of(store, done[node_id]))):
            raise BadInput(f"{source} ran {node_id}, which the pipeline no longer has. {fix}")
    for node in (node for node in plan.nodes if node.id not in done and not judges_again):
        if node.makes(names.MODEL_BLESSING):
            raise BadInput(f"{source} did not run {node.id}, which would now judge its model. {fix}")


def _ids(artifacts: Mapping[str, Sequence[Artifact | StoredArtifact]]) -> set[int]:
    return {artifact.id for members in artifacts.values() for artifact in members}
