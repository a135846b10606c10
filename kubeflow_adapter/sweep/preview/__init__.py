"""Look a sweep over before anything is spent: what binds where, what is shared, and what it starts from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kubeflow_adapter import redaction
from kubeflow_adapter.cache import key
from kubeflow_adapter.cache.key_parts import parts_of
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.experiment.rules import PIPELINE_BAYES
from kubeflow_adapter.experiment.space import Values, examples_of, is_continuous, sample
from kubeflow_adapter.experiment.spec import Experiment, Parameter
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import Plan
from kubeflow_adapter.pipeline.binding import Binding
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.pipeline.user_code import users_code
from kubeflow_adapter.results import Answer
from kubeflow_adapter.runtime.inputs import data_of
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.runtime.rules import TRIAL
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.safety import publishing
from kubeflow_adapter.store import Parts
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.sweep.preview import format_1
from kubeflow_adapter.sweep.preview.objective_check import check_givers, check_objective, check_reach
from kubeflow_adapter.sweep.preview.reloading import Variation
from kubeflow_adapter.sweep.preview.today import Today, today_of


@dataclass(frozen=True)
class Bound(Answer):
    name: str
    target: str
    type: str
    nodes: Sequence[str]
    is_argument: bool = False  # Of the pipeline's factory.
    kind_of_input: str = "RuntimeParameter"  # What its own system calls an input of the whole pipeline.

    def lines(self) -> Iterator[str]:
        target = self.target if self.target != self.name or "." in self.name else self.kind_of_input
        target = f"the argument {self.target}" if self.is_argument else target
        kind = "as written" if self.type == "any" else self.type
        yield f"{self.name} -> {target} ({kind}), in {', '.join(self.nodes)}"


@dataclass(frozen=True)
class Preview(Answer):
    """What `sweep --dry-run` shows."""

    experiment: str
    parameters: Sequence[Bound]
    shared: Sequence[str]  # Computed once for the whole sweep.
    per_trial: Mapping[str, Sequence[str]]  # Computed once for each combination of these parameters.
    on_promote: Mapping[str, str]  # Left out of trials, each with the reason.
    ignored: Sequence[str] = ()
    warnings: Sequence[str] = ()
    today: Today = field(default_factory=Today)

    def lines(self) -> Iterator[str]:
        sections = {
            "Parameters": [line for parameter in self.parameters for line in parameter.lines()],
            "Shared by all trials": self.shared,
            "Run for each trial": [
                f"{node}: once for each {' and '.join(names)}" if names else f"{node}: every time"
                for node, names in self.per_trial.items()
            ],
            "Waiting for promote": [f"{node}: {reason}" for node, reason in self.on_promote.items()],
            "Ignored here": self.ignored,
        }
        for heading, lines in sections.items():
            yield from [heading, *(f"  {line}" for line in lines or ["nothing"])]


def for_experiment(setup: Setup, experiment: Experiment) -> Setup:
    searched = {parameter.name: parameter.feasible_space.values for parameter in experiment.spec.parameters}
    if both := sorted(searched.keys() & set(setup.parameters)):
        raise BadInput(f"{both[0]} is searched, and also fixed by --param. Keep one of the two.")
    for name in (name for name, values in searched.items() if any(map(redaction.has_password, values))):
        raise BadInput(f"A value of {name} has a password, which every trial would show. Give the password with --env.")
    return setup.scored_by(experiment.objective, searched)


def preview(loaded: LoadedPipeline, experiment: Experiment, variation: Variation) -> Preview:
    """Refuses trials that could not run, share nothing, or are all alike. `loaded` has the values of `sample`."""
    setup, searched = loaded.setup, {parameter.name: parameter for parameter in experiment.spec.parameters}
    prepared = loaded.prepare(TRIAL)
    plan, left_out = prepared.plan, prepared.left_out
    if setup.cache and not any(node.cache for node in plan.nodes):
        setting = plan.dialect.cache_setting
        raise BadInput(
            f"{plan.name} has {setting.format(False)}, so its trials would share nothing. "
            f"Turn the cache on with --cache or {setting.format(True)}, or accept that with --no-cache."
        )
    objectives = [experiment.objective.metric, *experiment.objective.trade_offs]
    doubts = [doubt for metric in objectives for doubt in check_objective(loaded.front_end, plan, metric)]
    if all(binding.name in variation.reach or binding.name not in searched for binding in loaded.argument_bindings):
        check_givers(plan)
    publishing.refuse_publishers(prepared.running)
    running = [node.id for node in prepared.running]
    # An argument that has not been tried with a second value may reach any step.
    arguments = [replace(b, nodes=sorted(variation.reach.get(b.name, running))) for b in loaded.argument_bindings]
    bindings = [binding for binding in (*prepared.bindings, *arguments) if binding.name in searched]
    reach = {name: _reach(plan, left_out, parameter, bindings) for name, parameter in searched.items()}
    for binding in (b for b in prepared.bindings if b.name in searched and b.default is None and not b.path):
        if searched[binding.name].when:
            raise BadInput(f"{binding.target} has no default to keep when its condition does not hold. Give it one.")
    unshared = plan.with_descendants(n.id for n in plan.nodes if not (n.declared.reuse and setup.cache))
    varying = {node: [name for name in searched if node in reach[name]] for node in running}
    for node, changes in variation.unsteady.items():
        if node not in unshared and len(varying.get(node, ())) < len(searched):
            raise BadInput(
                f"{node} differs each time that the pipeline loads ({key.summary(changes)}), so trials could not "
                "share it. Give that a fixed value, or accept it with --no-cache."
            )
    today = today_of(loaded, prepared, experiment, bindings, set().union(*reach.values()))
    return Preview(
        experiment=experiment.metadata.name,
        parameters=[Bound(b.name, b.target, b.type, b.nodes, b in arguments, plan.dialect.variable) for b in bindings],
        shared=[node for node in running if not varying[node] and node not in unshared],
        per_trial={n: [] if n in unshared else varying[n] for n in running if varying[n] or n in unshared},
        on_promote={node.id: left_out[node.id] for node in plan.nodes if node.id in left_out},
        warnings=[
            *loaded.own.lines,
            *variation.warnings,
            *doubts,
            *check_reach(plan, objectives, reach),
        ],
        today=today,
    )


def unshared_by_search(experiment: Experiment, shown: Preview) -> list[str]:
    """A continuous parameter never repeats by chance, so the steps that it reaches are computed for every trial."""
    searched = experiment.spec.parameters
    continuous = {parameter.name for parameter in searched if is_continuous(parameter)}
    early = [
        step for step, names in shown.per_trial.items() if len(names) < len(searched) and continuous.intersection(names)
    ]
    if not early or experiment.spec.algorithm.algorithm_name in PIPELINE_BAYES:
        return []
    return [f"no two trials will share {listing(early)}, whose parameters are continuous. pipeline-bayes shares it"]


def _reach(plan: Plan, left_out: Mapping[str, str], parameter: Parameter, bindings: Sequence[Binding]) -> set[str]:
    """The steps of a trial whose results the parameter can change."""
    own = [binding for binding in bindings if binding.name == parameter.name]
    _check_values(parameter, own)
    nodes = [node for binding in own for node in binding.nodes]
    if reached := plan.with_descendants(nodes) - set(left_out):
        return reached
    cause = f"only {nodes[0]}, which trials skip ({left_out[nodes[0]]})" if nodes else "no step that trials run"
    raise BadInput(f"{parameter.name} reaches {cause}, so every trial would be the same. Search another parameter.")


def starting_point(loaded: LoadedPipeline, experiment: Experiment, store: Store, as_in_format_1: bool = False) -> Parts:
    """The code, data and fixed values that trials will use. A sweep resumes only if they are as they were.

    Args:
        as_in_format_1: Digest code and data as the first release did, to compare with a sweep that it began.
    """
    found: dict[str, dict[str, str]] = {}
    for label, values in _variants(loaded, experiment):
        prepared = loaded.prepare(TRIAL, values)
        run = Run(loaded.setup, loaded.front_end, prepared.plan, store, run_id="", identity=Identity())
        for node in prepared.running:
            with users_code(f"Reading {node.id}'s data"):
                parts = parts_of(run.plan, run.setup, node, {}, data_of(run, node, {}, run.facts))
                parts = format_1.parts_of(run, node, parts) if as_in_format_1 else parts
            for part in ("code", "parameters", "data", "environment", "tfx"):
                owner = f" of {node.id}{label}" if part in ("code", "parameters") else ""
                found.setdefault(part, {}).update({name + owner: value for name, value in parts[part].items()})
            found.setdefault("pipeline", {})[f"step {node.id}"] = f"after {', '.join(node.upstream) or 'none'}"
    found["pipeline"] |= {"name": loaded.plan.name, "root": loaded.plan.root}
    return found


def with_variation(point: Parts, variation: Variation) -> Parts:
    """A starting point, with the code behind the factory's other arguments, and without what never repeats."""
    found = {part: dict(entries) for part, entries in point.items()}
    for label, snapshot in variation.variants.items():
        for node, parts in snapshot.steps.items():
            for part in ("code", "parameters"):
                found[part] |= {f"{name} of {node} with {label}": value for name, value in parts[part].items()}
    for node, changes in variation.unsteady.items():
        for change in changes:
            own = f"{change.name} of {node}"
            entries = found.get(change.part, {}).items()
            found[change.part] = {name: value for name, value in entries if name.partition(" with ")[0] != own}
    return found


def _variants(loaded: LoadedPipeline, experiment: Experiment) -> Iterator[tuple[str, Values]]:
    """One set of values, and one more for each further file that a searched parameter can name."""
    first = sample(experiment)
    yield "", first
    bindings = loaded.bindings(first)
    for parameter in experiment.spec.parameters:
        if any(b.name == parameter.name and b.type == "str" and _may_name_file(loaded.plan, b) for b in bindings):
            for value in parameter.feasible_space.values[1:]:
                yield f" with {value}", {**first, parameter.name: value}


def _may_name_file(plan: Plan, binding: Binding) -> bool:
    nodes = map(plan.node, binding.nodes)
    return len(binding.path) <= 1 and any(
        node.reads_data or node.reads_query or node.has_parameter("module_file") for node in nodes
    )


def _check_values(parameter: Parameter, bindings: Sequence[Binding]) -> None:
    for binding in bindings:
        if binding.type == "int" and parameter.parameter_type == "double" and not parameter.feasible_space.step:
            raise BadInput(f"{binding.target} takes a whole number, and is searched as a double. Make it an int.")
        for value in examples_of(parameter):
            binding.typed(value)
