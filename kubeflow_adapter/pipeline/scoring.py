"""Which steps give a trial's score, and so which steps a trial needs."""

import dataclasses
import enum
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.experiment.objective import KATIBS_FORMAT
from kubeflow_adapter.pipeline.plan import Node, Plan, Printed, Role
from kubeflow_adapter.store import names

_SOUNDS_LIKE_DEPLOYING = re.compile(
    r"deploy|kserve|endpoint|roll-?out|\b(push|publish|regist(er|ry)|upload|release|promote|ship|serv(e|ing))",
    re.IGNORECASE,
)
_VERDICTS = (names.MODEL_EVALUATION, names.MODEL_BLESSING)


@dataclass(frozen=True)
class Scoring:
    """What an Experiment asks of a pipeline."""

    metrics: Sequence[str] = ()  # The objective's comes first. Each may be written as `step.metric`.
    reached: Collection[str] = field(default_factory=frozenset)  # The nodes that the searched parameters go into.
    formats: Sequence[str] = ()  # As in `Objective`.


@dataclass(frozen=True)
class Evaluation:
    """What a node is set up to measure, as far as its parameters tell."""

    metrics: Mapping[str, bool | None]  # By name, whether higher is better, or None if the setup does not say.
    gates: Sequence[str] = ()  # The names of those that decide whether a model is blessed.
    obstacle: str = ""  # If it can give a trial none of them, the cause and the fix.
    may_give_more: bool = True  # Whether the model can bring metrics of its own.
    origins: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By metric, the names that it is computed from.


class Gives(enum.Enum):
    """Whether a node gives a metric."""

    YES = "it names the metric"
    AGAIN = "it logs under that name what an earlier step gave it"
    STORES = "it has that name in an artifact's metadata, or in a dict that it returns"
    PRINTS = "it prints the metric"
    MAYBE = "it gives metrics whose names cannot be told before it runs"
    MAY_PRINT = "it may print anything, as a container may"
    NO = "it cannot"


class Measuring(Protocol):
    """The part of a `FrontEnd` that tells which metrics a node gives."""

    def evaluation_of(self, node: Node) -> Evaluation | None:
        """None for a node that measures nothing unless its code reports it."""

    def gives(self, node: Node, metric: str) -> Gives:
        """A TFX node must have its `code`."""


def scored(plan: Plan, front_end: Measuring, scoring: Scoring, until: str | None = None) -> Plan:
    """The plan with its `givers`, and with `is_later` on each node that they do not need."""
    running = [node for node in plan.nodes if node.role is Role.COMPONENT and node.id not in plan.held_back()]
    givers = {metric: _givers(plan, front_end, running, metric, scoring) for metric in scoring.metrics}
    for node in (node for node in running if node.id == until):  # It is named as the end of its chain.
        givers |= {metric: [node.id] for metric in givers if front_end.gives(node, metric) is Gives.YES}
    plan = dataclasses.replace(plan, givers=givers)
    plan = plan.with_nodes(_with_printed(node, plan, front_end, scoring) for node in plan.nodes)
    if not (scoring.metrics and givers[scoring.metrics[0]]):
        return with_later_steps(plan, front_end)
    return plan.with_needed(node for nodes in givers.values() for node in nodes)


def with_later_steps(plan: Plan, front_end: Measuring) -> Plan:
    """Where no Experiment says what counts: all that follows the making and the measuring of models is later."""
    held_back = plan.held_back()
    steps = [node for node in plan.nodes if node.role is Role.COMPONENT and node.id not in held_back]
    makers = [n for n in steps if n.makes(names.MODEL) or any(map(n.makes, _VERDICTS)) or front_end.evaluation_of(n)]
    after_one = plan.with_descendants(n.id for n in plan.nodes if any(maker.id in n.upstream for maker in makers))
    deploying = plan.with_descendants(n.id for n in steps if n.id in after_one and sounds_like_deploying(n))
    core = {node.id for node in makers} - deploying
    followed = {other for node in plan.nodes if not node.is_exit_handler for other in node.upstream}
    # If nothing else could deploy, a last step that returns a number may: that is often the version that it made.
    if plan.with_ancestors(core).issuperset(node.id for node in steps) and not held_back:
        core -= after_one - followed - {n.id for n in makers if n.makes(names.MODEL) or any(map(n.makes, _VERDICTS))}
    inner = {node.id for node in steps if node.id in followed or not node.upstream}
    return plan.with_needed(core or inner)


