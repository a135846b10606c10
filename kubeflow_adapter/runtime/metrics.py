"""`report_metrics`, and collecting what a step reports."""

import json
import logging
import os
from collections.abc import Mapping
from typing import Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.processes.reports import FILE_VARIABLE, MAX_NAMES, tell_listener

MAX_NAME_LENGTH = 255  # Katib's database stops there.


def report_metrics(metrics: Mapping[str, Any], db_manager_address: str | None = None, timeout: int = 120) -> None:
    """Record numbers, once or for each epoch. The arguments are those of Katib's own function.

    In a step, they belong to its execution, so a trial that reuses the step reports
    them too. They reach Katib once they are stored, when the run or `record_step` ends.
    In a trial but outside any step, they are stored and sent at once. Elsewhere they are only logged.

    Args:
        metrics: Each name, with one number.
        db_manager_address: Katib's DB manager as HOST:PORT, if it is not at its usual address.
        timeout: The seconds to keep trying the DB manager, where the numbers are sent at once.

    Raises:
        AdapterError: Katib's DB manager did not answer within the timeout.
    """
    texts = exact_texts(metrics)
    logging.getLogger(__name__).info("Metrics: %s", texts)
    if path := os.environ.get(FILE_VARIABLE):
        with open(path, "a", encoding="utf-8") as file:
            file.write(json.dumps([texts, db_manager_address]) + "\n")
        tell_listener(texts)
    elif (identity := Identity.from_environment()).trial_name:
        # A step never comes here. Its own packages may have a protobuf with which these cannot be imported.
        from kubeflow_adapter.katib.collectors import Collector
        from kubeflow_adapter.store.client import Store
        from kubeflow_adapter.store.location import Location
        from kubeflow_adapter.store.trials import append_metrics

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
