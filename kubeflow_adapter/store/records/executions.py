"""An execution as it is stored, whether we, stock TFX or KFP wrote it."""

import enum
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from kubeflow_adapter.identity import PROPERTY_OF, Identity
from kubeflow_adapter.results import Change
from kubeflow_adapter.store import names
from kubeflow_adapter.store.records.base import Record, Stored, Value, as_fields, as_mapping, text
from kubeflow_adapter.values import from_fields

DEPENDENCIES = "kubeflow_adapter_dependencies"
FOLDER_NAME = r"[0-9]+-[0-9a-f]{8}"  # A pattern for what `StepRecord.folder_name` gives.
HOST, PROCESS = "host_name", "process_id"  # These two stand in for a pod, where there is none.

Parts = Mapping[str, Mapping[str, str]]
"""Of a cache key. Part, then name, then value: `{"parameters": {"train_args.num_steps": "100"}}`."""


class State(enum.IntEnum):
    """These are ML Metadata's numbers."""

    UNKNOWN, NEW, RUNNING, COMPLETE, FAILED, CACHED, CANCELED = range(7)


@dataclass(frozen=True)
class StepRecord:
    """What we know of an attempt beyond ML Metadata's own fields. Times are seconds since the epoch."""

    pipeline: str = ""
    run_id: str = ""
    node: str = ""
    attempt: int = 1
    token: str = ""  # Tells our own write from a rival's, when a retried insert conflicts.
    trial_id: int | None = None
    promoted_trial_id: int | None = None
    computed_by: int | None = None  # The execution whose outputs were reused.
    reason: str = ""
    changes: Sequence[Change] = ()
    compared_with: int | None = None  # The execution that `changes` start from.
    notes: Sequence[str] = ()
    sources: Sequence[str] = ()
    started: float = 0
    waited: float = 0
    ended: float | None = None
    error: str | None = None
    dead: bool = False
    log: str | None = None
    marks_log: bool = False  # Whether its output stands between marks there.
    kept: Sequence[str] = ()  # The folders with what it wrote before it failed.
    db_manager: str | None = None  # Where the step asked for its metrics to be pushed.
    position: int = 0  # The node's place in its plan. Steps are listed by it, whichever ran first.
    commit: str = ""  # The state of the git checkout, as `pipeline/git.py` writes it.
    watched_by: str = ""
    why_source: Sequence[str] = ()  # This and the next four are for `cache/freshness.py`.
    scope: str = ""
    after: str = ""
    day: str = ""  # When it ran, if it asks for the date.
    shared_file: str = ""  # One outside its outputs that a trial's step wrote, and then read.
    counts_for: Mapping[str, str] = field(default_factory=dict)
    incidental: Sequence[str] = ()  # The metrics that were only found in metadata, or in a dict.
    refused: bool = False
    is_later: bool | None = None  # As its node was. Format 1 does not tell.
    may_deploy: bool = False  # It is marked, or it is later and follows the model.
    was_private: bool = False  # It ran in a trial, or in an isolated run.
    acted: bool = False  # It changed a file outside its outputs, or connected to a service.
    took: Sequence[str] = ()  # The outputs of other steps that it used or linked to by their paths.
    traffic: Mapping[str, Sequence[str]] = field(default_factory=dict)  # For `runtime/safety/bucket_paths.py`.

    def folder_name(self, execution_id: int) -> str:
        """That of the attempt's outputs. The token keeps apart two stores that share a root."""
        return f"{execution_id}-{self.token[:8]}"


@dataclass(frozen=True)
class Dependencies:
    """What a step was seen to depend on. Files are named relative to the pipeline's folder, if they lie within it."""

    folder: str = ""  # Where the pipeline's folder was. It is empty if nothing was recorded, as under stock TFX.
    record: Parts = field(default_factory=dict)  # Digests of what it read or left: files, listings, variables.
    names: Sequence[Sequence[str]] = ()  # Each file and name that it took from the user's modules, beyond its key.
    functions: Sequence[Sequence[str]] = ()  # The same for the functions that it called.
    code: Mapping[str, str] = field(default_factory=dict)  # The digests of all that those names and functions reach.
    other_steps: Mapping[str, str] = field(default_factory=dict)  # What their imports did to libraries in its process.
    loading: Parts = field(default_factory=dict)  # What went into it, so a compiled task can check `code` unloaded.
    arguments: str = ""  # A digest of the arguments of the pipeline's function, for the same purpose.
    watcher: str = ""  # SYSTEM_CALLS or COARSE. Format 1 has none, and saw less than either.
    libraries: Mapping[str, str] = field(default_factory=dict)  # Versions of those used, and of all they require.
    bound_to: Sequence[int] = ()  # Ids of the inputs that its outputs name. Others with the same content will not do.

    def files_read(self) -> Mapping[str, str]:
        return self.record.get("file", {})


def _step_record(fields: dict[str, Any]) -> StepRecord:
    return from_fields(StepRecord, fields, changes=[Change(**change) for change in fields.get("changes", ())])


@dataclass
class Execution(Record):
    """One attempt at a step."""

    family = "execution"

    state: State = State.UNKNOWN

    record = as_fields("kubeflow_adapter_step", _step_record)  # Empty unless it `is_ours`. See `Store.record_of`.
    key = text("kubeflow_adapter_key")
    key_parts = as_mapping("kubeflow_adapter_key_parts")
    metrics = as_mapping("kubeflow_adapter_metrics")  # Each name's values as exact text, oldest first.
    files = as_mapping("kubeflow_adapter_files")  # What each output held when it was published.
    handed_files = as_mapping("kubeflow_adapter_handed_files")  # Digests of what its outputs name outside the root.
    hyperparameters = as_mapping("hyperparameters")
    dependencies = Stored(
        DEPENDENCIES,
        lambda written: from_fields(Dependencies, json.loads(written or "{}")),
        lambda seen: json.dumps(asdict(seen), separators=(",", ":")),  # A file's name may not be UTF-8.
    )
    pod = text(PROPERTY_OF["pod_name"])
    namespace = text(PROPERTY_OF["namespace"])
    kfp_run_id = text(PROPERTY_OF["run_id"])
    trial_name = text(PROPERTY_OF["trial_name"])
    host = text(HOST)
    kfp_task = text("task_name")  # This and the methods that name KFP are for executions of KFP's own driver.

    @property
    def is_ours(self) -> bool:
        return bool(self.text("kubeflow_adapter_step"))

    @property
    def has_succeeded(self) -> bool:
        return self.state in (State.COMPLETE, State.CACHED)

    @property
    def is_running(self) -> bool:
        """Or it has died, and nobody has noticed."""
        return self.state is State.RUNNING

    @property
    def sources(self) -> Sequence[str]:
        """The data that it read from outside its pipeline."""
        return self.record.sources if self.is_ours else list(filter(None, map(self.text, names.SOURCE_PARAMETERS)))

    @property
    def root(self) -> str:
        """The one that it wrote under. It is empty if it has no key."""
        return self.key_parts.get("pipeline", {}).get("root", "")

    @property
    def parameters(self) -> dict[str, Value]:
        """Its step's parameters, and any other property that is not one of ours."""
        return {n: value for n, value in self.custom_properties.items() if not n.startswith("kubeflow_adapter_")}

    def kfp_identity(self, run_id: str) -> Identity:
        return Identity(self.text("pod_name"), self.text("pod_uid"), run_id, self.text("namespace"))

    def kfp_outputs(self) -> dict[str, Any]:
        outputs = self.custom_properties.get("outputs")
        return outputs if isinstance(outputs, dict) else {}
