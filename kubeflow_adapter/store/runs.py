"""How a run was started, and by whom. `trace` shows it, and `promote` and `rollback` start from it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import from_fields

WITHHELD = "<withheld>"  # It is stored for a value in the source that may be a secret.


@dataclass(frozen=True)
class RunRecord:
    """Its fields are stored. The first release and stock TFX leave no such record."""

    setup: Mapping[str, Any] | None = None  # As `Setup.record` gives it. None if an argument cannot be stored.
    parameters: Mapping[str, str] = field(default_factory=dict)  # As exact text, with a trial's among them.
    arguments: Mapping[str, str] = field(default_factory=dict)  # The same for the factory's arguments.
    env_digests: Mapping[str, str] = field(default_factory=dict)  # Of the `--env` values, by name.
    working_folder: str = ""
    user: str = ""
    started: float = 0
    restores: str | None = None  # For a rollback, the id of the run whose model it serves again.
    folder: str = ""  # The pipeline's.
    defaults: Mapping[str, Any] = field(default_factory=dict)  # Those that the pipeline's inputs had.
    argument_defaults: Mapping[str, Any] = field(default_factory=dict)  # The same for the factory's arguments.
    source: str = ""  # A digest of its steps' code, for `notes.values_in_source`.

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
