"""Where a sweep stands with `confirm`. It is stored, so that `promote` and a loop that resumes know it too."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from kubeflow_adapter.experiment.spec import Confirm
from kubeflow_adapter.results import Confirmation
from kubeflow_adapter.store import StoredExperiment, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.sweep.samplers.tried import Tried

_LATEST = 50  # Trials, whose times tell that of a repeat.


class Stage:
    def __init__(
        self, store: Store, context: StoredExperiment, confirm: Confirm | None, today: str, ends_at: float | None
    ) -> None:
        """`today` is the digest of today's values. A verdict that was against others is void from here on."""
        self._store, self._context, self._confirm, self._today = store, context, confirm, today
        self._began, self._ends_at = time.time(), ends_at or math.inf
        self._note = store.note(notes.confirmation(context.id)) or {}
        # With only a time limit, nothing else would tell that an earlier loop had ended the search.
        has_begun = bool(confirm) and self._note == self._due(has_begun=True)
        self._is_search_over = has_begun and ends_at is not None
        if not has_begun and self._note.get("against") != today:
            self.searching()

    def searching(self) -> None:
        """Any verdict is void, since a new trial may be better than its candidates."""
        self._write(self._due(has_begun=False) if self._confirm else {})

    def repeating(self) -> None:
        self._write(self._due(has_begun=True))

    def judged(self, verdict: Confirmation) -> None:
        self._write({"result": asdict(verdict), "against": self._today})

    def needs_the_time_left(self, tried: Sequence[Tried], at_once: int) -> bool:
        """Of a time limit, the repeats get as much as they may take, but at most half."""
        seconds = [sum(trial.seconds.values()) for trial in tried[-_LATEST:] if trial.seconds]
        if self._confirm and seconds:
            needed = (self._confirm.top + 1) * self._confirm.repeats * statistics.fmean(seconds) / at_once
            self._is_search_over |= time.time() + min(needed, (self._ends_at - self._began) / 2) >= self._ends_at
        return self._is_search_over

    def _due(self, has_begun: bool) -> dict[str, Any]:
        return {"due": self._context.round_number, "has_begun": has_begun}

    def _write(self, note: dict[str, Any]) -> None:
        if note != self._note:
            self._store.revise_note(notes.confirmation(self._context.id), note)
            self._note = note
