"""Turn a pipeline into one `CompiledTask` for each node."""

import dataclasses
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, cast

from kubeflow_adapter import frontends
from kubeflow_adapter.cluster import reachability
from kubeflow_adapter.cluster.settings import Cluster
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import is_within
from kubeflow_adapter.frontends.tfx import nodes
from kubeflow_adapter.frontends.tfx.front_end import TfxFrontEnd
from kubeflow_adapter.pipeline import Plan, env
from kubeflow_adapter.pipeline.binding import Binding
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.runtime.rules import ORDINARY, TRIAL
from kubeflow_adapter.tfx_on_kfp import memo, payload
from kubeflow_adapter.tfx_on_kfp.payload import CompiledTask
from kubeflow_adapter.values import digest

MAX_PAYLOAD = 32 * 1024


@dataclass(frozen=True)
class Tasks:
    plan: Plan
    tasks: dict[str, CompiledTask]  # In the plan's order.
    parameters: Sequence[Binding]  # Those that a run can set, one for each name.
    exit_handler: str | None
    warnings: Sequence[str]


def tasks_of(
    setup: Setup, cluster: Cluster, exit_handler: Any = None, searched: Mapping[str, str] = MappingProxyType({})
) -> Tasks:
    """`exit_handler` is a component, or the id of an unconnected node. `searched` has a trial's values."""
    with frontends.load(setup, searched=searched) as loaded:
        if loaded.plan.dialect.runs_on_kfp:
            raise BadInput(
                f"{loaded.plan.name} is a KFP pipeline already, whose tasks have images of their own",
                fix="Leave out --image, and `compile` writes its own YAML with the values built in.",
            )
        setup = dataclasses.replace(setup, arguments=loaded.setup.arguments)
        from kubeflow_adapter.frontends.tfx.codebase import CODE_PARAMETERS

        plan, handler_id, status_parameters = _with_exit_handler(cast(TfxFrontEnd, loaded.front_end), exit_handler)
        bindings = loaded.bindings([*setup.parameters, *searched])
        is_trial = bool(searched or setup.reached)
        left_out = loaded.prepare(TRIAL).left_out if setup.until and is_trial else ORDINARY.left_out(plan, setup.until)
        wanted = [node.id for node in plan.nodes if node.id not in left_out or node.id == handler_id]
        plan = loaded.with_code(plan, wanted)
        in_trials = TRIAL.left_out(loaded.scored(plan), setup.until) if is_trial else plan.held_back()
        loaded.check(binding for binding in bindings if binding.name in (*setup.parameters, *setup.bind, *searched))
    reachability.check_root(plan.root, setup.env)
    mounts = list(cluster.volumes.values())
    own_store = loaded.front_end.own_store
    store = reachability.store_for_pods(setup.store, own_store, cluster, mounts)
    warnings = [*reachability.unshared(plan.root, store, mounts), *reachability.unbacked(plan, mounts)]
    warnings += env.endpoint_warnings(setup.env)
    given = {target for name in setup.parameters for target in setup.targets_of(name)}
    for found in (
        () if searched else reachability.unbacked_destinations(plan.with_nodes(map(plan.node, wanted)), mounts)
    ):
        if found.target not in given:
            warnings.append(f"no volume backs {found.default}, so {found.nodes[0]} will refuse to push there")
    if own_store and not store:
        warnings.append("the pipeline's SQLite file is on no volume, so tasks use the cluster's store")
    for node_id in filter(None, cluster.resources):
        plan.node(node_id)  # This refuses a name that the pipeline lacks.

    # Source on a volume is at the same path in every pod.
    folder = "/" if is_within(plan.folder, mounts) else plan.folder
    record = (setup.for_pods(folder) if isinstance(setup.pipeline, str) else setup).record()
    tasks = {}
    for node in map(plan.node, wanted):
        own = [binding for binding in bindings if node.id in binding.nodes]
        code_varies = any(name in node.open_parameters for name in CODE_PARAMETERS)
        code_varies |= any(binding.path and binding.path[0] in CODE_PARAMETERS for binding in own)
        known = None if code_varies or record["pipeline"] is None else memo.memo_of(node.code, loaded.loading)
        task = CompiledTask(
            name=plan.name,
            root=plan.root,
            store=repr(store) if store else None,
            setup=payload.portable(record, folder),
            node=payload.portable(_importable(nodes.to_json(node)), folder),
            bindings=[payload.portable(binding.stored() | {"nodes": [node.id]}, folder) for binding in own],
            env_digest=digest(dict(setup.env)),
            ancestors=sorted(plan.with_ancestors([node.id]) - {node.id})
            if any(c.searches_history for c in node.channels)
            else (),
            skipped_in_trials=in_trials.get(node.id),
            memo=known,
            final_status={"parameters": status_parameters, "nodes": wanted[:-1]} if node.id == handler_id else {},
            retries=node.retries or cluster.retries or 0,
            position=node.position,
        )
        if len(task.encode()) > MAX_PAYLOAD:  # The memo only saves time.
            task = dataclasses.replace(task, memo=None, node={**task.node, "code": {}})
        tasks[node.id] = task
    settable = [
        b for b in bindings if (not b.path or b.name in (*setup.bind, *searched)) and set(b.nodes) & set(wanted)
    ]
    parameters = {
        b.name: dataclasses.replace(
            b,
            default=payload.portable(
                b.typed(setup.parameters[b.name]) if b.name in setup.parameters else b.default, folder
            ),
        )
        for b in settable
    }
    return Tasks(plan, tasks, list(parameters.values()), handler_id, warnings)


def _with_exit_handler(front_end: TfxFrontEnd, handler: Any) -> tuple[Plan, str | None, list[str]]:
    """The plan with the handler last, the handler's id, and its parameters that take the final status."""
    from kubeflow_adapter.frontends.tfx.compiler import exit_handler_of

    plan = front_end.plan
    if handler is None:
        return plan, None, []
    component = front_end.components[plan.node(handler).id] if isinstance(handler, str) else handler
    node, takes_status = exit_handler_of(plan, component)
    declared = dataclasses.replace(node.declared, reuse=False, side_effects=True)
    node = dataclasses.replace(node, declared=declared, position=len(plan.nodes))
    return plan.with_nodes([*(other for other in plan.nodes if other.id != node.id), node]), node.id, takes_status


def _importable(node: Any) -> Any:
    """A class of the script that is compiling is, in a pod, a class of that script's module."""
    if isinstance(node, dict):
        return {
            key: _renamed(value) if key in ("classPath", "opType") else _importable(value)
            for key, value in node.items()
        }
    return node


def _renamed(class_path: str) -> str:
    if not class_path.startswith("__main__."):
        return class_path
    if not (script := getattr(sys.modules["__main__"], "__file__", None)) or not os.path.isfile(script):
        raise BadInput(f"No pod can import {class_path}, which is in no file. Move it to a module in the image.")
    return Path(script).stem + class_path.removeprefix("__main__")
