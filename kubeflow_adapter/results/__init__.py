"""What a run, a sweep or a question returns, and how each is shown. `--json` prints these, field for field."""

from kubeflow_adapter.results.answer import Answer
from kubeflow_adapter.results.cleanups import Cleanup, Garbage
from kubeflow_adapter.results.confirmations import Challenger, Confirmation
from kubeflow_adapter.results.explanations import Comparison, Impact, Why
from kubeflow_adapter.results.exports import Export, ExportedRun, ModelVersion
from kubeflow_adapter.results.steps import (
    EXECUTED,
    FAILED,
    REUSED,
    SKIPPED,
    Artifact,
    Author,
    Change,
    Metrics,
    RunResult,
    Step,
)
from kubeflow_adapter.results.stops import Stop
from kubeflow_adapter.results.sweeps import (
    EARLY_STOPPED,
    RUNNING,
    SILENT,
    SUCCEEDED,
    SWEEP_STOPPED,
    TRIAL_STOPPED,
    Sweep,
    Trial,
    best_of,
    eligible,
    ranked,
    score_of,
)
from kubeflow_adapter.results.traces import BestOf, Origin, Rollback, Trace
