"""Find out before any trial runs that none will give the objective, or that a parameter cannot change it."""

from collections.abc import Mapping, Sequence

from kubeflow_adapter.errors import BadInput, did_you_mean, listing
from kubeflow_adapter.pipeline import Plan, Role, scoring
from kubeflow_adapter.pipeline.scoring import Gives
from kubeflow_adapter.runtime.front_end import FrontEnd


def check_givers(plan: Plan) -> None:
    """Of steps in branches, a trial may run only one. That shows when it does."""
    for metric, givers in plan.givers.items():
        always = [node for node in givers if not plan.node(node).is_conditional]
        scoring.check_one_giver(plan, metric, always)


def check_objective(front_end: FrontEnd, plan: Plan, metric: str) -> list[str]:
    """Refuses what cannot work, and returns a warning for what probably will not."""
    held_back = plan.held_back()
    steps = [node for node in plan.nodes if node.role is Role.COMPONENT and node.id not in held_back]
    measured = {node.id: found for node in steps if (found := front_end.evaluation_of(node))}
    known = list(dict.fromkeys(name for found in measured.values() if not found.obstacle for name in found.metrics))
    answers = {node.id: front_end.gives(node, metric.removeprefix(node.id + ".")) for node in steps}
    givers = plan.givers[metric]
    if not plan.dialect.imports_code and givers and answers[givers[0]] is Gives.NO and metric not in known:
        own = measured[givers[0]].metrics if givers[0] in measured else ()
        raise BadInput(f"No trial could give the objective {metric}. {givers[0]} gives: {listing(own)}.")
    if givers:
        is_guess = plan.dialect.imports_code and all(
            node in measured and answers[node] is Gives.MAYBE for node in givers
        )
        cause = f"the Evaluator is set to report {listing(known)}, and not {metric}"
        return [f"{cause}. Trials will fail unless the model was compiled with it"] if is_guess else []
    if blocked := [found.obstacle for found in measured.values() if found.obstacle]:
        raise BadInput(f"No trial could give {metric}: {blocked[0]}.")
    if unknown := [f"{node}.{metric}" for node, answer in answers.items() if answer in (Gives.MAYBE, Gives.MAY_PRINT)]:
        raise BadInput(f"No step names {metric}", fix=f"In the Experiment, say which gives it: {listing(unknown)}.")
    cause, fix = plan.dialect.lacks_metric if measured else plan.dialect.lacks_metrics
    cause = cause.format(known=listing(known), metric=metric)
    fix = did_you_mean(metric, known) or f"{fix} If a step gives it unseen, write STEP.{metric} in the Experiment."
    raise BadInput(f"No trial could give the objective {metric}. {cause}. {fix}")


def check_reach(plan: Plan, objectives: Sequence[str], reach: Mapping[str, set[str]]) -> list[str]:
    """A warning for each parameter whose `reach` has no step that gives an objective. It may change another metric."""
    givers = list(dict.fromkeys(node for metric in objectives for node in plan.givers[metric]))
    return [
        f"{name} cannot change {' or '.join(objectives)}, since nothing that it reaches leads to {listing(givers)}"
        for name, steps in reach.items()
        if steps.isdisjoint(givers)
    ]
