"""The contexts that group executions, such as runs, experiments and trials, and those that hold a note."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter.experiment.objective import Objective, Repeat
from kubeflow_adapter.store.records.base import Record, Stored, as_json, as_mapping, fields_of, flag, text
from kubeflow_adapter.values import from_fields, to_json


@dataclass
class Context(Record):
    """A pipeline, a run or a node. A note and an index entry are contexts too, and have a `value`."""

    family = "context"

    value = as_json("value")


@dataclass
class _OfSweep(Context):
    given_name = text("name")  # The context's own `name` may have a suffix that makes it unique.
    objective = Stored[Objective | None](
        "objective",
        lambda written: Objective(**json.loads(written)) if written else None,
        lambda objective: to_json(objective.stored()) if objective else "",
    )


@dataclass
class StoredExperiment(_OfSweep):
    """One instance of an experiment."""

    namespace = text("namespace")
    instance = text("instance")
    digest = text("digest")  # Of its objective and its search space.
    round_number = Stored[int]("round", lambda written: int(written or 0), str)  # How many times it has been continued.


@dataclass(frozen=True)
class Outcome:
    """A trial's steps, summed up, so that listing trials reads no execution. Its first fields are those of `Trial`."""

    model: str | None = None
    error: str | None = None
    failed_step: str | None = None
    pod: str | None = None
    log: str | None = None
    computed: int = 0
    reused: int = 0
    saved_seconds: float = 0
    ended: float | None = None
    lacked_objective: bool = False  # Whether all of its steps succeeded, and none of them reported the objective.
    cut_off: bool = False  # Its sweep, its store, its disk or a shared step ended it. It is to be resumed.
    refused: str = ""  # Why it was found to be harmful, or its score not its own.
    told_to_end: bool = False  # Whether its pod was deleted or evicted.
    seconds: Mapping[str, float] = field(default_factory=dict)  # By step. Under "" is the rest of the trial's time.
    stored: Sequence[str] = ()  # The steps that succeeded.


@dataclass
class StoredTrial(_OfSweep):
    """One trial."""

    experiment = text("experiment")  # The external id of its experiment.
    parameters = as_mapping("parameters")  # Each value as exact text.
    text_parameters = as_json("text_parameters")  # Those that are text, even if they look like numbers.
    state = text("state")
    metrics = as_mapping("metrics")  # As for an execution. They are empty, and `outcome` is None, until it ends.
    outcome = Stored[Outcome | None](
        "outcome",
        lambda written: from_fields(Outcome, json.loads(written)) if written else None,
        lambda outcome: fields_of(outcome) if outcome else "",
    )
    repeat = Stored[Repeat | None](
        "repeat",
        lambda written: from_fields(Repeat, json.loads(written)) if written else None,
        lambda repeat: fields_of(repeat) if repeat else "",
    )
    promoted_by = text("promoted")  # The id of the run that last promoted it, or rolled back to it.
    earlier_code = text("earlier_code")  # The round in which its code was replaced, if any. Format 1 has "true".
    is_gone = flag("gone")  # Whether `gc` has removed its files.

    @property
    def promoted_at(self) -> float:
        """Format 1 did not note the time, and changed a trial no more once it was promoted."""
        return float(self.text("promoted_at") or self.updated)

    @promoted_at.setter
    def promoted_at(self, time: float) -> None:
        self.set_texts({"promoted_at": repr(time)})

    @property
    def refusal(self) -> str:
        return (self.outcome or Outcome()).refused

    @property
    def was_cut_off(self) -> bool:
        return (self.outcome or Outcome()).cut_off
