"""Write a first Experiment for a pipeline: what its Evaluator gates on, and ranges around the values that it sets."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter import search
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.experiment.rules import MAX_NAME
from kubeflow_adapter.experiment.spec import API_VERSION
from kubeflow_adapter.files import documents
from kubeflow_adapter.pipeline import Node, scoring
from kubeflow_adapter.pipeline.arguments import converted
from kubeflow_adapter.pipeline.binding import HYPERPARAMETERS, Binding, tunables, type_of
from kubeflow_adapter.pipeline.scoring import Scoring
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.search import Space
from kubeflow_adapter.store import names
from kubeflow_adapter.sweep.scaffold import guesses, tuner_spaces
from kubeflow_adapter.values import as_text

UNDECIDED = "minimize or maximize?"

_MOST_SEARCHED = 4
_NOT_WORTH_TUNING = re.compile(
    r"\.(module_\w+|input_\w+|output_\w+|eval_config|range_config|force_tf\w+|disable_\w+|artifact_uri|reimport"
    r"|schema_file|infer_feature_shape|exclude_splits|example_splits|tune_args|serving_spec|validation_spec|\w+_fn)(\.|$)"
)
_NO_OBJECTIVE = re.compile(
    r"count|plot|matrix|matrices|histogram|calibration|mean_(label|prediction)|(true|false)_(posi|nega)tives|fairness"
    r"|attribution|statistics"
)
_REPORTED = re.compile(rb"""report_metrics\(\s*\{\s*["']([^"']+)""")


@dataclass(frozen=True)
class _Candidate:
    name: str
    space: Space
    rank: int
    is_required: bool = False  # The code fails without it, once it is given any of its kind.


def first_experiment(loaded: LoadedPipeline) -> str:
    plan, skipped = loaded.plan, loaded.plan.held_back()
    running = [node for node in plan.nodes if node.id not in skipped]
    modules = {node.id: _module_text(loaded, node) for node in running}
    name = re.sub(r"^[^a-z]+|-+$", "", re.sub(r"[^a-z0-9]+", "-", plan.name.lower())[:MAX_NAME].strip("-")) or "sweep"
    lines = [
        f"apiVersion: {API_VERSION}",
        "kind: Experiment",
        "metadata:",
        f"  name: {json.dumps(name)}",
        "spec:",
        "  objective:",
        *(f"    {line}" for line in _objective(loaded, running)),
        "  algorithm:",
        "    algorithmName: pipeline-tpe",
        "  maxTrialCount: 20",
        "  parallelTrialCount: 2",
        "  parameters:",
        *(f"    {line}" for line in _parameters(loaded, running, modules)),
    ]
    return "\n".join(lines) + "\n"


def _objective(loaded: LoadedPipeline, running: Sequence[Node]) -> Iterator[str]:
    measured = [found for node in running if (found := loaded.front_end.evaluation_of(node))]
    known = {name: direction for found in measured for name, direction in found.metrics.items()}
    gates = [name for found in measured for name in found.gates]
    sources = loaded.front_end.sources.files.values()
    reported = [name.decode(errors="replace") for source in sources for name in _REPORTED.findall(source)]
    # Any number that a KFP task returns is a metric, though it may be only a count of rows.
    by_accuracy = sorted(known, key=lambda name: ("accuracy" not in name, name.rpartition(".")[2] == "Output"))
    metric = next((name for name in (*gates, *by_accuracy, *reported) if not _NO_OBJECTIVE.search(name)), "loss")
    is_higher_better = known.get(metric)
    if is_higher_better is None:
        origins = [word for found in measured for word in found.origins.get(metric, ())]
        is_higher_better = guesses.is_higher_better([metric.rpartition(".")[2], *origins])
    yield f"type: {UNDECIDED if is_higher_better is None else 'maximize' if is_higher_better else 'minimize'}"
    givers = scoring.scored(loaded.plan, loaded.front_end, Scoring([metric])).givers[metric]
    if len(always := [node for node in givers if not loaded.plan.node(node).is_conditional]) > 1:
        yield _comment(f"Several steps give it: {listing(f'{node}.{metric}' for node in always)}.")
        metric = f"{always[-1]}.{metric}"
    if measured or not loaded.plan.dialect.imports_code:
        yield _comment(loaded.plan.dialect.metrics_hint.format(known=listing(known, 50)))
    elif not reported:
        yield _comment(f"Trials run no Evaluator, so a step has to call report_metrics({{{json.dumps(metric)}: ...}}).")
    yield from (_comment(f"{found.obstacle}.") for found in measured if found.obstacle)
    yield f"objectiveMetricName: {json.dumps(metric)}"


def _parameters(loaded: LoadedPipeline, running: Sequence[Node], modules: dict[str, bytes]) -> Iterator[str]:
    ids = {node.id for node in running}
    found = [b for b in tunables(loaded.plan) if ids.intersection(b.nodes) and not _NOT_WORTH_TUNING.search(b.name)]
    found = [binding for binding in found if _is_received(loaded, binding)]
    candidates = [*_from_tuners(loaded, running, modules), *_guessed(loaded, found)]
    candidates.sort(key=lambda candidate: candidate.rank)
    searched = [c for c in candidates if c.rank < guesses.LAST][:_MOST_SEARCHED] or candidates[:1]
    texts = (binding for binding in found if isinstance(binding.default, str) and binding.default)
    placeholder = [_Candidate(b.name, search.categorical([b.default]), guesses.LAST) for b in texts][:1]
    if any(candidate.is_required for candidate in searched):
        searched += [candidate for candidate in candidates if candidate.is_required and candidate not in searched]
    yield _comment(
        "The ranges are guesses, around today's values." if searched else "The pipeline sets no number. Add choices."
    )
    searched = searched or placeholder
    for candidate in (*searched, *(other for other in candidates if other not in searched)):
        space = candidate.space["feasibleSpace"]
        feasible = {key: list(map(as_text, v)) if key == "list" else as_text(v) for key, v in space.items()}
        entry = {"name": candidate.name, **candidate.space, "feasibleSpace": feasible}
        yield from (line if candidate in searched else f"# {line}" for line in documents.dump([entry]).splitlines())
    if rest := [binding.name for binding in found if all(binding.name != c.name for c in candidates)]:
        yield _comment(f"These can be searched too: {listing(rest, 50)}.")
    for node in (node for node in running if not (node.reads_data or node.reads_query)):
        for name in (HYPERPARAMETERS, "custom_config"):
            if _accepts(loaded, node, name):
                yield _comment(f"Also {node.id}.{name}.NAME, for any NAME that its code reads.")


def _guessed(loaded: LoadedPipeline, found: Sequence[Binding]) -> Iterator[_Candidate]:
    """What trains a model comes before a namesake in a Tuner, and what the author made a parameter before the rest."""
    trainers = {node.id for node in loaded.plan.nodes if node.makes(names.MODEL)}
    before_a_model = loaded.plan.with_ancestors(trainers) if trainers else {node.id for node in loaded.plan.nodes}
    for binding in sorted(found, key=lambda b: (bool(b.path), trainers.isdisjoint(b.nodes))):
        if guess := guesses.guess(binding.name, binding.default):
            is_beside = all(loaded.plan.node(node).makes("HyperParameters") for node in binding.nodes)
            if is_beside or before_a_model.isdisjoint(binding.nodes):
                yield _Candidate(binding.name, guess.space, guesses.LAST + 2)
            else:
                yield _Candidate(
                    binding.name, guess.space, guess.rank if binding.path else min(guess.rank, guesses.LAST - 1)
                )
    # An argument whose value shows nowhere in the plan may go into a step's code. Only the author knows.
    in_plan = [binding.default for binding in tunables(loaded.plan)]
    for name, argument in loaded.arguments.items():
        value = (
            converted(loaded.setup.arguments[name], Any, name) if name in loaded.setup.arguments else argument.default
        )
        if type_of(value) in ("int", "float") and value not in in_plan and (guess := guesses.guess(name, value)):
            yield _Candidate(name, guess.space, guesses.LAST + 1)


def _from_tuners(loaded: LoadedPipeline, running: Sequence[Node], modules: dict[str, bytes]) -> Iterator[_Candidate]:
    for node in running:
        reads_them = node.makes(names.MODEL) and b".hyperparameters" in modules[node.id]
        if reads_them and _accepts(loaded, node, HYPERPARAMETERS):
            for name, space in (tuner_spaces.spaces_in(modules[node.id]) or {}).items():
                guess = guesses.guess(name, 1)
                rank = min(guess.rank if guess else guesses.LAST, guesses.LAST - 1)
                yield _Candidate(f"{node.id}.{HYPERPARAMETERS}.{name}", space, rank, HYPERPARAMETERS not in node.inputs)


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


def _comment(text: str) -> str:
    return "# " + " ".join(text.split())
