"""The steps that all trials of an experiment share, and the first failure of one. No trial can get past that."""

import time
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import from_fields

_STANDS_FOR = 600  # Seconds. Katib starts trials whatever happens, and an outage may pass meanwhile.


@dataclass(frozen=True)
class SharedFailure:
    """Its fields are stored."""

    step: str
    trial: str
    error: str
    at: float = field(default_factory=time.time)

    @property
    def is_recent(self) -> bool:
        return time.time() - self.at < _STANDS_FOR

    @property
    def ending(self) -> str:
        """Why its sweep ends, and the fix."""
        cause = f"{self.step}, which all trials share, failed: {self.error.rstrip('.')}"
        return f"{cause}. Mend that, and run the same command again"


@dataclass(frozen=True)
class SharedSteps:
    nodes: Collection[str] = ()
    failure: SharedFailure | None = None

    @classmethod
    def of(cls, store: Store, experiment_id: int) -> "SharedSteps":
        return cls.from_note(store.note(notes.shared_steps(experiment_id)))

    @classmethod
    def from_note(cls, note: Mapping[str, Any] | None) -> "SharedSteps":
        failure = note and note["failure"]
        return cls(note["nodes"] if note else (), from_fields(SharedFailure, failure) if failure else None)

    def write(self, store: Store, experiment_id: int) -> None:
        store.revise_note(notes.shared_steps(experiment_id), asdict(self))