def sounds_like_deploying(node: Node) -> bool:
    return bool(_SOUNDS_LIKE_DEPLOYING.search(node.id.replace("_", "-")))


def check_one_giver(plan: Plan, metric: str, givers: Collection[str]) -> None:
    """Of a chain, the last counts. Steps side by side leave it open."""
    if len(rivals := _last_of_chains(plan, givers)) > 1:
        choices = listing(f"{node}.{metric}" for node in rivals)
        raise BadInput(f"Several steps give {metric}", fix=f"In the Experiment, name one of: {choices}.")


def counts_for(plan: Plan, step: str, metrics: Sequence[str]) -> dict[str, str]:
    """For each of a trial's metrics, what this step calls it. That is empty if the step's value does not count."""
    node_id, found = plan.node_id_of(step), {}
    for metric in metrics:
        if givers := plan.givers.get(metric):
            found[metric] = metric.removeprefix(node_id + ".") if node_id in givers else ""
        elif metric.startswith(node_id + "."):
            found[metric] = metric.removeprefix(node_id + ".")
    return found


def _with_printed(node: Node, plan: Plan, front_end: Measuring, scoring: Scoring) -> Node:
    """Any text may look like a metric, so only the names that are wanted are read, and only where they are."""
    own = (metric.removeprefix(node.id + ".") for metric, givers in plan.givers.items() if node.id in givers)
    is_asked_for = bool(scoring.formats) and not plan.dialect.imports_code
    read = [Gives.PRINTS, Gives.MAY_PRINT, *[Gives.MAYBE] * is_asked_for]
    wanted = sorted(name for name in own if front_end.gives(node, name) in read)
    return dataclasses.replace(node, printed=Printed(wanted, scoring.formats or [KATIBS_FORMAT]) if wanted else None)


def _givers(plan: Plan, front_end: Measuring, nodes: Sequence[Node], metric: str, scoring: Scoring) -> list[str]:
    if owners := [node.id for node in nodes if metric.startswith(node.id + ".")]:
        return [max(owners, key=len)]
    answers: Mapping[str, Gives] = {node.id: front_end.gives(node, metric) for node in nodes}
    varying = plan.with_descendants(scoring.reached)
    for likelihood in (Gives.YES, Gives.AGAIN, Gives.STORES, Gives.PRINTS, Gives.MAYBE, Gives.MAY_PRINT):
        found = [node for node, answer in answers.items() if answer is likelihood]
        if likelihood in (Gives.STORES, Gives.PRINTS, Gives.MAY_PRINT):  # A deploy step may well note the score.
            found = [node for node in found if not sounds_like_deploying(plan.node(node))]
        found = [node for node in found if node in varying] or found
        if found and likelihood in (Gives.MAYBE, Gives.MAY_PRINT):
            break
        if found:
            return _last_of_chains(plan, found)
    # An Evaluator deploys nothing, so it is safe to run on a guess. Of the others, only one may be guessed.
    return found if sum(not plan.node(node).makes(names.MODEL_EVALUATION) for node in _guessed(plan, found)) < 2 else []


def _guessed(plan: Plan, found: Sequence[str]) -> list[str]:
    """Without those before a trainer, such as a Tuner that shares its code."""
    trainers = [node for node in found if plan.node(node).makes(names.MODEL)]
    earlier = plan.with_ancestors(other for node in trainers for other in plan.node(node).upstream)
    return [node for node in found if node not in earlier]


def _last_of_chains(plan: Plan, node_ids: Collection[str]) -> list[str]:
    before = plan.with_ancestors(other for node in node_ids for other in plan.node(node).upstream)
    return [node for node in node_ids if node not in before]
