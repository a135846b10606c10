"""Choose what a first Experiment searches: what shapes the model, around today's values."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.pipeline.arguments import converted
from kubeflow_adapter.pipeline.binding import HYPERPARAMETERS, Binding, single_values, tunables, type_of
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.search import Space
from kubeflow_adapter.store import names
from kubeflow_adapter.sweep.scaffold import component_settings, guesses, tuner_spaces
from kubeflow_adapter.sweep.scaffold.guesses import LAST

_MOST_SEARCHED = 4
_NOT_WORTH_TUNING = re.compile(
    r"\.(module_\w+|input_\w+|output_\w+|eval_config|range_config|force_tf\w+|disable_\w+|artifact_uri|reimport"
    r"|schema_file|infer_feature_shape|exclude_splits|example_splits|tune_args|serving_spec|validation_spec|\w+_fn)(\.|$)"
)


@dataclass(frozen=True)
class Candidate:
    name: str
    space: Space
    rank: int
    is_required: bool = False  # The code fails without it, once it is given any of its kind.


@dataclass(frozen=True)
class FirstSpace:
    searched: Sequence[Candidate]
    spare: Sequence[Candidate]  # They have a range, and are left to the user.
    others: Sequence[str]  # The names of those that have none.
    open_ended: Sequence[str]  # The paths that take any name after them.


def first_space(loaded: LoadedPipeline, running: Sequence[Node]) -> FirstSpace:
    """`running` are the steps that the score needs."""
    found = [binding for binding in _settings(loaded) if any(node.id in binding.nodes for node in running)]
    found = [b for b in found if not _NOT_WORTH_TUNING.search(b.name) and _is_received(loaded, b)]
    trainers = {node.id for node in running if node.makes(names.MODEL) or component_settings.trains(node)}
    shaping = loaded.plan.with_ancestors(trainers) if trainers else {node.id for node in running}
    candidates = [*_from_tuners(loaded, running), *_guessed(loaded, found, trainers, shaping)]
    for node in (node for node in running if node.id in shaping):
        literals = component_settings.literals_of(node)
        for name, guess in literals.items():
            # More rounds of preparing the data would only keep trials from sharing that step.
            if guess.rank < guesses.OF_EFFORT or node.id in trainers or not trainers:
                candidates.append(Candidate(name, guess.space, guess.rank))
    # More trees or more epochs seldom make another model.
    if all(candidate.rank >= guesses.OF_EFFORT or "estimators" in candidate.name for candidate in candidates):
        added = (found for node in running for found in component_settings.defaults_of(node).items())
        candidates += [Candidate(name, space, guesses.OF_EFFORT - 1) for name, space in added]
    candidates.sort(key=lambda candidate: candidate.rank)
    is_plain = loaded.plan.dialect.runs_on_kfp
    known = [c for c in candidates if c.rank < (guesses.UNKNOWN_INPUT if is_plain else LAST)][:_MOST_SEARCHED]
    searched = known or [c for c in candidates if c.rank < LAST][:_MOST_SEARCHED]
    searched = searched or [candidate for candidate in candidates if candidate.rank == LAST][:1]
    if any(candidate.is_required for candidate in searched):
        searched += [candidate for candidate in candidates if candidate.is_required and candidate not in searched]
    owners = (node for node in running if not (node.reads_data or node.reads_query or is_plain))
    return FirstSpace(
        searched,
        [candidate for candidate in candidates if candidate not in searched],
        [binding.name for binding in found if all(binding.name != candidate.name for candidate in candidates)],
        [f"{n.id}.{name}" for n in owners for name in (HYPERPARAMETERS, "custom_config") if _accepts(loaded, n, name)],
    )


def _settings(loaded: LoadedPipeline) -> Iterator[Binding]:
    """Each with today's value, which `--param` may have given."""
    values = loaded.setup.parameters
    loaded.bindings(values)  # This refuses a name that is wrong.
    for one in single_values(loaded.plan, values):
        yield dataclasses.replace(one, default=one.typed(values[one.name])) if one.name in values else one


def _guessed(
    loaded: LoadedPipeline, found: Sequence[Binding], trainers: set[str], shaping: set[str]
) -> Iterator[Candidate]:
    """What trains a model comes before a namesake in a Tuner, and what the author made a parameter before the rest."""
    for binding in sorted(found, key=lambda b: (bool(b.path), trainers.isdisjoint(b.nodes))):
        nodes = list(map(loaded.plan.node, binding.nodes))
        if shaping.isdisjoint(binding.nodes) or all(node.reads_data or node.reads_query for node in nodes):
            continue  # It changes what is measured, and not the model.
        own = binding.name.removeprefix(f"{binding.nodes[0]}.") if binding.path else binding.name
        uses = [use for node in nodes for use in component_settings.uses_of(node, binding)]
        if guess := guesses.guess(own, binding.default, uses, is_whole=binding.type == "int"):
            is_beside = all(node.makes("HyperParameters") for node in nodes)
            is_input = not binding.path and guess.rank == LAST
            yield Candidate(
                binding.name, guess.space, LAST + 2 if is_beside else guesses.UNKNOWN_INPUT if is_input else guess.rank
            )
    # An argument whose value shows nowhere in the plan may go into a step's code. Only the author knows.
    in_plan, given = [binding.default for binding in tunables(loaded.plan)], loaded.setup.arguments
    for name, argument in loaded.arguments.items():
        value = converted(given[name], Any, name) if name in given else argument.default
        if type_of(value) in ("int", "float") and value not in in_plan and (guess := guesses.guess(name, value)):
            yield Candidate(name, guess.space, LAST if guess.rank < LAST else LAST + 1)


def _from_tuners(loaded: LoadedPipeline, running: Sequence[Node]) -> Iterator[Candidate]:
    for node in running:
        module = _module_text(loaded, node)
        reads_them = node.makes(names.MODEL) and b".hyperparameters" in module
        if reads_them and _accepts(loaded, node, HYPERPARAMETERS):
            for name, space in (tuner_spaces.spaces_in(module) or {}).items():
                guess = guesses.guess(name, 1)
                rank = min(guess.rank if guess else LAST, guesses.UNKNOWN_INPUT)
                yield Candidate(f"{node.id}.{HYPERPARAMETERS}.{name}", space, rank, HYPERPARAMETERS not in node.inputs)


def _module_text(loaded: LoadedPipeline, node: Node) -> bytes:
    try:
        return loaded.front_end.sources.read(os.path.abspath(str(node.parameters["module_file"])))
    except (KeyError, OSError):
        return b""


def _accepts(loaded: LoadedPipeline, node: Node, parameter: str) -> bool:
    try:
        (binding,) = loaded.bindings([f"{node.id}.{parameter}.NAME"])[:1]
    except BadInput:
        return False
    return _is_received(loaded, binding)


def _is_received(loaded: LoadedPipeline, binding: Binding) -> bool:
    try:
        loaded.check([binding])
    except BadInput:
        return False
    return True
