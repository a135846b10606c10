"""One load of a pipeline as plain data, to compare with another load."""

import os
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter import frontends
from kubeflow_adapter.cache import key
from kubeflow_adapter.cache.key_parts import parameters_of
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.pipeline.binding import tunables
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.results import Change
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.runtime.rules import TRIAL
from kubeflow_adapter.store.records import Parts

_READS_CLOCK = re.compile(rb"\b(now|utcnow|today|time|time_ns|strftime|localtime|gmtime)\(")


@dataclass(frozen=True)
class Snapshot:
    """One load of a pipeline.

    Attributes:
        values: The plain values that the pipeline gives the steps that trials run, by path.
        steps: For each of those steps, what its key can tell without its inputs and its data.
        arguments: The parameters that went to the pipeline's factory.
        paths: Those of `values` that named a file or a folder which was there.
        reads_clock: Whether the user's source seems to ask for the time.
    """

    name: str
    root: str
    values: Mapping[str, Any]
    steps: Mapping[str, Parts]
    arguments: frozenset[str]
    paths: frozenset[str]
    files: Mapping[str, bytes]
    reads_clock: bool
    taken_at: float

    @classmethod
    def of(cls, loaded: LoadedPipeline) -> "Snapshot":
        prepared, files = loaded.prepare(TRIAL), loaded.front_end.sources.files
        plan, running = prepared.plan, {node.id for node in prepared.running}
        values = {found.target: found.default for found in tunables(loaded.plan) if running.intersection(found.nodes)}
        steps = {
            node.id: {
                "parameters": dict(parameters_of(plan, node)),
                "code": node.code.entries,
                "inputs": {name: " and ".join(given.producers) for name, given in node.inputs.items()},
                "outputs": {name: output.signature for name, output in node.outputs.items()},
            }
            for node in prepared.running
        }
        arguments = frozenset(binding.name for binding in loaded.argument_bindings)
        paths = frozenset(path for path, value in values.items() if isinstance(value, str) and os.path.exists(value))
        reads_clock = any(map(_READS_CLOCK.search, files.values()))
        return cls(plan.name, plan.root, values, steps, arguments, paths, dict(files), reads_clock, time.time())

    def changes_in(self, other: "Snapshot") -> dict[str, list[Change]]:
        """By step. It has the steps that only one of the two has, too."""
        nodes = {**self.steps, **other.steps}
        found = {node: key.changes(self.steps.get(node, {}), other.steps.get(node, {})) for node in nodes}
        return {node: changes for node, changes in found.items() if changes}


def snapshot_at(setup: Setup, values: Values) -> Snapshot:
    with frontends.load(setup, searched=values) as loaded:
        return Snapshot.of(loaded)
