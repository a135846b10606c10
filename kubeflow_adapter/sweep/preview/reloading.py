"""Learn what only a second load of a pipeline can show.

That is what differs by itself, such as a name with the time in it, and which steps an argument of the factory reaches.
"""

import dataclasses
import datetime
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment.space import Values, examples_of, only_active, sample
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.results import Change
from kubeflow_adapter.sweep.preview.snapshot import Snapshot

Look = Callable[[Setup, Values], Snapshot]
"""Loads the pipeline once more."""

NAME, ROOT = "the pipeline's name", "the pipeline's root"

_MOST_VARIANTS = 10  # Of one argument.


@dataclass(frozen=True)
class Variation:
    """How a pipeline differs from one load to the next.

    Attributes:
        pins: For each value that differs at each load, the one that all trials get. Its keys are NAME, ROOT and paths.
        unsteady: What still differs then, by step.
        reach: For each searched argument of the factory, the steps that it was seen to change.
        variants: The loads that showed that, each under a label such as "kind=tree".
    """

    pins: Mapping[str, Any] = field(default_factory=dict)
    unsteady: Mapping[str, Sequence[Change]] = field(default_factory=dict)
    reach: Mapping[str, Collection[str]] = field(default_factory=dict)
    variants: Mapping[str, Snapshot] = field(default_factory=dict)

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
