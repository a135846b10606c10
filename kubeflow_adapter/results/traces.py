"""What `trace` answers: how an artifact came to be."""

import datetime
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter.errors import listing
from kubeflow_adapter.results.answer import Answer, Table
from kubeflow_adapter.results.diagrams import Arrow, Box, to_dot, to_mermaid
from kubeflow_adapter.results.steps import SIDE_INPUTS, Artifact, Step, history_of, origin_of, outputs_line
from kubeflow_adapter.results.sweeps import Trial
from kubeflow_adapter.results.text import for_notebook, html_table, pairs, short_path
from kubeflow_adapter.values import natural

_MOST_DIGESTS = 10


@dataclass(frozen=True)
class Origin(Answer):
    """What an auditor asks of the run that computed a model. A field is empty if that run did not record it.

    Attributes:
        parameters: The values that the run was given, as exact text.
        arguments: The same for the pipeline's factory.
        step_parameters: All the values that each step ran with, by node.
        dirty: Whether the checkout had changes that were not committed. None if that is not known.
        data: For each file that its steps read, the first 32 digits of its SHA-256.
        libraries: Their versions, by name.
        command: It repeats the run in isolation, from `folder`.
        caveats: The ways in which that command may not get the same inputs.
    """

    run_id: str
    parameters: Mapping[str, str] = field(default_factory=dict)
    arguments: Mapping[str, str] = field(default_factory=dict)
    step_parameters: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    commit: str | None = None
    dirty: bool | None = None
    data: Mapping[str, str] = field(default_factory=dict)
    libraries: Mapping[str, str] = field(default_factory=dict)
    command: str | None = None
    folder: str | None = None
    caveats: Sequence[str] = ()


@dataclass(frozen=True)
class BestOf(Answer):
    """The trial whose parameters a run took, with `--best-of`."""

    experiment: str
    trial: str


@dataclass(frozen=True)
class Rollback(Answer):
    run_id: str
    to: str  # The run that had served the model before.
    user: str
    time: float


@dataclass(frozen=True)
class Trace(Table):
    """How an artifact came to be. Each step follows those that fed it."""

    artifact: Artifact
    trial: Trial | None
    steps: Sequence[Step]
    sources: Sequence[str]
    origin: Origin | None = None
    best_of: BestOf | None = None
    rollback: Rollback | None = None

    def to_mermaid(self) -> str:
        return to_mermaid(_boxes(self), _arrows(self))

    def to_dot(self) -> str:
        return to_dot(_boxes(self), _arrows(self))

    def lines(self) -> Iterator[str]:
        artifact = self.artifact
        yield f"{artifact.type} {artifact.id}  {short_path(artifact.path)}" + " (gone)" * artifact.gone
        if rollback := self.rollback:
            when = datetime.datetime.fromtimestamp(rollback.time).astimezone().isoformat(" ", "seconds")
            yield f"Rolled back by {rollback.user} at {when}, to what {rollback.to} had served"
        if best_of := self.best_of:
            yield f"Tuned by the sweep {best_of.experiment}, whose trial {best_of.trial} gave its parameters"
        if trial := self.trial:
            yield f"Trial {trial.name}" + (f": {pairs(trial.parameters)}" if trial.parameters else "")
        if self.steps:
            yield ""
            yield from _tree(self, self.steps[-1], "", "", set())
        yield ""
        yield f"Data: {listing(map(short_path, self.sources))}"
        yield from _origin_lines(self.origin) if self.origin else ()

    def _rows(self) -> Sequence[object]:
        return self.steps

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        lines = list(self.lines())
        rows = [[step.node, origin_of(step), outputs_line(step)] for step in self.steps]
        title, facts = ". ".join(lines[: lines.index("")]), lines[len(lines) - lines[::-1].index("") :]
        return for_notebook(html_table(title, [["step", "origin", "outputs"], *rows], facts), lines)


def _origin_lines(origin: Origin) -> Iterator[str]:
    digests = list(origin.data.items())
    yield from (f"  {digest}  {name}" for name, digest in digests[:_MOST_DIGESTS])
    if len(digests) > _MOST_DIGESTS:
        yield f"  and {len(digests) - _MOST_DIGESTS} more, which --json lists"
    given = {**origin.arguments, **origin.parameters}
    yield f"Parameters: {pairs(given) or 'those that the pipeline sets'}"
    for node, values in origin.step_parameters.items():
        if numbers := {name: value for name, value in values.items() if not isinstance(natural(value), str)}:
            yield f"  {node}: {pairs(numbers)}"
    state = {True: "dirty", False: "clean", None: "not checked for changes"}[origin.dirty]
    yield f"Commit: {origin.commit} ({state})" if origin.commit else "Commit: none was recorded"
    installed = (f"{name} {version}" for name, version in sorted(origin.libraries.items()) if version != "absent")
    yield f"Libraries: {', '.join(installed)}"
    if origin.command:
        yield from [f"To repeat it, with that code and data, in {origin.folder}:", f"  {origin.command}"]
        yield from (f"Note: {caveat}." for caveat in origin.caveats)


def _tree(trace: Trace, step: Step, first: str, rest: str, seen: set[int | None]) -> Iterator[str]:
    seen.add(step.execution_id)
    yield f"{first}{step.node}  {origin_of(step)}"
    taken = {artifact.id for artifact in step.taken()}
    feeders = [s for s in reversed(trace.steps) if any(artifact.id in taken for artifact in s.made())]
    # Each step shows once, under the nearest step that it fed.
    feeders = [
        s for s in feeders if s.execution_id not in seen and not any(_feeds(trace, s, other) for other in feeders)
    ]
    seen.update(feeder.execution_id for feeder in feeders)
    details = [*history_of(step), *(f"read {short_path(source)}" for source in step.sources[:5])]
    yield from (f"{rest}{'│' if feeders else ' '}   {detail}" for detail in details)
    for feeder in feeders:
        branch, trunk = ("└─ ", "   ") if feeder is feeders[-1] else ("├─ ", "│  ")
        yield from _tree(trace, feeder, rest + branch, rest + trunk, seen)


def _feeds(trace: Trace, step: Step, other: Step) -> bool:
    reached = {artifact.id for artifact in step.made()}
    for later in trace.steps:
        if later is not step and any(artifact.id in reached for artifact in later.taken()):
            if later is other:
                return True
            reached.update(artifact.id for artifact in later.made())
    return False


def _boxes(trace: Trace) -> Iterator[Box]:
    for number, source in enumerate(trace.sources):
        yield f"data{number}", [short_path(source)], True
    for step in trace.steps:
        yield f"step{step.execution_id}", [step.node, origin_of(step)], False
    artifact = trace.artifact
    yield "result", [f"{artifact.type} {artifact.id}", short_path(artifact.path)], True


def _arrows(trace: Trace) -> Iterator[Arrow]:
    makers = {artifact.id: f"step{step.execution_id}" for step in trace.steps for artifact in step.made()}
    data = {source: f"data{number}" for number, source in enumerate(trace.sources)}
    for step in trace.steps:
        yield from ((data[source], f"step{step.execution_id}", "") for source in step.sources)
        for key, members in step.inputs.items():
            starts = () if key in SIDE_INPUTS else dict.fromkeys(makers.get(a.id) or data[a.uri] for a in members)
            yield from ((start, f"step{step.execution_id}", key) for start in starts)
    if trace.artifact.id in makers:
        yield makers[trace.artifact.id], "result", ""
