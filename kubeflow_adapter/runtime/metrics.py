"""`report_metrics`, and collecting what a step reports."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from absl import logging

from kubeflow_adapter import env
from kubeflow_adapter.errors import BadInput

MAX_NAMES = 1000
MAX_VALUES = 100_000
MAX_NAME_LENGTH = 255  # Katib's database stops there.

Listener = Callable[[Mapping[str, str]], None]

_SPOOL_VARIABLE = "KUBEFLOW_ADAPTER_METRICS_FILE"
_listeners: list[tuple[int, Listener]] = []


def report_metrics(metrics: Mapping[str, Any]) -> None:
    """Record numbers on the running step, once or for each epoch. Outside a run, only log them.

    They belong to the step's execution, so a trial that reuses the step reports them too.
    """
    texts = exact_texts(metrics)
    logging.info("Metrics: %s", texts)
    if spool := os.environ.get(_SPOOL_VARIABLE):
        # A file, because the step may report from a process of its own.
        with open(spool, "a", encoding="utf-8") as file:
            file.write(json.dumps(texts) + "\n")
        for process, listener in _listeners[-1:]:
            if process == os.getpid():
                listener(texts)


def exact_texts(metrics: Mapping[str, Any]) -> dict[str, str]:
    if not isinstance(metrics, Mapping) or len(metrics) > MAX_NAMES:
        raise BadInput(f"Metrics are a mapping of at most {MAX_NAMES} names to numbers, such as {{'loss': 0.3}}.")
    texts = {}
    for name, value in metrics.items():
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise BadInput(f"{name!r:.80} is no metric name. Use 1 to {MAX_NAME_LENGTH} printable characters.")
        try:
            texts[name] = str(value) if type(value) is int and abs(value) < 2**1000 else repr(float(value))
        except (TypeError, ValueError, OverflowError):
            raise BadInput(f"The metric {name} is {value!r:.80}, which is no number. Report one number.") from None
    return texts


@contextlib.contextmanager
def collecting(into: dict[str, list[str]], listener: Listener = lambda _: None) -> Iterator[None]:
    """Gather what is reported within the block, even if the block fails."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8", prefix="metrics-") as spool:
        _listeners.append((os.getpid(), listener))
        try:
            with env.applied({_SPOOL_VARIABLE: spool.name}):
                yield
        finally:
            _listeners.pop()
            pairs = (pair for line in spool if line.endswith("\n") for pair in json.loads(line).items())
            for count, (name, text) in enumerate(pairs, 1):
                if count > MAX_VALUES or (name not in into and len(into) == MAX_NAMES):
                    raise BadInput(
                        f"A step may report {MAX_NAMES:,} metrics and {MAX_VALUES:,} values. Report less often."
                    )
                into.setdefault(name, []).append(text)
