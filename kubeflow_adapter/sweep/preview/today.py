"""Today's values: those that the pipeline runs with when nothing is searched. A winner has to beat them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter import redaction
from kubeflow_adapter.code_digest import Habit
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.frontends.kfp.nodes import python_of
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.pipeline.arguments import as_typed
from kubeflow_adapter.pipeline.binding import Binding, single_values
from kubeflow_adapter.runtime.loaded import LoadedPipeline, Prepared
from kubeflow_adapter.values import as_text, digest, natural

_SEED = re.compile(r"(?i:(^|[._-])((random|rng)?seed|random_?state))$|[a-z]Seed$")
_SPLITS = re.compile(r"(?i)split|fold")


@dataclass(frozen=True)
class Today:
    """What `confirm` needs to know of a pipeline."""

    values: Mapping[str, str] = field(default_factory=dict)  # Of the searched parameters, as far as they are known.
    without_default: Mapping[str, str] = field(default_factory=dict)  # Those of them that come from `startWith`.
    digest: str = ""  # Of them all, known or not.
    steps: Sequence[str] = ()  # Those that the searched parameters reach.
    reseeded: Sequence[str] = ()  # Those of them that a repeat computes anew, with their generators seeded.
    seeds: Sequence[str] = ()  # The names that seem to take a seed, the most telling first.


def today_of(
    loaded: LoadedPipeline, prepared: Prepared, experiment: Experiment, bindings: Sequence[Binding], steps: set[str]
) -> Today:
    """Refuses a `confirm` that could not work. `bindings` are the searched parameters', and `steps` what they reach."""
    defaults, first = defaults_of(loaded, bindings), next(iter(experiment.spec.start_with), {})
    required = dict.fromkeys(b.name for b in bindings if b.is_required and b.name not in defaults)
    confirm, seeds = experiment.spec.confirm, seeds_of(loaded, prepared.running)
    if confirm and (lacking := [name for name in required if name not in first]):
        raise BadInput(
            f"confirm compares with today's values, and the pipeline has none for {listing(lacking)}",
            fix="Give a default there, or put today's values first in the Experiment's startWith.",
        )
    reseeded = steps
    if confirm and confirm.vary:  # Otherwise the luck that such a step had in the search would be in every repeat.
        varied = _varied_by(confirm.vary, loaded, prepared, experiment.objective.metric, seeds)
        reseeded = {step for step in steps - varied if _may_be_lucky(prepared.plan.node(step))}
    given = {name: first[name] for name in required if name in first}
    everything = digest(defaults, given, [_text_of(binding.default) for binding in bindings])
    return Today(defaults | given, given, everything, sorted(steps), sorted(reseeded), seeds)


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
    ids, bindings = {node.id for node in running}, single_values(loaded.plan, loaded.setup.parameters)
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


def _varied_by(vary: str, loaded: LoadedPipeline, prepared: Prepared, metric: str, seeds: Sequence[str]) -> set[str]:
    """The steps that the seed is known to reach. An argument of the factory may reach any, or none."""
    others = f" These seem to take a seed: {listing(seeds)}." if seeds else ""
    arguments = [loaded.arguments[target] for target in loaded.setup.targets_of(vary) if target in loaded.arguments]
    try:
        own = [binding for binding in loaded.bindings([*loaded.setup.parameters, vary]) if binding.name == vary]
        loaded.check(own)
        for binding in (*own, *arguments):
            binding.typed("12345")
    except BadInput as error:
        raise BadInput(f"spec.confirm.vary: {error}{others}") from None
    reached = prepared.plan.with_descendants(node for binding in own for node in binding.nodes)
    if not arguments and reached.isdisjoint(prepared.plan.givers[metric] or (node.id for node in prepared.running)):
        raise BadInput(f"spec.confirm.vary: {vary} cannot change {metric}. Name another.{others}")
    return reached


def _may_be_lucky(node: Node) -> bool:
    """Whether it may draw random numbers with no seed. What a container does cannot be told."""
    habits = node.code.habits
    return (Habit.DRAWS in habits or node.is_unwatched) and Habit.SEEDS not in habits


def _text_of(default: object) -> str:
    """As an Experiment would write it."""
    return str(default) if default is None or isinstance(default, tuple) else as_text(default)
