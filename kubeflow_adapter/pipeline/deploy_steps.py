"""Which steps deploy: those that are marked, now or in an earlier command, and those that seem to."""

import re
from collections.abc import Sequence

from kubeflow_adapter import redaction
from kubeflow_adapter.pipeline.plan import Node, Plan, component_of
from kubeflow_adapter.pipeline.scoring import sounds_like_deploying
from kubeflow_adapter.store import StepRecord, names, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import digest

_TELLS = re.compile(r"(?i)^(?!.*(deploy|serv))(.*[-_.])?(notif|report|e?mail|slack|alert|plot|summar|print|tell)")


def with_remembered_marks(store: Store, plan: Plan) -> Plan:
    """To forget `--deploy` once must not let a trial reach production, so the store keeps the steps that it named."""
    remembered = store.note(notes.deploy_steps(plan.name)) or {}
    if isinstance(remembered, list):
        return plan.with_deploy_steps(node.id for node in plan.nodes if node.id in remembered)
    marked = []
    for node_id, inputs in remembered.items():
        calls = [node for node in plan.nodes if component_of(node.id) == component_of(node_id)]
        # If no call has those inputs any more, it may be any of them.
        marked += [node.id for node in calls if _inputs_of(node) == inputs] or [node.id for node in calls]
    return plan.with_deploy_steps(marked)


def remember_marks(store: Store, plan: Plan, named: Sequence[str]) -> None:
    """`plan` is as it was loaded. To give the same names again leaves the marks on the calls that they were for."""
    known = store.note(notes.deploy_steps(plan.name)) if named else None
    if named and not (isinstance(known, dict) and known.keys() == set(named)):
        store.revise_note(notes.deploy_steps(plan.name), {name: _inputs_of(plan.node(name)) for name in named if name})


def known_deployers(plan: Plan) -> list[Node]:
    """The nodes whose running surely means that a model is served."""
    return [n for n in plan.nodes if n.makes(names.PUSHED_MODEL)] or [n for n in plan.nodes if n.deploys]


def deployers(plan: Plan) -> list[Node]:
    """Those, or else the later nodes that may deploy. One that makes files for another is taken to convert a model."""
    followed = {other for node in plan.nodes if not node.is_exit_handler for other in node.upstream}
    later = [node for node in plan.nodes if node.is_later and not only_tells(node.id) and plan.may_deploy(node)]
    converters = [n for n in later if n.makes_files and n.id in followed and not sounds_like_deploying(n)]
    return known_deployers(plan) or [node for node in later if node not in converters]


def unmeasured_trainers(plan: Plan) -> list[str]:
    """The later nodes that make the deployed models, if none of those comes from a model that was measured."""
    likely = (node for node in deployers(plan) if node.deploys or sounds_like_deploying(node) or not node.outputs)
    channels = (channel for node in likely for channel in node.channels)
    sources = plan.with_ancestors(c.producer for c in channels if c.artifact_type == names.MODEL and c.producer)
    measured = {node.id for node in plan.nodes if node.makes(names.MODEL) and not node.is_later}
    if not measured or measured & sources or any(node.searches_models for node in plan.nodes if node.id in sources):
        return []
    return [node.id for node in plan.nodes if node.id in sources and node.makes(names.MODEL)]


def only_checks(plan: Plan, node: Node) -> bool:
    """In TFX, an unmarked step that makes files only checks something. In KFP, it may well give an endpoint."""
    may_deploy = node.touches_production or sounds_like_deploying(node)
    return plan.dialect.has_typed_steps and node.makes_files and not may_deploy


def only_tells(step: str) -> bool:
    return bool(_TELLS.search(step))


def is_later(plan: Plan, record: StepRecord) -> bool:
    """Whether a step came after what its run was scored by. For a record that does not tell, the plan does."""
    node = next((node for node in plan.nodes if node.id == plan.node_id_of(record.node)), None)
    if record.is_later is None:
        return node is not None and (plan.may_deploy(node) or node.id in plan.held_back())
    return record.is_later or (node is not None and node.id in plan.held_back() and component_of(node.id) == node.id)


def _inputs_of(node: Node) -> str:
    producers = {name: sorted(map(component_of, given.producers)) for name, given in node.inputs.items()}
    return digest(redaction.hidden(node.stored_parameters()), producers, sorted(v.name for v in node.variables))
