"""Hand a trial's metrics to Katib: pushed to its DB manager, or written for its sidecar to read."""

import collections
import datetime
import functools
import json
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from kubeflow_adapter.errors import BadInput, ServiceAway
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.retrying import patiently

DB_MANAGER = "katib-db-manager.kubeflow:6789"
PUSH, STDOUT, FILE, NONE = "Push", "StdOut", "File", "None"
KINDS = (PUSH, STDOUT, FILE)  # Those that we can write for.

Row = tuple[str, str, str]
"""A time, a name and a value."""

_METHOD = "/api.v1.beta1.DBManager/ReportObservationLog"
_ROWS_PER_CALL = 5000


def is_misread(name: str, collector: Mapping[str, str]) -> bool:
    """Katib's text parser takes `val/loss=1` for `loss`. Its JSON parser keeps one name for itself."""
    if collector.get("kind") not in (STDOUT, FILE):
        return False
    return name == "timestamp" if collector.get("format") == "JSON" else not re.fullmatch(r"[\w|-]+", name, re.ASCII)


class Collector:
    """Does nothing outside a trial, or where no collector is known."""

    def __init__(self, identity: Identity, assignment: Assignment, address: str | None = None) -> None:
        self.address = address
        self._trial, self._assignment, self._settings = identity.trial_name, assignment, assignment.collector
        self._sent: collections.Counter[str] = collections.Counter()
        self._clock = datetime.datetime.min
        self._stdout = None
        if self._settings.get("kind") == STDOUT:
            self._stdout = os.dup(self._settings.get("descriptor", 1))  # A copy, because its owner may divert it later.

    def __del__(self) -> None:
        if self._stdout is not None:
            os.close(self._stdout)

    def send_live(self, values: Mapping[str, str]) -> None:
        """Early stopping needs each value as it comes. Otherwise they wait until they are stored."""
        if self._assignment.early_stopping:
            self._deliver({name: [text] for name, text in values.items()}, 120)
            self._sent.update(values.keys())

    def send(self, metrics: Mapping[str, Sequence[str]], timeout: float = 120) -> None:
        """Send what was not sent live. Of a metric that comes out as NaN, nothing is sent."""
        objective = self._assignment.objective
        sound = {
            name: texts[self._sent[name] :]
            for name, texts in metrics.items()
            if objective is None or math.isfinite(objective.reduce(name, [float(text) for text in texts]))
        }
        self._deliver(sound, timeout)

    def _deliver(self, metrics: Mapping[str, Sequence[str]], timeout: float) -> None:
        in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ
        kind = self._settings.get("kind") or (PUSH if self.address or in_cluster else NONE)
        objective = self._assignment.objective
        if kind != PUSH and objective:  # Katib ignores the others, unless it misreads one as these.
            metrics = {n: texts for n, texts in metrics.items() if n in (objective.metric, *objective.additional)}
        # To Katib, a first NaN stays the minimum and the maximum, and can make its trial the best.
        rows = [(self._tick(), n, t) for n, texts in metrics.items() for t in texts if math.isfinite(float(t))]
        if not (self._trial and rows) or kind == NONE:
            return
        if kind == PUSH:
            push(self.address or self._settings.get("address") or DB_MANAGER, self._trial, rows, timeout)
        else:
            self._write(rows)

    def _write(self, rows: Sequence[Row]) -> None:
        for _, name, _ in rows:
            if is_misread(name, self._settings):
                raise BadInput(f"Katib's collector would misread the metric {name}. Use letters, digits, _ and -.")
        as_json = self._settings.get("format") == "JSON"
        lines = (json.dumps({"timestamp": t, n: v}) if as_json else f"{t} {n}={v}" for t, n, v in rows)
        if self._stdout is None:
            Path(self._settings["path"]).parent.mkdir(parents=True, exist_ok=True)
        sys.stdout.flush()
        with open(self._stdout or self._settings["path"], "a", closefd=self._stdout is None) as file:
            start = "" if self._stdout is None else "\n"  # A progress bar may have left a line open.
            file.write(start + "".join(f"{line}\n" for line in lines))

    def _tick(self) -> str:
        """Katib finds the latest value by its time, so no two are the same."""
        now = datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)
        self._clock = max(now, self._clock + datetime.timedelta(microseconds=1))
        return self._clock.isoformat(timespec="microseconds") + "Z"


def request(trial: str, rows: Sequence[Row]) -> bytes:
    """A ReportObservationLogRequest. Every field of it is length-delimited, so it needs no generated code."""
    logs = (_field(1, _field(1, time) + _field(2, _field(1, name) + _field(2, value))) for time, name, value in rows)
    return _field(1, trial) + _field(2, b"".join(logs))


def push(address: str, trial: str, rows: Sequence[Row], timeout: float) -> None:
    """Sending a row twice does no harm, so a call is simply made again."""
    import grpc

    def call(message: bytes) -> None:
        with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            channel.unary_unary(_METHOD)(message, timeout=min(timeout, 30))

    try:
        for start in range(0, len(rows), _ROWS_PER_CALL):
            send = functools.partial(call, request(trial, rows[start : start + _ROWS_PER_CALL]))
            pauses = (0.35, min(timeout / 3, 20))
            patiently(send, lambda error: isinstance(error, grpc.RpcError), timeout, pauses=pauses, most_tries=8)
    except grpc.RpcError as error:
        raise ServiceAway(
            f"Katib's DB manager at {address} did not take the metrics of {trial} ({error.code().name}). "
            "Check that it is up. Whatever was stored, `trials` still shows."
        ) from None


def _field(number: int, content: str | bytes) -> bytes:
    body = content.encode() if isinstance(content, str) else content
    head, size = bytearray([number << 3 | 2]), len(body)
    while size > 0x7F:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + body
