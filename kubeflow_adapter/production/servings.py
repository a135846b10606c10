"""Each attempt to serve a model. It is read from the executions, so stock TFX's pushes count too."""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from kubeflow_adapter.cache import key
from kubeflow_adapter.cache.external_data import ExternalData
from kubeflow_adapter.cache.key_parts import parts_of
from kubeflow_adapter.cache.reuse import usable_outputs
from kubeflow_adapter.cache.watching import fingerprints, record
from kubeflow_adapter.cache.watching.dependencies import changes_to
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.files import absolute
from kubeflow_adapter.pipeline import Node, Plan, component_of, deploy_steps
from kubeflow_adapter.pipeline.scoring import sounds_like_deploying
from kubeflow_adapter.production.destinations import Destination, is_scratch, settings_of
from kubeflow_adapter.runtime.front_end import Progress, Skip
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.safety.deployed import is_newest_version
from kubeflow_adapter.store import Execution, Parts, State, StepRecord, all_of, names, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.runs import RunRecord
from kubeflow_adapter.store.steps import computed_for, links_of, outputs_of

Executions = Mapping[str, Execution]
"""The execution that succeeded for each step."""

ModelIds = frozenset[int]
"""The ids of the models that a run or a trial has.

For a pipeline that makes no model, they are those of all its results. So they are in plain KFP, where a deploy task
may take a threshold or an encoder of any type beside the model.
"""


@dataclasses.dataclass(frozen=True)
class Serving:
    """One time that a run came as far as production."""

    store: Store
    plan: Plan
    run_id: str
    deployers: Sequence[Execution]  # The last attempt at each of its deploy steps.

    @property
    def has_succeeded(self) -> bool:
        """If not, it was killed or has failed, and its destination may hold anything."""
        return all(e.has_succeeded for e in self.deployers)

    @functools.cached_property
    def executions(self) -> Executions:
        # A run that was resumed may have made another model since.
        last, run = self.deployers[0].id, self.store.find_group(names.RUN, self.run_id)
        found = self.store.executions_in(run) if run else self.deployers
        return succeeded_in(self.store, self.plan, sorted(found, key=lambda e: (e.id <= last, -abs(e.id - last))))

    @functools.cached_property
    def model_ids(self) -> ModelIds:
        return model_ids_of(self.store, self.plan, self.executions)

    @functools.cached_property
    def record(self) -> RunRecord:
        return RunRecord.of(self.store, self.plan.name, self.run_id) or RunRecord()

    @functools.cached_property
    def was_refused(self) -> bool:
        """Whether its model was not blessed. A step with side effects may have deployed it all the same."""
        links = links_of(self.store, (execution.id for execution in self.executions.values())).values()
        made = [artifact for link in links for artifact in all_of(link.outputs) if artifact not in all_of(link.inputs)]
        pushes = [artifact for artifact in made if artifact.type == names.PUSHED_MODEL]
        return (
            any(a.is_declined_push for a in pushes) if pushes else any(artifact.verdict is False for artifact in made)
        )

    @functools.cached_property
    def destination(self) -> Destination:
        seen = [found for e in self.deployers if (found := e.dependencies).folder]
        folder = self.record.folder or next((found.folder for found in seen), self.plan.folder)
        links, parts = links_of(self.store, (e.id for e in self.deployers)), [dict(e.key_parts) for e in self.deployers]
        variables = {name: value for own in parts for name, value in own.get("environment", {}).items()}
        pushed = (a.pushed_to for link in links.values() for a in all_of(link.outputs))
        files = {os.path.dirname(absolute(version)) for version in pushed if version}
        for found in seen:
            effects = found.record.get(record.EFFECT, {}).items()
            written = (name for name, left in effects if left not in (fingerprints.ABSENT, fingerprints.FOLDER))
            named = (re.sub(r"\$\{(\w+)\}", lambda hit: variables.get(hit[1], ""), name) for name in written)
            paths = (absolute(os.path.expanduser(name), found.folder) for name in named)
            files.update(path for path in paths if not is_scratch(path, folder))
        for execution, own in zip(self.deployers, parts, strict=True):  # What a step before it gave is of the model.
            given = links[execution.id].inputs
            own["parameters"] = {n: v for n, v in own.get("parameters", {}).items() if n.split(".")[0] not in given}
        read = {name: value for found in seen for name, value in found.record.get(record.ENVIRONMENT, {}).items()}
        others = [e for e in self.executions.values() if not deploy_steps.is_later(self.plan, self.store.record_of(e))]
        return _destination(folder, parts, others, frozenset(files), read)


