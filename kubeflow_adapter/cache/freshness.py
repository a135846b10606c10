"""How long a result can be trusted, where it may be another tomorrow though nothing that we can check has changed.

A *source* is a step that gets data from a service. It is computed once in each run or experiment, and an experiment
*pins* that result, so that all of its trials see the same data.
"""

import datetime
import time
from collections.abc import Iterable, Sequence

from kubeflow_adapter.cache import contents, key
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.pipeline import Node, Plan, Role
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.store import Artifacts, StepRecord, notes
from kubeflow_adapter.store.facts import Facts
from kubeflow_adapter.values import digest, duration

FORCED = "it was forced"

_NO_SOURCE = 0  # Pinned for a step that is never reused, once it has turned out to be no source.


def today() -> str:
    """Here and in UTC, since code may ask for either."""
    return f"{datetime.date.today()} {datetime.datetime.now(datetime.timezone.utc).date()}"


class Freshness:
    """Decides whether a step's stored result is too old, and pins the one that an experiment keeps to.

    Attributes:
        scope: The run or the experiment, within which a source is trusted.
        after: A digest of the keys of the sources before the step, which may have written to what it reads.
        why_never_reused: If this is set, only a source is shared, and only among the trials of one experiment.
    """

    def __init__(
        self, setup: Setup, facts: Facts, run_id: str, plan: Plan, node: Node, key: str, sources_before: Iterable[str]
    ) -> None:
        self._facts, self._experiment_id, self._run_id = facts, facts.experiment_id, run_id
        self._node, self._name, self._key = node, plan.node_id_of(node.id), key
        self._forced_at = setup.forced.get(self._name, 0)
        self.scope = f"experiment {self._experiment_id}" if self._experiment_id else f"run {run_id}"
        before = sorted(set(filter(None, sources_before)))
        self.after = digest(before) if before else ""
        self._pin = notes.result(digest(key, self.after) if before else key)
        self.why_never_reused = None if setup.cache and node.cache else "the cache is off"
        if not node.declared.reuse:
            self.why_never_reused = "it is never reused"

    def pinned(self) -> int | None:
        """The id of the execution whose result the experiment keeps to."""
        if self._experiment_id is None or self._node.role is not Role.COMPONENT:
            return None
        return (self._facts.store.note(notes.frozen(self._experiment_id, self._pin)) or [None])[0]

    def series(self, pinned: int | None) -> notes.Subject:
        """Where the step's leases and results are. Trials wait for the first, until they know that it is no source."""
        if not self.why_never_reused:
            return notes.results_of(self._key)
        may_be_source = self._node.role is Role.COMPONENT and not self._node.is_exit_handler and pinned != _NO_SOURCE
        return notes.results_of(self._key, self.scope if self._experiment_id and may_be_source else self._run_id)

    def objection(self, then: StepRecord, is_pinned: bool = False) -> str | None:
        """Why a result is too old, if it is."""
        max_age = self._node.declared.max_age
        if then.started < self._forced_at:
            return FORCED
        if is_pinned:
            return None
        if self.why_never_reused and not then.why_source and then.run_id != self._run_id:
            return self.why_never_reused
        if then.why_source and then.after != self.after:
            return "it is a source, and a source before it has other inputs"
        if then.scope == self.scope:
            return None
        if then.shared_file:
            return f"it ran in a trial and read back {then.shared_file}, which another trial may have written over"
        if max_age is not None:
            is_too_old = time.time() - (then.ended or 0) > max_age
            return f"its result is older than {duration(max_age)}" if is_too_old else None
        if then.why_source:
            return f"it is a source: {then.why_source[0]}"
        return "it asks for today's date, and last ran on another day" if then.day not in ("", today()) else None

    def check_same(self, record: StepRecord, outputs: Artifacts) -> None:
        """A source may have to run a second time in an experiment, as when its files are lost."""
        if record.why_source and not self._node.is_exit_handler:
            name = f"{self._node.id} ({digest(self._pin)[:8]})"
            if changes := self._facts.changes_to({"fetched": {name: contents.of_outputs(outputs)}}):
                cause = f"Since the experiment began, {key.summary(changes)}, so its trials would not compare"
                raise AdapterError(cause, fix="Start anew with --restart or --learn-from.")

    def pin(self, execution_id: int, record: StepRecord) -> None:
        may_age = record.why_source or record.day or self._node.declared.max_age is not None
        if self._experiment_id and self._node.role is Role.COMPONENT and (may_age or self.why_never_reused):
            pinned = _NO_SOURCE if self.why_never_reused and not record.why_source else execution_id
            if pinned != self.pinned():
                self._facts.store.revise_note(notes.frozen(self._experiment_id, self._pin), [pinned])

    def notes_on(self, then: StepRecord) -> Sequence[str]:
        """For a step that has computed this result, or is reusing it."""
        if not then.why_source or self._node.touches_production or self._node.is_exit_handler:
            return []
        cause, name = "; ".join(then.why_source[:3]), self._name
        if then.scope != self.scope:
            age = duration(max(time.time() - (then.ended or 0), 0))
            return [f"it is a source ({cause}), and its result of {age} ago was trusted"]
        if self.why_never_reused or self._node.declared.max_age is not None:
            return [f"it is a source ({cause})"]
        return [
            f"it is a source ({cause}), so each run or experiment computes it once. To trust it, use --reuse {name}"
        ]
