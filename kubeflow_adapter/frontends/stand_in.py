"""What the user's code gets in place of an answer that only a service or a program could give."""

from collections.abc import Iterator
from typing import Any

UNKNOWN = "unknown-while-loading"  # Any text that is made from a stand-in has this in it.


class StandIn:
    """It can be passed on and printed, as the id of an experiment is. `subject` is the pipeline that it is about."""

    def __init__(self, subject: Any = None) -> None:
        self._subject = subject

    def __getattr__(self, name: str) -> "StandIn":
        if name.startswith("_"):
            raise AttributeError(name)
        return self

    def __call__(self, *_: object, **__: object) -> "StandIn":
        return self

    def __getitem__(self, _: object) -> "StandIn":
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __eq__(self, _: object) -> bool:
        """A loop that waits for a run's state would never end."""
        raise RuntimeError("it needs an answer that loading does not ask for")

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return UNKNOWN


def subject_of(value: object) -> Any:
    return value._subject if isinstance(value, StandIn) else None
