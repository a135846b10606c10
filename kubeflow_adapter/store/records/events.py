"""What ties an artifact to an execution."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Side = Literal["input", "output", "handed on", ""]

Place = tuple[str, int]
"""The name of an input or an output, and an index among its artifacts."""


class EventType(enum.IntEnum):
    """These are ML Metadata's numbers."""

    UNKNOWN, DECLARED_OUTPUT, DECLARED_INPUT, INPUT, OUTPUT, INTERNAL_INPUT, INTERNAL_OUTPUT = range(7)


INPUTS = (EventType.INPUT, EventType.DECLARED_INPUT, EventType.INTERNAL_INPUT)
OUTPUTS = (EventType.OUTPUT, EventType.DECLARED_OUTPUT)
_SIDES: dict[int, Side] = {
    **dict.fromkeys(INPUTS, "input"),
    **dict.fromkeys(OUTPUTS, "output"),
    EventType.INTERNAL_OUTPUT: "handed on",
}


@dataclass(frozen=True)
class StoredEvent:
    """An artifact's part in an execution."""

    execution_id: int
    artifact_id: int
    type: int
    places: Sequence[Place]
    time_ms: int = 0

    @property
    def side(self) -> Side:
        """A Resolver's outputs are only "handed on". It is empty for what is none of the three."""
        return _SIDES.get(self.type, "")


def places_of(path: Sequence[str | int]) -> list[Place]:
    """From an event's path. TFX writes a name and then an index for each place, and KFP only a name."""
    names = [step for step in path if isinstance(step, str)] or [""]
    indexes = [step for step in path if isinstance(step, int)]
    return list(zip(names, indexes + [0] * len(names), strict=False))
