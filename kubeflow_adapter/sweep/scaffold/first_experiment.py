"""Write a first Experiment for a pipeline: the metric that it goes by, and ranges around the values that it sets."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubeflow_adapter.errors import listing
from kubeflow_adapter.experiment.rules import MAX_NAME
from kubeflow_adapter.experiment.spec import API_VERSION
from kubeflow_adapter.files import documents
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.pipeline.arguments import as_typed
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.sweep.preview.today import seeds_of
from kubeflow_adapter.sweep.scaffold.first_objective import FirstObjective, first_objective
from kubeflow_adapter.sweep.scaffold.first_space import FirstSpace, first_space
from kubeflow_adapter.values import as_text

_UNDECIDED = "minimize or maximize?"


@dataclass(frozen=True)
class Draft:
    """A first Experiment."""

    text: str
    searched: Sequence[str]
    needs_cache: bool  # Whether the pipeline has turned the cache off for every step.
    to_do: Sequence[str]  # What the user has to do before a sweep can start.


def first_experiment(loaded: LoadedPipeline) -> Draft:
    plan, skipped = loaded.plan, loaded.plan.held_back()
    running = [node for node in plan.nodes if node.id not in skipped]
    objective = first_objective(loaded, running)
    needed = plan.with_ancestors(objective.givers or (node.id for node in running))
    scored = [node for node in running if node.id in needed]
    space = first_space(loaded, scored)
    name = re.sub(r"^[^a-z]+|-+$", "", re.sub(r"[^a-z0-9]+", "-", plan.name.lower())[:MAX_NAME].strip("-")) or "sweep"
    lines = [
        *(_comment(f"Note that {line}.") for line in loaded.own.lines),
        f"apiVersion: {API_VERSION}",
        "kind: Experiment",
        "metadata:",
        f"  name: {json.dumps(name)}",
        "spec:",
        *(f"  {line}" for line in _objective(objective)),
        "  algorithm:",
        "    algorithmName: pipeline-bayes",
        "  maxTrialCount: 20",
        "  parallelTrialCount: 2",
        *(f"  {line}" for line in _confirm(loaded, scored, space)),
        "  parameters:",
        *(f"    {line}" for line in _parameters(space)),
    ]
    searched, needs_cache = [one.name for one in space.searched], not any(node.cache for node in plan.nodes)
    return Draft("\n".join(lines) + "\n", searched, needs_cache, list(_to_do(loaded, objective, space)))


def _objective(objective: FirstObjective) -> Iterator[str]:
    is_higher_better = objective.is_higher_better
    yield "objective:"
    yield f"  type: {_UNDECIDED if is_higher_better is None else 'maximize' if is_higher_better else 'minimize'}"
    yield from (f"  {_comment(remark)}" for remark in objective.remarks)
    yield f"  objectiveMetricName: {json.dumps(objective.metric)}"
    if objective.format:
        yield "metricsCollectorSpec:  # The score is only printed. This finds its name and its value."
        yield f"  source: {{filter: {{metricsFormat: [{json.dumps(objective.format)}]}}}}"


def _confirm(loaded: LoadedPipeline, scored: Sequence[Node], space: FirstSpace) -> Iterator[str]:
    """It needs today's values. Those that have come from `--param` are kept as the first start."""
    searched, given = [candidate.name for candidate in space.searched], loaded.setup.parameters
    if not (seeds := [name for name in seeds_of(loaded, scored) if name not in searched]):
        return
    start = {name: as_typed(given[name]) for name in searched if name in given}
    yield _comment(
        "After the search, the best trials and today's values run again on fresh seeds. Katib cannot do that."
    )
    yield f"confirm: {{vary: {json.dumps(seeds[0])}}}"
    if start:
        yield f"startWith: [{json.dumps(start)}]"


def _parameters(space: FirstSpace) -> Iterator[str]:
    yield _comment("The ranges are guesses, around today's values." if space.searched else "Add what to search.")
    for candidate in (*space.searched, *space.spare):
        given = candidate.space["feasibleSpace"]
        feasible = {key: list(map(as_text, v)) if key == "list" else as_text(v) for key, v in given.items()}
        entry = {"name": candidate.name, **candidate.space, "feasibleSpace": feasible}
        yield from (
            line if candidate in space.searched else f"# {line}" for line in documents.dump([entry]).splitlines()
        )
    if space.others:
        yield _comment(f"These can be searched too: {listing(space.others, 50)}.")
    yield from (_comment(f"Also {path}.NAME, for any NAME that its code reads.") for path in space.open_ended)


def _to_do(loaded: LoadedPipeline, objective: FirstObjective, space: FirstSpace) -> Iterator[str]:
    if not objective.metric:
        how = loaded.plan.dialect.lacks_metrics[1].format(metric="score")
        yield f"No step seems to give a validation score. {how} Then add its name and its type to the Experiment."
    elif objective.is_higher_better is None:
        yield f"Should {objective.metric} be low or high? Its name does not tell. Set its type in the Experiment."
    if not space.searched:
        lacking = [
            name
            for node in loaded.plan.nodes
            for name in (v.name for v in node.variables if v.default is None and not v.is_optional)
        ]
        lacking = [name for name in dict.fromkeys(lacking) if name not in loaded.setup.parameters]
        how = f"Give {listing(lacking)} to `init` with --param, or add" if lacking else "Add"
        elsewhere = " A setting in a script or a module must first become an input." * loaded.plan.dialect.runs_on_kfp
        yield f"Nothing was found that shapes the model. {how} a parameter to the Experiment.{elsewhere}"


def _comment(text: str) -> str:
    return "# " + " ".join(text.split())
