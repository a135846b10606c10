"""What `impact`, `compare` and `why` answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubeflow_adapter.errors import listing
from kubeflow_adapter.results.answer import Table
from kubeflow_adapter.results.steps import (
    EXECUTED,
    FAILED,
    REUSED,
    Artifact,
    Author,
    Change,
    Step,
    change_lines,
    change_rows,
    history_of,
    step_line,
    who,
)
from kubeflow_adapter.results.sweeps import Trial, metrics_for_people
from kubeflow_adapter.results.text import for_notebook, html_table, pairs, short_path, table, tally


@dataclass(frozen=True)
class Impact(Table):
    """All that depends on something. `models` and `pushed_models` are among the `artifacts`."""

    subject: str
    trials: Sequence[Trial]
    models: Sequence[Artifact]
    pushed_models: Sequence[Artifact]
    artifacts: Sequence[Artifact]
    steps: Sequence[Step]

    def lines(self) -> Iterator[str]:
        states = [step.state for step in self.steps]
        if not states:
            yield f"Nothing depends on {short_path(self.subject)}."
            return
        counts = tally(states.count(EXECUTED), states.count(REUSED))
        failures = f", {states.count(FAILED)} failed" if FAILED in states else ""
        yield f"Depending on {short_path(self.subject)}: {counts}{failures}"
        makers = {artifact.id: step for step in reversed(self.steps) for artifact in step.made()}
        others = [artifact for artifact in self.artifacts if artifact not in self.models and not artifact.pushed_to]
        sections: dict[str, list[list[object]]] = {
            "Pushed models": [[a.id, short_path(a.pushed_to or ""), who(makers[a.id])] for a in self.pushed_models],
            "Models": [[a.id, short_path(a.uri), who(makers[a.id])] for a in self.models],
            "Trials": [[trial.name, trial.state, pairs(trial.parameters)] for trial in self.trials],
            "Other artifacts": [[a.id, a.type, short_path(a.uri)] for a in others],
        }
        for heading, rows in sections.items():
            if rows:
                yield from ["", f"{heading} ({len(rows)})", *(f"  {line}" for line in table(rows))]

    def _rows(self) -> Sequence[object]:
        return self.artifacts

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        lines = list(self.lines())
        rows = [[str(a.id), a.type, short_path(a.pushed_to or a.uri)] for a in self.artifacts]
        return for_notebook(html_table(lines[0], [["id", "type", "place"], *rows], []), lines)


@dataclass(frozen=True)
class Comparison(Table):
    """Two trials or runs. Each has its own value of the other's parameters too, as far as the store tells.

    Attributes:
        changes: What differs in the key of the first step that they do not share.
        differing: The parameters whose values are known to differ.
    """

    trials: Sequence[Trial]
    shared: Sequence[str]
    parts_at: str | None
    changes: Sequence[Change]
    differing: Sequence[str] = ()

    def lines(self) -> Iterator[str]:
        first, second = self.trials
        yield from table(comparison_rows(self))
        yield ""
        yield f"They share: {listing(self.shared)}."
        if self.parts_at:
            yield f"They part at {self.parts_at}."
        yield from change_lines(self.changes, first.name, second.name)

    def _rows(self) -> Sequence[object]:
        return self.trials

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        lines = list(self.lines())
        return for_notebook(html_table("", comparison_rows(self), lines[lines.index("") :]), lines)


@dataclass(frozen=True)
class Why(Table):
    step: Step
    changes: Sequence[Change]
    compared_with: Author | None = None  # The earlier step that `changes` start from.

    def lines(self) -> Iterator[str]:
        step = self.step
        yield step_line(step).replace("  ", " was " if step.state != FAILED else " ", 1)
        if self.compared_with:
            yield f"It was compared with {step.node} of {who(self.compared_with)}."
        yield from change_lines(self.changes, "before", "after")
        yield from (f"Note: {note}" for note in step.notes)
        if step.watched_by:
            yield f"It was watched by {step.watched_by}."
        yield from history_of(step)

    def _rows(self) -> Sequence[object]:
        return self.changes

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        lines = list(self.lines())
        return for_notebook(html_table(lines[0], change_rows(self.changes, "before", "after"), self.step.notes), lines)


def comparison_rows(comparison: Comparison) -> list[list[object]]:
    first, second = comparison.trials
    rows: list[list[object]] = [["", "", first.name, second.name], ["", "state", first.state, second.state]]
    for name in {**first.parameters, **second.parameters}:
        values = (trial.parameters.get(name, "-") for trial in comparison.trials)
        rows.append(["*" * (name in comparison.differing), name, *values])
    ours, theirs = metrics_for_people(first), metrics_for_people(second)
    for name in {**ours, **theirs}:
        numbers = [ours.get(name, "-"), theirs.get(name, "-")]
        is_same = numbers[0] == numbers[1] or str(numbers[0]) == str(numbers[1])  # NaN does not equal itself.
        rows.append(["" if is_same else "*", name, *numbers])
    return rows
