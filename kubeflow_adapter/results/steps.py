"""The result of a run, and of each of its steps."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.identity import Identity
from kubeflow_adapter.results import commands
from kubeflow_adapter.results.answer import Answer
from kubeflow_adapter.results.text import for_notebook, html_table, short_path, short_value, table, tally, warning_lines
from kubeflow_adapter.values import duration, one_line

EXECUTED, REUSED, SKIPPED, FAILED = "executed", "reused", "skipped", "failed"
# These inputs of TFX's steps lead into other runs' history, and are no part of what a model was made from.
SIDE_INPUTS = ("baseline_model", "analyzer_cache")

Metrics = Mapping[str, Sequence[str]]
"""Each metric's values as exact text, oldest first."""


@dataclass(frozen=True)
class Change:
    """One difference between two cache keys. `before` or `after` is None where that key lacks the name."""

    part: str
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class Artifact(Answer):
    id: int
    uri: str
    type: str
    pushed_to: str | None = None
    gone: bool = False  # Its files were removed, as by `gc`.
    value: Any = field(default=None, compare=False)  # That of a KFP task's output parameter, which has no URI.
    metadata: Mapping[str, Any] = field(default_factory=dict, compare=False)  # That of a KFP task's artifact.
    saved_at: str | None = None  # Where its files are, if its task added a suffix to `.path`.

    @property
    def path(self) -> str:
        """Where to find its files."""
        return self.pushed_to or self.saved_at or self.uri


@dataclass(frozen=True)
class Author(Answer):
    """Who ran an execution."""

    execution_id: int
    pod: str | None = None
    trial: str | None = None
    run_id: str | None = None
    namespace: str | None = None
    log: str | None = None


@dataclass(frozen=True)
class Step(Answer):
    """One attempt at a node. An attempt that is still running, or that died, is `failed` and has no `ended`."""

    node: str
    state: str
    execution_id: int | None = None
    pod: str | None = None
    trial: str | None = None
    computed_by: Author | None = None
    outputs: Mapping[str, Sequence[Artifact]] = field(default_factory=dict)
    inputs: Mapping[str, Sequence[Artifact]] = field(default_factory=dict)
    reason: str = ""
    notes: Sequence[str] = ()
    metrics: Metrics = field(default_factory=dict)
    sources: Sequence[str] = ()
    error: str | None = None
    run_id: str | None = None
    kfp_run_id: str | None = None
    kfp_task: str | None = None
    namespace: str | None = None
    host: str | None = None
    log: str | None = None
    attempt: int = 1
    dead: bool = False
    started: float = 0
    waited: float = 0
    ended: float | None = None
    saved_seconds: float = 0
    earlier_attempts: Sequence["Step"] = ()
    reused_by: Sequence[Author] = ()
    why_source: Sequence[str] = ()
    watched_by: str = ""
    counts_for: Mapping[str, str] = field(default_factory=dict)  # What it calls each of its trial's metrics, if any.
    refused: bool = False  # It failed because it was about to do what a trial must not.
    incidental: Sequence[str] = ()  # Those of its metrics that a trial has only if its Experiment names them.
    kept: Sequence[str] = ()  # The folders with what it wrote before it failed. They stay until `gc`.

    @property
    def succeeded(self) -> bool:
        return self.state in (EXECUTED, REUSED)

    @property
    def seconds(self) -> float:
        """The time spent working, without the wait for another's lease."""
        return max(self.ended - self.started - self.waited, 0) if self.ended else 0

    def taken(self) -> list[Artifact]:
        """All of its inputs."""
        return [artifact for members in self.inputs.values() for artifact in members]

    def made_from(self) -> list[Artifact]:
        """Its inputs, without those that only lead into other runs' history."""
        return [artifact for key, members in self.inputs.items() if key not in SIDE_INPUTS for artifact in members]

    def made(self) -> list[Artifact]:
        """Its outputs, without those that it only handed on, as a Resolver does."""
        return [a for members in self.outputs.values() for a in members if a not in self.taken()]

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return _steps_for_notebook("", [self], self.notes)


