"""What an Evaluator will measure, read from its `eval_config` without loading TFMA."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.pipeline.scoring import Evaluation

_THRESHOLD_FIELDS = ("threshold", "thresholds", "per_slice_thresholds", "cross_slice_thresholds")
_NO_OVERALL_SLICE = (
    "{} has no overall slice, and a trial's metrics are those of that slice. "
    "Add tfma.SlicingSpec() to its slicing_specs, or report one slice with ReportEvaluation"
)


def evaluation_of(node: Node) -> Evaluation:
    config = node.parsed_parameters().get("eval_config") if "eval_config" in node.json_parameters else None
    config = _in_snake_case(config) if isinstance(config, dict) else {}
    metrics: dict[str, bool | None] = {}
    gates = []
    for name, thresholds in (found for spec in config.get("metrics_specs", ()) for found in _metrics_in(spec)):
        if metrics.get(name) is None:
            metrics[name] = _is_higher_better(thresholds)
        gates += [name] if any(thresholds) else []
    slices = config.get("slicing_specs", ())
    lacks_overall = bool(slices) and all(any(spec.values()) for spec in slices)
    has_model = any(given.channels for key, given in node.inputs.items() if key == "model")
    uses_defaults = config.get("options", {}).get("include_default_metrics", True)
    is_open = not config or node.has_parameter("module_file") or node.has_parameter("module_path")
    obstacle = _NO_OVERALL_SLICE.format(node.id) if lacks_overall else ""
    return Evaluation(metrics, list(dict.fromkeys(gates)), obstacle, is_open or (has_model and uses_defaults))


def _metrics_in(spec: Mapping[str, Any]) -> Iterator[tuple[str, list[Any]]]:
    """Each metric under the name that `evaluation.py` will give it, with its thresholds."""
    for metric in spec.get("metrics", ()):
        settings = dict(re.findall(r'"(name|top_k|class_id)"\s*:\s*"?([^",}]+)', metric.get("config", "")))
        name = settings.get("name", "null")
        name = _snake_case(metric.get("class_name", "")) if name == "null" else name
        own = [f"{key}_{settings[key]}" for key in ("class_id", "top_k") if settings.get(key, "").isdigit()]
        yield _full_name(spec, name, own), [metric.get(field) for field in _THRESHOLD_FIELDS]
    for field in _THRESHOLD_FIELDS:
        for name, thresholds in spec.get(field, {}).items():
            yield _full_name(spec, name, []), [thresholds]


def _full_name(spec: Mapping[str, Any], name: str, details: list[str]) -> str:
    averages = [kind for kind, is_set in spec.get("aggregate", {}).items() if kind.endswith("_average") and is_set]
    binarized = [
        f"{field.removesuffix('_list').removesuffix('s')}_{listed['values'][0]}"
        for field, listed in spec.get("binarize", {}).items()
        if listed.get("values")
    ]
    return "-".join([*spec.get("output_names", [])[:1], name, *details, *(averages or binarized)[:1]])


def _is_higher_better(thresholds: list[Any]) -> bool | None:
    text = str(thresholds)
    if "HIGHER_IS_BETTER" in text or "LOWER_IS_BETTER" in text:
        return "HIGHER_IS_BETTER" in text
    has_floor, has_ceiling = "lower_bound" in text, "upper_bound" in text
    return has_floor if has_floor != has_ceiling else None


def _in_snake_case(value: Any, are_keys_names: bool = False) -> Any:
    """A proto's JSON may spell its fields either way. The keys of a map of thresholds are metrics' names."""
    if isinstance(value, list):
        return [_in_snake_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    keys = {key: key if are_keys_names else _snake_case(key) for key in value}
    return {
        new: _in_snake_case(value[old], not are_keys_names and new.endswith("thresholds")) for old, new in keys.items()
    }


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
