"""All that makes a trial differ from an ordinary run. Other code asks these rules, and not whether it is in a trial."""

from dataclasses import dataclass

from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import Plan


@dataclass(frozen=True)
class Rules:
    """What a run may touch and see.

    Attributes:
        touches_production: Whether Pushers and marked steps are run, and what steps write is written for real.
        joins_history: Whether the run's steps go into the pipeline's context. TFX's Resolvers look for earlier
            models in that context. We keep trials out of it, so that a losing trial cannot become the next baseline.
        freezes_inputs: Whether the run sees the data and the history that its experiment's first trial saw. If so,
            a step that would have to read changed data or code fails, since its result would not compare with others.
        only_scores: Whether it runs no more than its score needs.
    """

    touches_production: bool
    joins_history: bool
    freezes_inputs: bool
    only_scores: bool = False

    def left_out(self, plan: Plan, until: str | None = None) -> dict[str, str]:
        """The nodes that a run will skip, each with the reason."""
        if self.only_scores:
            asked = plan.with_ancestors(node.id for node in plan.nodes if node.is_allowed or node.id == until)
            wanted, reason = asked | {n.id for n in plan.nodes if not n.is_later}, "the score does not need it"
        else:
            wanted, reason = plan.with_ancestors([until] if until else (n.id for n in plan.nodes)), ""
        reasons = {n.id: reason or f"it is not needed for {until}" for n in plan.nodes if n.id not in wanted}
        return reasons if self.touches_production else reasons | plan.held_back()


ORDINARY = Rules(touches_production=True, joins_history=True, freezes_inputs=False)
ISOLATED = Rules(touches_production=False, joins_history=False, freezes_inputs=False)
TRIAL = Rules(touches_production=False, joins_history=False, freezes_inputs=True, only_scores=True)


def rules_for(identity: Identity, isolated: bool = False) -> Rules:
    """A run is a trial whenever it has a trial's name, whoever started it."""
    return TRIAL if identity.trial_name else ISOLATED if isolated else ORDINARY
