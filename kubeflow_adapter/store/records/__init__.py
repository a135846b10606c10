"""What the store gives and takes: plain records, whose attributes hide the names and the forms that are stored.

Old databases outlive releases. Add attributes, never change a stored name, and decode older forms here.
"""

from kubeflow_adapter.store.records.artifacts import Artifacts, ArtifactState, StoredArtifact, all_of
from kubeflow_adapter.store.records.base import Packed, Record, RecordType, Value
from kubeflow_adapter.store.records.contexts import Context, Outcome, StoredExperiment, StoredTrial
from kubeflow_adapter.store.records.executions import Dependencies, Execution, Parts, State, StepRecord

__all__ = [
    "ArtifactState",
    "Artifacts",
    "Context",
    "Dependencies",
    "Execution",
    "Outcome",
    "Packed",
    "Parts",
    "Record",
    "RecordType",
    "State",
    "StepRecord",
    "StoredArtifact",
    "StoredExperiment",
    "StoredTrial",
    "Value",
    "all_of",
]