def servings(store: Store, plan: Plan) -> Iterator[Serving]:
    """The newest comes first."""
    pipeline = store.find_group(names.PIPELINE, plan.name)
    executions = sorted(store.executions_in(pipeline) if pipeline else (), key=lambda execution: -execution.id)
    records = {execution.id: store.record_of(execution) for execution in executions}
    deploying = _Deploying(store, plan)
    found = [execution for execution in executions if deploying.holds_for(execution, records[execution.id])]
    if not (found or deploying.named):  # With no step that deploys, a run counts once it has ended.
        found = [e for e in executions if e.has_succeeded and records[e.id].node == plan.nodes[-1].id]
    run_id, attempts = "", dict[str, Execution]()
    for execution in found:
        own = records[execution.id]
        if attempts and (own.run_id != run_id or (own.node in attempts and execution.has_succeeded)):
            yield Serving(store, plan, run_id, list(attempts.values()))
            attempts = {}
        run_id = own.run_id
        attempts.setdefault(own.node, execution)
    if attempts:
        yield Serving(store, plan, run_id, list(attempts.values()))


class _Deploying:
    """Tells the executions that may have changed a destination."""

    def __init__(self, store: Store, plan: Plan) -> None:
        self._store, self._plan = store, plan
        self.named = {component_of(node.id) for node in deploy_steps.known_deployers(plan)}
        self._is_alone = len(deploy_steps.deployers(plan)) == 1
        self._nodes = {component_of(node.id): node for node in plan.nodes}
        self._followed = {component_of(other) for n in plan.nodes if not n.is_exit_handler for other in n.upstream}

    def holds_for(self, execution: Execution, own: StepRecord) -> bool:
        component = component_of(own.node)
        node = self._nodes.get(component)
        if execution.state == State.CACHED:
            return False
        if self.named and node:
            return component in self.named and not self._was_declined(node, execution)
        if not (own.may_deploy or (node and self._plan.may_deploy(node))) or deploy_steps.only_tells(component):
            return False
        if node and sounds_like_deploying(node):
            return True
        if node and node.makes_files and component in self._followed and (node.makes(names.MODEL) or not own.acted):
            return False
        return own.acted or not execution.has_succeeded or (self._is_alone and not (node and node.makes_files))

    def _was_declined(self, node: Node, execution: Execution) -> bool:
        outputs = all_of(outputs_of(self._store, execution)) if node.makes(names.PUSHED_MODEL) else []
        return any(a.is_declined_push for a in outputs)


def planned_destination(run: Run, done: Executions) -> Destination:
    """Where the deploy steps would go, after these steps."""
    links = links_of(run.store, (execution.id for execution in done.values()))
    progress = Progress(run.run_id, lambda step: links[done[step].id].outputs if step in done else None, {})
    nodes = [node for node in deploy_steps.deployers(run.plan) if not _is_ruled_out(run, node, progress)]
    needed = {node.id for node in run.plan.nodes if not node.is_later}
    measured = [execution for step, execution in done.items() if run.plan.node_id_of(step) in needed]
    parts = [parts_of(run.plan, run.setup, node, {}, _NO_DATA) for node in nodes]
    pushed = frozenset(absolute(node.serving_folder).rstrip("/") for node in nodes if node.serving_folder)
    return _destination(run.plan.folder, parts, measured, pushed, {})


def succeeded_in(store: Store, plan: Plan, executions: Iterable[Execution]) -> dict[str, Execution]:
    """By step. Of several for one step, the last counts. Those of other pipelines are left out."""
    records = ((store.record_of(execution), execution) for execution in executions if execution.has_succeeded)
    return {own.node: execution for own, execution in records if own.pipeline == plan.name}


