"""Today's values: those that the pipeline runs with when nothing is searched. A winner has to beat them."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter import redaction
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.frontends.kfp.nodes import python_of
from kubeflow_adapter.pipeline import Node, Plan
from kubeflow_adapter.pipeline.arguments import as_typed
from kubeflow_adapter.pipeline.binding import Binding, entries_of, tunables
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.values import as_text, natural

_SEED = re.compile(r"(?i:(^|[._-])((random|rng)?seed|random_?state))$|[a-z]Seed$")
_SPLITS = re.compile(r"(?i)split|fold")


@dataclass(frozen=True)
class Today:
    """What `confirm` needs to know of a pipeline."""

    values: Mapping[str, str] = field(default_factory=dict)  # Of the searched parameters, as far as they are known.
    without_default: Mapping[str, str] = field(default_factory=dict)  # Those of them that come from `startWith`.
    steps: Sequence[str] = ()  # Those that the searched parameters reach.
    seeds: Sequence[str] = ()  # The names that seem to take a seed, the most telling first.


def today_of(
    loaded: LoadedPipeline,
    experiment: Experiment,
    bindings: Sequence[Binding],
    running: Sequence[Node],
    steps: set[str],
) -> Today:
    """`bindings` are those of the searched parameters."""
    defaults, first = defaults_of(loaded, bindings), next(iter(experiment.spec.start_with), {})
    required = dict.fromkeys(b.name for b in bindings if b.is_required and b.name not in defaults)
    if experiment.spec.confirm and (lacking := [name for name in required if name not in first]):
        raise BadInput(
            f"confirm compares with today's values, and the pipeline has none for {listing(lacking)}",
            fix="Give a default there, or put today's values first in the Experiment's startWith.",
        )
    given = {name: first[name] for name in required if name in first}
    return Today(defaults | given, given, sorted(steps), seeds_of(loaded, running))


def defaults_of(loaded: LoadedPipeline, bindings: Iterable[Binding]) -> dict[str, str]:
    """A short name for several paths has none if they differ."""
    found: dict[str, set[str]] = {}
    for binding in bindings:
        is_fixed = binding.target in loaded.fixed_arguments
        text = as_typed(loaded.fixed_arguments[binding.target]) if is_fixed else _text_of(binding.default)
        if is_fixed or not binding.is_required:
            found.setdefault(binding.name, set()).add(text)
    return {name: min(own) for name, own in found.items() if len(own) == 1 and not redaction.has_password(min(own))}


def seeds_of(loaded: LoadedPipeline, running: Sequence[Node]) -> list[str]:
    """An input may reach every step. Of the others, a new split of the data shows more noise than a new start does."""
    ids, values = {node.id for node in running}, loaded.setup.parameters
    bindings = (one for b in tunables(loaded.plan) for one in (None if b.path else entries_of(b, values)) or [b])
    reaching = sorted((b for b in bindings if ids.intersection(b.nodes)), key=lambda b: (bool(b.path), -len(b.nodes)))
    inputs = {b.name: b.default for b in (*reaching, *loaded.arguments.values())}
    literals = {
        f"{node.id}.{literal.name}": literal.value
        for node in running
        if (component := python_of(node))
        for literal in component.literals.found.values()
    }
    named = inputs | dict(sorted(literals.items(), key=lambda entry: not _SPLITS.search(entry[0])))
    return [n for n, value in named.items() if _SEED.search(n) and (value is None or type(natural(str(value))) is int)]


def check_vary(
    loaded: LoadedPipeline, plan: Plan, experiment: Experiment, today: Today, running: Collection[str]
) -> None:
    """Refuses a seed that the repeats could not be given, or that could not change their score."""
    if not (experiment.spec.confirm and (vary := experiment.spec.confirm.vary)):
        return
    others = f" These seem to take a seed: {listing(today.seeds)}." if today.seeds else ""
    arguments = [loaded.arguments[target] for target in loaded.setup.targets_of(vary) if target in loaded.arguments]
    try:
        own = [binding for binding in loaded.bindings([*loaded.setup.parameters, vary]) if binding.name == vary]
        loaded.check(own)
        for binding in (*own, *arguments):
            binding.typed("12345")
    except BadInput as error:
        raise BadInput(f"spec.confirm.vary: {error}{others}") from None
    reached = plan.with_descendants(node for binding in own for node in binding.nodes)
    if not arguments and reached.isdisjoint(plan.givers[experiment.objective.metric] or running):
        raise BadInput(f"spec.confirm.vary: {vary} cannot change {experiment.objective.metric}. Name another.{others}")


def _text_of(default: object) -> str:
    """As an Experiment would write it."""
    return str(default) if default is None or isinstance(default, tuple) else as_text(default)
