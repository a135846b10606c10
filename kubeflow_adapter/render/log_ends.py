"""The last lines of failed trials' logs, within a bound on their size and on the time that reading them takes."""

import contextlib
import json
import os
import re
import threading
import time
from collections.abc import Sequence

from kubeflow_adapter import redaction
from kubeflow_adapter.lineage.logs import last_lines
from kubeflow_adapter.results import Trial
from kubeflow_adapter.values import printable

SECONDS_TO_SETTLE = 10  # A trial may still print, or upload its log, after it has stored its ending.

_LINES_READ, _LINES, _LETTERS_IN_A_LINE = 300, 40, 400
_MOST_BYTES, _MOST_BYTES_IN_ALL = 6000, 1_500_000
_SECONDS_TO_READ = 8
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Those that only call a step. They would fill the lines that are shown, and push out what the step itself printed.
_OUR_FRAMES = re.compile(
    r'(?m)(^  File "(<frozen |[^"\n]*/(kubeflow_adapter/(?!examples/)|kfp/dsl/exec|runpy\.py)).*\n(    .*\n){0,8})+'
)


class LogEnds:
    """It remembers what it has read, so a live page fetches each log once."""

    def __init__(self) -> None:
        self._read: dict[tuple[str | None, float | None], str] = {}
        self._settled: set[tuple[str | None, float | None]] = set()
        self._reader: threading.Thread | None = None

    def of(self, trials: Sequence[Trial]) -> dict[str, str]:
        """By each trial's name. It is empty for a log that cannot be read from here, or not in time."""
        # A bucket that is away would hold the report up for minutes, so a thread of its own does the waiting.
        if not (self._reader and self._reader.is_alive()):
            wanted = [trial for trial in trials if trial.log and (trial.log, trial.ended) not in self._settled]
            self._reader = threading.Thread(target=self._fetch, args=[wanted], daemon=True)
            self._reader.start()
            self._reader.join(_SECONDS_TO_READ)
        room = min(_MOST_BYTES, _MOST_BYTES_IN_ALL // max(len(trials), 1))
        return {trial.name: _end_of(self._read.get((trial.log, trial.ended), ""), room) for trial in trials}

    def _fetch(self, trials: Sequence[Trial]) -> None:
        deadline = time.monotonic() + _SECONDS_TO_READ
        for trial in sorted(trials, key=lambda trial: not os.path.isabs(str(trial.log))):  # Local files first.
            if time.monotonic() > deadline:
                return
            if trial.ended and time.time() - trial.ended > SECONDS_TO_SETTLE:
                self._settled.add((trial.log, trial.ended))
            with contextlib.suppress(Exception):  # The page then shows the command that prints the log.
                end = redaction.scrubbed(last_lines(str(trial.log), _LINES_READ))
                lines = _OUR_FRAMES.sub("  [frames of the runner]\n", end).split("\n")[-_LINES:]
                self._read[trial.log, trial.ended] = "\n".join(map(_plain, lines)).strip("\n")


def _plain(line: str) -> str:
    return clipped(printable(clipped(_TERMINAL_CODE.sub("", line), 2000).expandtabs(4)), _LETTERS_IN_A_LINE)


def clipped(text: str, most: int) -> str:
    """An error may have its point at either end."""
    return text if len(text) <= most else f"{text[: most * 2 // 3]} … {text[-(most // 3) :]}"


def _end_of(text: str, room: int) -> str:
    """In the page's JSON, a letter may take twelve bytes."""
    while (size := len(json.dumps(text)) + 5 * len(re.findall("[<>&']", text))) > room and len(text) > 1:
        kept = text[-max(min(len(text) * room // size, len(text) - 1), 1) :]
        text = kept.partition("\n")[2] or kept
    return text
