"""While a pipeline loads, no runner runs. A runner that is called then only hands over what it was given."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

_receivers: list[Callable[[Any], None]] = []


@contextlib.contextmanager
def held_back(receive: Callable[[Any], None] = lambda _: None) -> Iterator[None]:
    _receivers.append(receive)
    try:
        yield
    finally:
        _receivers.pop()


def hand_over(pipeline: Any = None) -> bool:
    """Whatever runs, sweeps or promotes a pipeline calls this first. If it returns True, the caller must do nothing."""
    if _receivers:
        _receivers[-1](pipeline)
    return bool(_receivers)


def is_held_back() -> bool:
    return bool(_receivers)