@dataclass(frozen=True)
class RunResult(Answer):
    run_id: str
    steps: Sequence[Step]
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()  # What happened beside its steps, such as that the model was served already.

    @property
    def failure(self) -> Step | None:
        return next((step for step in self.steps if step.state == FAILED), None)

    def __getitem__(self, node: str) -> Step:
        return {step.node: step for step in self.steps}[node]

    def lines(self) -> Iterator[str]:
        width = max((len(step.node) for step in self.steps), default=0)
        for step in self.steps:
            yield step_line(step, width)
            pushed = (f"pushed to {short_path(a.pushed_to)}" for a in step.made() if a.pushed_to)
            values = (
                f"{name} = {short_value(a.value)}"
                for name, made in step.outputs.items()
                for a in made
                if not a.uri and a.value is not None
            )
            log = [f"log: {logs_of(step)}"] if step.state == FAILED and logs_of(step) else []
            yield from (
                f"{'':{width}}    {detail}" for detail in (*values, *step.notes, *pushed, *log, *kept_lines(step))
            )
        states = [step.state for step in self.steps]
        yield f"Run {self.run_id}: {tally(states.count(EXECUTED), states.count(REUSED))}."
        yield from (f"{note}." for note in self.notes)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return _steps_for_notebook(f"Run {self.run_id}", self.steps, [*self.notes, *warning_lines(self.warnings)])


def who(author: Author | Step) -> str:
    run = f"run {author.run_id}" if author.run_id else f"execution {author.execution_id}"
    return (f"trial {author.trial}" if author.trial else run) + (f" in pod {author.pod}" if author.pod else "")


def origin_of(step: Step) -> str:
    reuse = f"reused in pod {step.pod}; " if step.pod else "reused; "
    maker = f"computed by {who(step.computed_by)}" if step.computed_by else "origin unknown"
    return reuse + maker if step.state == REUSED else maker


def logs_of(step: Any, namespace: str | None = None) -> str | None:
    """For a step, its author or a trial: a file, or the command that shows its pod's output."""
    # What a pod prints is read elsewhere.
    if not step.pod or (step.log and os.path.exists(step.log) and not Identity.from_environment().pod_name):
        return step.log and short_path(step.log)
    if step.log:
        owner = getattr(step, "name", None) or step.trial or step.run_id
        return commands.asking(
            "logs", owner, namespace=namespace or commands.NAMESPACE.get() or getattr(step, "namespace", None)
        )
    namespace = getattr(step, "namespace", namespace)
    command = ["kubectl", "logs", *(["-n", namespace] if namespace else []), step.pod]
    if getattr(step, "trial", True):  # Katib may have sent the output to its sidecar's log.
        command.append("--all-containers")
    return shlex.join(command)


def kept_lines(step: Step) -> list[str]:
    return [f"what it wrote is kept until gc: {short_path(folder)}" for folder in step.kept]


def verb_of(step: Step) -> str:
    return "computed" if step.state == EXECUTED else step.state


def step_line(step: Step, width: int = 0) -> str:
    timing = f" in {duration(step.seconds)}" if step.state == EXECUTED else ""
    return f"{step.node:{width}}  {verb_of(step)}{timing}: {one_line(step.error or '') or step.reason}".removesuffix(
        ": "
    )


def history_of(step: Step) -> Iterator[str]:
    if step.kfp_run_id:
        yield f"KFP run {step.kfp_run_id}" + (f", task {step.kfp_task}" if step.kfp_task else "")
    if any(artifact.gone for artifact in step.made()):
        yield "its files are gone"
    if log := logs_of(step.computed_by or step):
        yield f"log: {log}"
    yield from kept_lines(step)
    for attempt in step.earlier_attempts:
        ending = "died" if attempt.dead else f"failed ({one_line(str(attempt.error))})"
        yield f"attempt {attempt.attempt} by {who(attempt)} {ending}; log: {logs_of(attempt) or 'none'}"
    if step.reused_by:
        yield f"reused by {', '.join(map(who, step.reused_by))}"


def change_rows(changes: Sequence[Change], *sides: str) -> list[list[str]]:
    def value(change: Change, text: str | None) -> str:
        return "-" if text is None else "(hidden)" if change.part == "environment" else text

    return [["part", "name", *sides], *([c.part, c.name, value(c, c.before), value(c, c.after)] for c in changes)]


def change_lines(changes: Sequence[Change], *sides: str) -> Iterator[str]:
    if changes:
        yield ""
        yield from table(change_rows(changes, *sides))


def outputs_line(step: Step) -> str:
    return ", ".join(short_path(artifact.path) for artifact in step.made())


def _steps_for_notebook(title: str, steps: Sequence[Step], notes: Sequence[str]) -> dict[str, str]:
    rows = [[s.node, verb_of(s), duration(s.seconds), s.error or s.reason, outputs_line(s)] for s in steps]
    page = html_table(title, [["step", "state", "time", "why", "outputs"], *rows], notes)
    return for_notebook(page, map(step_line, steps))