def model_ids_of(store: Store, plan: Plan, executions: Executions) -> ModelIds:
    records = {execution.id: store.record_of(execution) for execution in executions.values()}
    aside = {node.id for node in plan.nodes if node.is_resolver or node.is_exit_handler}
    makers = [i for i, own in records.items() if own.node not in aside and not deploy_steps.is_later(plan, own)]
    made = [artifact for link in links_of(store, makers).values() for artifact in all_of(link.outputs)]
    models = [artifact for artifact in made if artifact.type == names.MODEL and plan.dialect.has_typed_steps]
    # A step that only leaves files behind has no output to be known by.
    bare = set() if plan.dialect.has_typed_steps else {-(records[i].computed_by or i) for i in makers}
    return frozenset({*(artifact.id for artifact in models or made), *bare})


def holds(plan: Plan, served: ModelIds, wanted: ModelIds) -> bool:
    """In plain KFP, one more item in a loop is another deployment."""
    return bool(wanted) and (wanted <= served if plan.dialect.has_typed_steps else wanted == served)


def still_stands(run: Run, serving: Serving, nodes: Iterable[Node]) -> bool:
    """Whether the newest serving did all that these nodes would do now, and its files are still in place."""
    store, plan, deployers = run.store, run.plan, deploy_steps.deployers(run.plan)
    has_ended = store.note(notes.promotion_ending(serving.run_id)) is not None
    for node in (node for node in nodes if not node.is_exit_handler):
        steps = [execution for step, execution in serving.executions.items() if plan.node_id_of(step) == node.id]
        if not steps and not (has_ended and store.note(notes.skipped(serving.run_id, node.id))):
            return False
        # A trial that was allowed to deploy is in no history.
        last = store.note(notes.last_computed(plan.name, node.id)) if steps and node in deployers else None
        if last and last > max(step.id for step in steps) and store.execution(last).record.was_private:
            return False
        if not all(_is_unchanged(run, node, computed_for(store, step)) for step in steps):
            return False
    return serving.has_succeeded


_NO_DATA = ExternalData({}, (), (), ())


def _is_ruled_out(run: Run, node: Node, progress: Progress) -> bool:
    """By a condition of KFP's. One that needs a step which has yet to run rules nothing out."""
    if not node.is_conditional:
        return False
    for step in run.front_end.steps_of(node, progress):
        with contextlib.suppress(Skip):
            with contextlib.suppress(AdapterError, TypeError, ValueError):
                run.front_end.resolve(step, {}, run.run_id, run.facts)
            return False
    return True


def _is_unchanged(run: Run, node: Node, computed: Execution) -> bool:
    outputs, unusable = usable_outputs(run.store, computed)
    if unusable or not is_newest_version(node, outputs):
        return False
    then, now = computed.key_parts, parts_of(run.plan, run.setup, node, {}, _NO_DATA)
    if not then or node.is_resolver:  # Stock TFX keeps no key.
        return True
    known = {name: value for name, value in then.get("parameters", {}).items() if name in now["parameters"]}
    before = {"parameters": known, "code": then.get("code", {}), "environment": then.get("environment", {})}
    seen = computed.dependencies
    if node.serving_folder and not seen.watcher:  # An earlier release digested its code in another way.
        before["code"] = dict(now["code"])
    if key.changes(before, {part: now[part] for part in before}):
        return False
    assert run.loading is not None
    essentials = dataclasses.replace(seen, record=run.project.essentials_of(seen.record))
    return not (seen.watcher and changes_to(essentials, node.code, run.loading, run.project))


def _destination(
    folder: str, parts: Sequence[Parts], measured: Iterable[Execution], files: frozenset[str], read: Mapping[str, str]
) -> Destination:
    of_the_model = [value for execution in measured for value in execution.key_parts.get("parameters", {}).values()]
    settings = frozenset(setting for own in parts for setting in settings_of(own, of_the_model, folder))
    code = (value for own in parts for name, value in own.get("code", {}).items() if name.startswith("component "))
    components = frozenset(component_of(own.get("pipeline", {}).get("node", "")) for own in parts)
    return Destination(folder, settings, components, frozenset(code), files, read)
