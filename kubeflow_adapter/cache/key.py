"""A step's key is a hash of named parts. The parts are stored, so a miss can be explained."""

from collections.abc import Sequence

from kubeflow_adapter.errors import listing
from kubeflow_adapter.results import Change
from kubeflow_adapter.store import Parts
from kubeflow_adapter.values import digest

_SHOWS_VALUES = ("pipeline", "tfx", "parameters", "objective", "search space", "path", "place", "library")
_LABELS = {
    "parameters": "parameter ",
    "inputs": "input ",
    "environment": "variable ",
    "outputs": "output ",
    "pipeline": "pipeline ",
    "objective": "the objective's ",
    "search space": "the search space of ",
    "code": "code ",
    "data": "data ",
    "file": "file ",
    "module": "module ",
    "script": "script ",
    "listing": "the listing of ",
    "place": "the ",
    "docstrings": "a docstring in ",
    "size": "the size of ",
    "time": "the time of ",
    "link": "the link ",
    "effect": "what it left at ",
    "library": "library ",
    "program": "the program ",
    "fetched": "the data of the source ",
    "named": "file ",
    "private": "the ",
    "volumes": "the volume at ",
    "project data": "the project's ",
    "project code": "the project's ",
    "project times": "a time in the project's ",
}


def of(parts: Parts) -> str:
    """An input's name also tells whom it is from, for `why`. That makes no difference to a result."""
    inputs = {name.partition(" from ")[0]: value for name, value in parts.get("inputs", {}).items()}
    return digest({**parts, "inputs": inputs})


def changes(before: Parts, after: Parts) -> list[Change]:
    found = []
    for part in dict.fromkeys([*after, *before]):
        old, new = before.get(part, {}), after.get(part, {})
        names = [name for name in sorted({*old, *new}) if old.get(name) != new.get(name)]
        found += [Change(part, name, old.get(name), new.get(name)) for name in names]
    return found


def summary(found: Sequence[Change], limit: int = 3) -> str:
    """One line for a person. Digests mean nothing to one, so only their names show."""
    return listing(map(_phrase, found), limit) if found else ""


def _phrase(change: Change) -> str:
    subject = _LABELS.get(change.part, "") + change.name
    if change.part in _SHOWS_VALUES:
        return f"{subject}: {_short(change.before)} -> {_short(change.after)}"
    if change.before is None:
        return f"{subject} is new"
    return f"{subject} is gone" if change.after is None else f"{subject} changed"


def _short(value: str | None) -> str:
    if value is None:
        return "unset"
    return value if len(value) <= 40 else f"{value[:18]}...{value[-19:]}"
