"""Read the candidate model's metrics from an Evaluator's output."""

import os
from collections.abc import Mapping
from typing import Any

from tensorflow_model_analysis.writers import eval_config_writer, metrics_plots_and_validations_writer
from tfx.dsl.io import fileio

from kubeflow_adapter.processes.reports import MAX_NAMES

Slice = tuple[tuple[str, str], ...]
"""Pairs of a feature and its value as text, sorted. The overall slice is empty."""


def candidate_metrics(uri: str) -> dict[Slice, dict[str, float]]:
    """Each slice's single numbers, under TFMA's names. Empty if TFMA did not write this folder."""
    if not fileio.exists(os.path.join(uri, "eval_config.json")):
        return {}
    config = eval_config_writer.load_eval_run(uri)[0]
    baselines = {spec.name for spec in config.model_specs if spec.is_baseline}
    found: dict[Slice, dict[str, float]] = {}
    for sliced in metrics_plots_and_validations_writer.load_and_deserialize_metrics(uri):
        if sliced.HasField("cross_slice_key"):
            continue
        metrics = found.setdefault(tuple(sorted(map(_feature, sliced.slice_key.single_slice_keys))), {})
        # Sorted, so that of two with one name it is always the same that gets it.
        for pair in sorted(sliced.metric_keys_and_values, key=lambda p: (p.key.example_weighted.value, str(p.key))):
            is_number = pair.value.HasField("double_value") or pair.value.HasField("bounded_value")
            if is_number and not pair.key.is_diff and pair.key.model_name not in baselines and len(metrics) < MAX_NAMES:
                number = (
                    pair.value.double_value if pair.value.HasField("double_value") else pair.value.bounded_value.value
                )
                metrics[_name(pair.key, metrics)] = number.value
    return found


def _feature(key: Any) -> tuple[str, str]:
    value = getattr(key, key.WhichOneof("kind"))
    return key.column, value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _name(key: Any, taken: Mapping[str, float]) -> str:
    details = [f"{field.name}_{held.value}" for field, held in key.sub_key.ListFields()]
    details += [field.name for field, _ in key.aggregation_type.ListFields()]
    name = "-".join(filter(None, [key.output_name, key.name, *details]))
    return f"{name}-{key.model_name or 'weighted'}" if name in taken else name
