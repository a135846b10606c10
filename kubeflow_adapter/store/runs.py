"""How a run was started, and by whom. `trace` shows it, and `promote` and `rollback` start from it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import from_fields


@dataclass(frozen=True)
class RunRecord:
    """Its fields are stored. The first release and stock TFX leave no such record.

    Attributes:
        setup: The `Setup`, as its `record` gives it. None if it has an argument that cannot be stored.
        parameters: The values that the run was given, those of a trial included, as exact text.
        arguments: The same for the factory's arguments.
        env_digests: Of the `--env` values, by name.
        restores: For a rollback, the id of the run whose model it serves again.
        folder: The pipeline's.
        defaults: Those that the pipeline's inputs had.
    """

    setup: Mapping[str, Any] | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    arguments: Mapping[str, str] = field(default_factory=dict)
    env_digests: Mapping[str, str] = field(default_factory=dict)
    working_folder: str = ""
    user: str = ""
    started: float = 0
    restores: str | None = None
    folder: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, store: Store, pipeline: str, run_id: str) -> "RunRecord | None":
        stored = store.note(notes.run_record(pipeline, run_id))
        if stored is None:
            return None
        for values in store.appended_notes(notes.values_of_tasks(pipeline, run_id)):
            stored["parameters"] |= values
        return from_fields(cls, stored)

    def write(self, store: Store, pipeline: str, run_id: str) -> None:
        store.revise_note(notes.run_record(pipeline, run_id), asdict(self))
