"""Katib's webhook sends a Job through Kubernetes' own types, and refuses it if any field is lost on the way.

The table of fields is ours, because the Kubernetes client that TFX pins is too old to know a modern Job.
"""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import resources
from typing import Any

import yaml

from kubeflow_adapter.errors import suggest
from kubeflow_adapter.experiment.spec import Fault


@dataclass(frozen=True)
class _Field:
    holds: str  # The name of a type in the table. It is empty for plain values and for maps with free keys.
    is_omitted_when_empty: bool


def faults(job: Mapping[str, Any], path: str) -> Iterator[Fault]:
    """Every unknown field of a batch/v1 Job, and every empty one that Kubernetes would omit, at any depth."""
    return _faults_in(job, "Job", path)


def _faults_in(value: Any, type_name: str, path: str) -> Iterator[Fault]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _faults_in(item, type_name, f"{path}[{index}]")
    elif isinstance(value, Mapping):
        fields = _types()[type_name]
        for name, child in value.items():
            field, here = fields.get(name), f"{path}.{name}"
            if field is None:
                advice = suggest(str(name), fields, "Fields here")
                yield Fault(here, f"is no field of a Kubernetes {type_name}, and Katib's webhook refuses it. {advice}")
            elif field.is_omitted_when_empty and child in ("", 0, [], {}):  # False equals 0.
                yield Fault(here, "is empty, which Katib's webhook refuses. Remove the field.")
            elif field.holds:
                yield from _faults_in(child, field.holds, here)


@functools.cache
def _types() -> dict[str, dict[str, _Field]]:
    table = yaml.safe_load(resources.files(__package__).joinpath("job_fields.yaml").read_text())
    types: dict[str, dict[str, _Field]] = {}
    for type_name, entries in table.items():
        types[type_name] = {}
        for entry in entries.split():
            name, _, holds = entry.removesuffix("?").partition("=")
            types[type_name][name] = _Field(holds, entry.endswith("?"))
    return types
