"""Learn what only a second load of a pipeline can show.

That is what differs by itself, such as a name with the time in it, and which steps an argument of the factory reaches.
"""

import dataclasses
import datetime
import os
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter import frontends
from kubeflow_adapter.cache import key
from kubeflow_adapter.cache.key_parts import parameters_of
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment.space import Values, examples_of, only_active, sample
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.pipeline.binding import tunables
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.results import Change
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.runtime.rules import TRIAL
from kubeflow_adapter.store import Parts

NAME, ROOT = "the pipeline's name", "the pipeline's root"

_MOST_VARIANTS = 10  # Of one argument.
_READS_CLOCK = re.compile(rb"\b(now|utcnow|today|time|time_ns|strftime|localtime|gmtime)\(")


@dataclass(frozen=True)
class Snapshot:
    """One load of a pipeline."""

    name: str
    root: str
    values: Mapping[str, Any]  # The plain values that the pipeline gives the steps that trials run, by path.
    steps: Mapping[str, Parts]  # For each of those steps, what its key can tell without its inputs and its data.
    arguments: frozenset[str]  # The parameters that went to the pipeline's factory.
    paths: frozenset[str]  # Those of `values` that named a file or a folder which was there.
    files: Mapping[str, bytes]
    reads_clock: bool  # Whether the user's source seems to ask for the time.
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


Look = Callable[[Setup, Values], Snapshot]
"""Loads the pipeline once more."""


@dataclass(frozen=True)
class Variation:
    """How a pipeline differs from one load to the next."""

    pins: Mapping[str, Any] = field(default_factory=dict)  # What all trials get for NAME, ROOT or a path that differs.
    unsteady: Mapping[str, Sequence[Change]] = field(default_factory=dict)  # What still differs then, by step.
    reach: Mapping[str, Collection[str]] = field(default_factory=dict)  # The steps that each searched argument changes.
    variants: Mapping[str, Snapshot] = field(default_factory=dict)  # The loads that showed that, as by "kind=tree".

    def pinned(self, setup: Setup) -> Setup:
        paths = {path: value for path, value in self.pins.items() if path not in (NAME, ROOT)}
        name, root = self.pins.get(NAME, setup.name), self.pins.get(ROOT, setup.root)
        reach = {argument: sorted(steps) for argument, steps in self.reach.items()}
        return dataclasses.replace(setup, name=name, root=root, pinned=paths, reach=reach)

    @property
    def warnings(self) -> list[str]:
        return [f"{what} differs at each load, so all trials get {value!r}" for what, value in self.pins.items()]


def variation_of(
    setup: Setup, experiment: Experiment, first: Snapshot, look: Look, earlier_pins: Mapping[str, Any]
) -> Variation:
    """Load the pipeline again with the same values, and then with others for each searched argument.

    Args:
        first: A load with the values of `sample`.
        earlier_pins: Those of the sweep that is being resumed.
    """
    values = sample(experiment)
    if first.reads_clock:
        time.sleep(max(int(first.taken_at) + 1 - time.time(), 0))
    second = look(setup, values)
    pins = {what: earlier_pins.get(what, value) for what, value in _volatile(setup, first, second).items()}
    if pins:
        setup, paths = Variation(pins).pinned(setup), first.paths
        first, second = look(setup, values), look(setup, values)
        if gone := sorted(paths.intersection(pins) - first.paths):
            raise BadInput(
                f"{gone[0]} is a new temporary path at each load, and {pins[gone[0]]} is gone. Keep those files "
                f"in a fixed place, and name it with --param {gone[0]}=PATH. Or start anew with --restart."
            )
    unsteady = first.changes_in(second)
    reach: dict[str, set[str]] = {}
    variants = {}
    for parameter in (p for p in experiment.spec.parameters if p.name in first.arguments):
        own = sample(experiment, parameter.name) if parameter.when else values
        base = first if (active := only_active(experiment, own)) == values else look(setup, active)
        others = [value for value in dict.fromkeys(examples_of(parameter)) if value != own[parameter.name]]
        for value in others[:_MOST_VARIANTS]:
            variant = look(setup, only_active(experiment, {**own, parameter.name: value}))
            variants[f"{parameter.name}={value}"], changed = variant, base.changes_in(variant).items()
            reached = (node for node, changes in changed if _names(changes) - _names(unsteady.get(node, ())))
            reach.setdefault(parameter.name, set()).update(reached)
    return Variation(pins, unsteady, reach, variants)


def _volatile(setup: Setup, first: Snapshot, second: Snapshot) -> dict[str, Any]:
    before, after = ({NAME: snapshot.name, ROOT: snapshot.root, **snapshot.values} for snapshot in (first, second))
    given = {target for name in setup.parameters for target in setup.targets_of(name)} | (
        {ROOT} if setup.root else set()
    )
    written = b"".join(first.files.values()).decode(errors="replace") + str(setup.arguments)
    return {
        what: value
        for what, value in before.items()
        if what not in given and (after.get(what, value) != value or (first.reads_clock and _is_dated(value, written)))
    }


def _is_dated(value: object, written: str) -> bool:
    """Whether it has today's date in it, which nobody typed. Two loads within one minute may not show that."""
    days = (datetime.datetime.now(), datetime.datetime.now(datetime.timezone.utc))
    forms = "|".join(f"{day:%y.?%m.?%d|%d.?%m.?%Y|%m.?%d.?%Y}" for day in days)
    found = re.search(forms, value) if isinstance(value, str) else None
    return found is not None and found[0] not in written


def _names(changes: Sequence[Change]) -> set[tuple[str, str]]:
    return {(change.part, change.name) for change in changes}


def snapshot_at(setup: Setup, values: Values) -> Snapshot:
    with frontends.load(setup, searched=values) as loaded:
        return Snapshot.of(loaded)
