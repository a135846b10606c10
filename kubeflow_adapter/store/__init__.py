"""The store. `client.py` opens one, and these are the records that it gives and takes.

Importing them loads no backend, so a step's own interpreter can.
"""

from kubeflow_adapter.store.records.artifacts import Artifacts, ArtifactState, StoredArtifact, all_of
from kubeflow_adapter.store.records.base import Family, Packed, Record, RecordType, Value
from kubeflow_adapter.store.records.contexts import Context, Outcome, StoredExperiment, StoredTrial
from kubeflow_adapter.store.records.events import EventType, StoredEvent
from kubeflow_adapter.store.records.executions import Dependencies, Execution, Parts, State, StepRecord
