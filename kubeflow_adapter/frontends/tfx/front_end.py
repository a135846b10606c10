"""`TfxFrontEnd`. Each method imports the rest of TFX only if it needs it, since that loads TensorFlow."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kubeflow_adapter.cache.external_data import DataSource
from kubeflow_adapter.cache.misses import NeedsCode
from kubeflow_adapter.code_digest import Code, Habit, Sources
from kubeflow_adapter.code_digest.walk import Walk
from kubeflow_adapter.files import absolute
from kubeflow_adapter.frontends.tfx import eval_config, nodes, paths, resolution, spans
from kubeflow_adapter.pipeline import Node, Plan
from kubeflow_adapter.pipeline.binding import Binding, ValueOf
from kubeflow_adapter.pipeline.dialect import Dialect
from kubeflow_adapter.pipeline.scoring import Evaluation, Gives
from kubeflow_adapter.runtime.front_end import Produced, Progress, StepRequest
from kubeflow_adapter.store import Artifacts, names
from kubeflow_adapter.store.facts import Facts

if TYPE_CHECKING:
    from kubeflow_adapter.frontends.tfx.codebase import Codebase

TFX = Dialect(
    stops_at_first_failure=True,
    numbers_calls=False,
    imports_code=True,
    has_typed_steps=True,
    hands_on_paths=False,
    runs_on_kfp=False,
    variable="RuntimeParameter",
    variables="Its RuntimeParameters",
    cache_setting="enable_cache={}",
    lacks_metric=("The Evaluator is set to report {known}, and not {metric}", "Add it there."),
    lacks_metrics=("Trials run no Evaluator, and no step calls report_metrics", "Have a step call report_metrics."),
    metrics_hint="The Evaluator is set to report: {known}. Any name given to report_metrics works too.",
)


@dataclass
class TfxFrontEnd:
    """The `FrontEnd` for a TFX pipeline. The methods are described there."""

    plan: Plan
    sources: Sources
    own_store: Any = None
    own_root: str = ""
    components: Mapping[str, Any] = field(default_factory=dict)  # TFX's own objects, by id. A compiled task has none.
    has_code: bool = True  # False in a compiled task that has not imported the pipeline, and hopes to reuse its step.

    def accepted_by(self, node_id: str) -> dict[str, Any]:
        """The Python type of each parameter that a node accepts, whether or not it is set."""
        return paths.signature_of(self.components[node_id])

    def binding_at(self, node: Node, target: str, parts: Sequence[str]) -> Binding:
        return paths.binding_at(node, self.accepted_by(node.id), target, parts)

    def literals_of(self, node: Node) -> Mapping[str, Any]:
        return {}

    def check_binding(self, binding: Binding) -> None:
        node = self.plan.node(binding.nodes[0])
        is_transform = node.definition.packages_module_file and "preprocessing_fn" in self.accepted_by(node.id)
        if is_transform and len(binding.nodes) == 1 and _only_in_config(node, binding):
            self._codebase.check_receives_config(node, binding.name)

    def evaluation_of(self, node: Node) -> Evaluation | None:
        return eval_config.evaluation_of(node) if node.makes(names.MODEL_EVALUATION) else None

    def gives(self, node: Node, metric: str) -> Gives:
        if (evaluation := self.evaluation_of(node)) and not evaluation.obstacle:
            # One entry of an Evaluator's setup may give a metric for each output, class or threshold.
            if any(set(name.split("-")) & set(metric.split("-")) for name in evaluation.metrics):
                return Gives.YES
            return Gives.MAYBE if evaluation.may_give_more else Gives.NO
        if node.type_name.endswith(".EvaluationReporter"):
            asked = json.loads(str(node.parameters["request"]))
            suffix = "".join(f"-{feature}_{value}" for feature, value in sorted(asked["slice"].items()))
            is_named = metric in asked["metrics"] if asked["metrics"] else metric.endswith(suffix)
            return Gives.YES if is_named else Gives.NO
        if Habit.REPORTS in node.code.habits:
            return Gives.YES if metric in node.code.texts else Gives.MAYBE
        if Habit.REPORTS_EPOCHS in node.code.habits:
            return Gives.YES if metric.startswith("val_") else Gives.MAYBE
        return Gives.NO

    def with_variables(self, node: Node, value_of: ValueOf) -> Node:
        return nodes.with_variables(node, value_of)

    def code_of(self, node: Node, walk: Walk) -> Code:
        return self._codebase.code_of(node, walk)

    def steps_of(self, node: Node, progress: Progress) -> list[Node]:
        return [node]

    def resolve(self, node: Node, candidates: Artifacts, run_id: str, facts: Facts) -> tuple[Node, Artifacts]:
        if resolution.uses_strategies(node) and not self.has_code:  # A strategy may be the user's own.
            raise NeedsCode
        return resolution.resolve(self.plan.name, run_id, node, candidates, facts)

    def with_frozen_data(self, node: Node, facts: Facts) -> Node:
        return spans.at_frozen_span(node, facts) if node.definition.reads == nodes.EXAMPLES else node

    def data_sources(self, node: Node, facts: Facts) -> list[DataSource]:
        reads = node.definition.reads
        if reads == nodes.EXAMPLES:
            return [spans.source_of(node, facts)]
        return [DataSource.at(absolute(str(node.parameters[reads])))] if reads in node.parameters else []

    def execute(self, request: StepRequest) -> Produced:
        from kubeflow_adapter.frontends.tfx import execution

        with self._codebase.module_file(request.node) as module:
            return execution.execute(self.plan, request, module)

    @functools.cached_property
    def _codebase(self) -> "Codebase":
        from kubeflow_adapter.frontends.tfx.codebase import Codebase

        return Codebase(self.sources)


def _only_in_config(node: Node, binding: Binding) -> bool:
    if binding.path:
        return binding.path[0] == "custom_config"
    holders = node.definition.ir.parameters.parameters
    return [name for name, holder in holders.items() if binding.target in str(holder)] == ["custom_config"]
