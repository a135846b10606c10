"""What repeats on fresh seeds say of a sweep's best trials, against today's values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.results.answer import Answer
from kubeflow_adapter.results.text import table
from kubeflow_adapter.values import from_fields

BETTER, NOT_SHOWN_BETTER = "better", "not_shown_better"


@dataclass(frozen=True)
class Challenger:
    """A trial that was repeated.

    Attributes:
        gain: Its mean lead over today's values on the same seeds. Above 0 is better, even if the objective is a loss.
        low: The true gain lies between this and `high`. Both are None if no noise could be measured.
        mean: Of its objective over the repeats. Unlike its score in the search, that owes nothing to being chosen.
        obstacle: Why it cannot win, whatever its gain.
    """

    trial: str
    gain: float | None = None
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    obstacle: str = ""


@dataclass(frozen=True)
class Confirmation(Answer):
    """The verdict on a sweep.

    Attributes:
        verdict: `better` or `not_shown_better`.
        winner: Of the candidates that are shown to be better, the one with the largest gain.
        explanation: The verdict in plain words.
        today: The mean of the objective with today's values.
        repeats: On how many seeds each was run.
        vary: The parameter that took those seeds, if any.
    """

    verdict: str
    winner: str | None
    candidates: Sequence[Challenger]
    explanation: str
    today: float | None = None
    repeats: int = 0
    vary: str | None = None

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Confirmation":
        return from_fields(cls, fields, candidates=[from_fields(Challenger, own) for own in fields["candidates"]])

    def rows(self) -> list[list[object]]:
        rows: list[list[object]] = [[f"on {self.repeats} fresh seeds", "mean", "gain", "interval", ""]]
        for own in self.candidates:
            interval = "-" if own.low is None else f"{signed(own.low)} to {signed(own.high)}"
            remark = "winner" if own.trial == self.winner else own.obstacle
            rows.append([own.trial, "-" if own.mean is None else own.mean, signed(own.gain), interval, remark])
        return [*rows, ["today's values", "-" if self.today is None else self.today, "", "", ""]]

    def lines(self) -> Iterator[str]:
        yield from table(self.rows()) if self.candidates else ()
        yield self.explanation


def signed(gain: float | None) -> str:
    return "-" if gain is None else f"{gain + 0.0:+.3g}"
