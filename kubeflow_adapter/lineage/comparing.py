"""`compare`: two runs or trials side by side."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from kubeflow_adapter.cache import key
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.lineage.run_values import ABSENT, UNKNOWN, RunValues, entries_in
from kubeflow_adapter.lineage.steps import latest_attempts
from kubeflow_adapter.results import Comparison, Trial
from kubeflow_adapter.store import Context, StoredTrial
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import Scalar, as_text


def compare(store: Store, first: Context, second: Context) -> Comparison:
    both = (first, second)
    ours, theirs = ({s.node: s for s in latest_attempts(trials.steps_of(store, context))} for context in both)
    results = [{n: s.computed_by and s.computed_by.execution_id for n, s in side.items()} for side in (ours, theirs)]
    shared = [node for node in ours if results[0][node] and results[0][node] == results[1].get(node)]
    node = next((node for node in ours | theirs if node not in shared), None)
    ids = [side[node].execution_id for side in (ours, theirs) if node in side]
    parts = [store.execution(i).key_parts for i in ids if i]
    changes = key.changes(*parts) if len(parts) == 2 else []
    rows = _rows([RunValues(store, context) for context in both])
    sides = [_as_trial(store, c, {name: pair[side] for name, pair in rows.items()}) for side, c in enumerate(both)]
    return Comparison(sides, shared, node, changes, [name for name, pair in rows.items() if _differ(pair)])


def _rows(sides: Sequence[RunValues]) -> dict[str, list[Any]]:
    """Both values of each name that either side shows, and of any other in which they differ."""
    rows = {name: _pair(sides, name) for side in sides for name in side.shown}
    covered = {target for name in rows for side in sides for target in _targets(sides, side, name)}
    set_apart = covered.union(*(side.given for side in sides))
    for name in dict.fromkeys(name for side in sides for name in side.others):
        is_covered = all(target in covered for side in sides for target in _targets(sides, side, name))
        if name not in rows and not is_covered and ABSENT not in (pair := _pair(sides, name)) and _differ(pair):
            rows[name] = pair
            covered.update(target for side in sides for target in _targets(sides, side, name))
    # With one of its entries set, a dict is not as it was given. So its entries stand in its place.
    found: dict[str, list[Any]] = {}
    for name, pair in rows.items():
        if any(target.startswith(f"{name}.") for target in set_apart) and any(isinstance(v, dict | list) for v in pair):
            entries = (entry for value in pair if isinstance(value, dict | list) for entry in entries_in(name, value))
            found |= {entry: _pair(sides, entry) for entry in entries if entry in rows or entry not in covered}
        else:
            found[name] = pair
    return found


def _targets(sides: Sequence[RunValues], side: RunValues, name: str) -> Sequence[str]:
    """A side that has no meaning of its own for a short name takes the other's."""
    if name in side.given:
        return [name]
    return next((known.aliases[name] for known in (side, *sides) if name in known.aliases), [name])


def _pair(sides: Sequence[RunValues], name: str) -> list[Any]:
    pair = []
    for side in sides:
        targets = _targets(sides, side, name)
        values = [side.value_of(target, any(known.is_text(target) for known in sides)) for target in targets]
        known = [value for value in values if value is not UNKNOWN and value is not ABSENT] or values
        # The paths of one short name may each have a value of their own.
        pair.append(known[0] if all(value == known[0] for value in known) else ", ".join(map(_text_of, known)))
    return pair


def _differ(pair: Sequence[Any]) -> bool:
    return UNKNOWN not in pair and pair[0] != pair[1] and not all(value in (None, ABSENT) for value in pair)


def _text_of(value: Any) -> str:
    return "-" if value is UNKNOWN or value is ABSENT else as_text(value)


def _as_trial(store: Store, context: Context, values: dict[str, Any]) -> Trial:
    """A run is described as a trial would be."""
    trial = trials.read_trial(store, StoredTrial(**vars(context)))
    known = {name: value for name, value in values.items() if value is not UNKNOWN and value is not ABSENT}
    parameters = {name: value if isinstance(value, Scalar) else as_text(value) for name, value in known.items()}
    return dataclasses.replace(trial, name=trial.name or context.name, parameters=parameters)
