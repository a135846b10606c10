"""Answers that a run keeps in the store, so that others need not work them out, or cannot get different ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from kubeflow_adapter.results import Change
from kubeflow_adapter.store import Parts, StoredExperiment, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.notes import Subject

Value = TypeVar("Value")


@dataclass(frozen=True)
class Facts:
    """Keeps an answer in the store once it is known, for everyone or for one experiment."""

    store: Store
    experiment_id: int | None = None  # The experiment whose frozen values this run sees. An ordinary run has none.
    round_number: int = 0  # How many times that experiment has been continued.

    @classmethod
    def of(cls, store: Store, experiment: StoredExperiment) -> "Facts":
        return cls(store, experiment.id, experiment.round_number)

    @property
    def freezes(self) -> bool:
        return self.experiment_id is not None

    def remembered(self, subject: Subject, work_out: Callable[[], Value]) -> Value:
        """An answer that never changes. Whoever needs it first works it out."""
        known = self.store.note(subject)
        if known is None:
            known = self.store.write_note(subject, [work_out()])  # In a list, so that None can be an answer.
        return known[0]

    def frozen(self, what: Subject, look: Callable[[], Value]) -> Value:
        """In an experiment, what its first trial saw when it looked. In an ordinary run, what there is now."""
        if self.experiment_id is None:
            return look()
        return self.remembered(notes.frozen(self.experiment_id, what), look)

    def changes_to(self, contents: Parts) -> list[Change]:
        """In an experiment, how these files differ from what they were when a trial first read them."""
        if self.experiment_id is None or not any(contents.values()):
            return []
        read = [(part, name, now) for part, entries in contents.items() for name, now in entries.items()]
        subjects = [notes.frozen(self.experiment_id, notes.content(*entry[:2], self.round_number)) for entry in read]
        changes = []
        for (part, name, now), subject, known in zip(read, subjects, self.store.notes(subjects), strict=True):
            if (first := known or self.store.write_note(subject, now)) != now:
                changes.append(Change(part, name, first, now))
        return changes

    def unfrozen(self) -> "Facts":
        return Facts(self.store)
