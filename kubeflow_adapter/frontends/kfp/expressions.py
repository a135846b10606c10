"""Where the value of a task's input comes from. `flattening.py` writes these, and `evaluation.py` works them out."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.frontends.kfp.conditions import Clause
from kubeflow_adapter.pipeline import Channel, Variable


class Expression:
    def parts(self) -> Iterator["Expression"]:
        """Itself, and every expression within it."""
        yield self
        for field in dataclasses.fields(self):  # type: ignore[arg-type]
            held = getattr(self, field.name)
            members = held.values() if isinstance(held, dict) else held if isinstance(held, list) else [held]
            for member in members:
                if isinstance(member, Expression):
                    yield from member.parts()


@dataclass(frozen=True)
class Constant(Expression):
    value: Any


@dataclass(frozen=True)
class PipelineInput(Expression):
    variable: Variable


@dataclass(frozen=True)
class TaskOutput(Expression):
    channel: Channel
    loops: Sequence[str]  # The names of those around its producer, outermost first.


@dataclass(frozen=True)
class OfTheRun(Expression):
    """One of KFP's placeholders, such as `pipeline_job_uuid`."""

    name: str


@dataclass(frozen=True)
class Text(Expression):
    """A value that has placeholders in its texts, as an f-string leaves them."""

    template: Any
    values: Mapping[str, Expression]  # By placeholder.


@dataclass(frozen=True)
class Field(Expression):
    """One entry of a mapping, as in `item.rate`."""

    mapping: Expression
    name: str


@dataclass(frozen=True)
class Condition(Expression):
    comparisons: Sequence[Clause]  # All of them must hold.
    operands: Mapping[str, Expression]


@dataclass(frozen=True)
class When(Expression):
    """An output of a branch. It has no value if the branch is not taken."""

    condition: Condition
    value: Expression


@dataclass(frozen=True)
class OneOf(Expression):
    options: Sequence[Expression]


@dataclass(frozen=True)
class Loop(Expression):
    """As a value, it is the present item."""

    name: str  # No other loop of the plan has it.
    items: Expression
    at_once: int = 0  # Its `parallelism`, or 0.


@dataclass(frozen=True)
class Collected(Expression):
    loop: Loop
    value: Expression
    is_artifact: bool


@dataclass(frozen=True)
class FinalStatus(Expression):
    """How a task ended, or a group of them."""

    task: str
    nodes: Sequence[str]
