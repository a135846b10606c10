"""`report_metrics`, and collecting what a step reports."""

import contextlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from absl import logging

from kubeflow_adapter import env
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.katib.collectors import Collector
from kubeflow_adapter.objective import Assignment
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.trials import append_metrics

MAX_NAMES = 1000
MAX_VALUES = 100_000
MAX_NAME_LENGTH = 255  # Katib's database stops there.

Listener = Callable[[Mapping[str, str]], None]

_SPOOL_VARIABLE = "KUBEFLOW_ADAPTER_METRICS_FILE"
_listeners: list[tuple[int, Listener]] = []


@dataclass
class Reported:
    metrics: dict[str, list[str]] = field(default_factory=dict)
    address: str | None = None


def report_metrics(metrics: Mapping[str, Any], db_manager_address: str | None = None, timeout: int = 120) -> None:
    """Record numbers, once or for each epoch. The arguments are those of Katib's own function.

    In a step, they belong to its execution, so a trial that reuses the step reports
    them too. They reach Katib once they are stored, when the run or `record_step` ends.
    In a trial but outside any step, they are stored and sent at once. Elsewhere they are only logged.

    Raises:
        AdapterError: Katib's DB manager did not answer within the timeout.
    """
    texts = exact_texts(metrics)
    logging.info("Metrics: %s", texts)
    if spool := os.environ.get(_SPOOL_VARIABLE):
        # A file, because the step may report from a process of its own.
        with open(spool, "a", encoding="utf-8") as file:
            file.write(json.dumps([texts, db_manager_address]) + "\n")
        for process, listener in _listeners[-1:]:
            if process == os.getpid():
                listener(texts)
    elif (identity := Identity.from_environment()).trial_name:
        assignment, series = Assignment.from_environment(), {name: [text] for name, text in texts.items()}
        if location := Location.named_by_environment():
            append_metrics(Store.open(location), identity, assignment, series)
        Collector(identity, assignment, db_manager_address).send(series, timeout)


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
def collecting(into: Reported, listener: Listener = lambda _: None) -> Iterator[None]:
    """Gather what is reported within the block, even if the block fails."""
    with tempfile.NamedTemporaryFile("r", encoding="utf-8", prefix="metrics-") as spool:
        _listeners.append((os.getpid(), listener))
        try:
            with env.applied({_SPOOL_VARIABLE: spool.name}):
                yield
        finally:
            _listeners.pop()
            _gather(into, (json.loads(line) for line in spool if line.endswith("\n")))


def _gather(into: Reported, reports: Iterator[Any]) -> None:
    count = 0
    for texts, address in reports:
        count, into.address = count + len(texts), address or into.address
        if count > MAX_VALUES or len(into.metrics.keys() | texts.keys()) > MAX_NAMES:
            raise BadInput(f"A step may report {MAX_NAMES:,} metrics and {MAX_VALUES:,} values. Report less often.")
        for name, text in texts.items():
            into.metrics.setdefault(name, []).append(text)
