"""The names of the types and properties that we store. The names of notes are in `notes.py`.

Old databases outlive releases: add names, and never change one.
"""

FORMAT_VERSION = 1

STATE_FOLDER_NAME = ".kubeflow-adapter"  # In the working folder. It has the default store and root.

# Context types. The first three are TFX's own.
PIPELINE = "pipeline"
RUN = "pipeline_run"
NODE = "node"
EXPERIMENT = "katib_experiment"
TRIAL = "katib_trial"
NOTE = "kubeflow_adapter_note"
INDEX = "kubeflow_adapter_index"

# The execution type of `record_step`. A pipeline's steps have the types that their front end gives them.
RECORDED_STEP = "kubeflow_adapter.record_step"
# Those of a plain KFP pipeline's tasks. They are not KFP's own, which its driver and its UI take for theirs.
TASK = "kubeflow_adapter.kfp_task"
IMPORTER_TASK = "kubeflow_adapter.kfp_importer"
# The execution type that records an older model anew, so that it becomes the baseline.
REINSTATE = "kubeflow_adapter.reinstate"
REINSTATED = "(reinstated)"  # What such an execution has in place of a node's id.

# Custom properties of executions that say who ran them, by the field of `Identity` that each holds.
POD_NAME = "kfp_pod_name"
KFP_RUN_ID = "kfp_run_id"
POD_NAMESPACE = "k8s_namespace"
TRIAL_NAME = "katib_trial_name"
IDENTITY = {
    "pod_name": POD_NAME,
    "pod_uid": "kfp_pod_uid",
    "run_id": KFP_RUN_ID,
    "namespace": POD_NAMESPACE,
    "trial_name": TRIAL_NAME,
    "experiment_name": "katib_experiment_name",
}
HOST = "host_name"  # These two stand in for a pod, where there is none.
PROCESS = "process_id"

# The other custom properties of executions, beside their parameters.
OURS = "kubeflow_adapter_"  # How most of these begin.
METRICS = "kubeflow_adapter_metrics"  # JSON: each name's values as exact text, oldest first.
KEY = "kubeflow_adapter_key"
KEY_PARTS = "kubeflow_adapter_key_parts"  # JSON: part -> name -> value.
STEP = "kubeflow_adapter_step"  # JSON: a `StepRecord`.
FILES = "kubeflow_adapter_files"  # JSON: what each output held when it was published.
HANDED_FILES = "kubeflow_adapter_handed_files"  # JSON: the digest of each file outside the root that an output names.
DEPENDENCIES = "kubeflow_adapter_dependencies"  # JSON: what the step was seen to read and run.
HYPERPARAMETERS = "hyperparameters"  # JSON.

# Custom properties of the contexts of experiments and trials.
NAME = "name"  # The context's own name may have a suffix that makes it unique.
OBJECTIVE = "objective"  # JSON: an `Objective`.
NAMESPACE = "namespace"
INSTANCE = "instance"
SEARCH_DIGEST = "digest"
PARENT = "experiment"  # The external id of a trial's experiment.
PARAMETERS = "parameters"  # JSON: each value as exact text.
TEXT_PARAMETERS = "text_parameters"  # JSON: the parameters that are text, even if they look like numbers.
STATE = "state"
TRIAL_METRICS = "metrics"  # JSON, as in METRICS.
OUTCOME = "outcome"  # JSON: a summary of the trial's steps. It is empty until the trial ends.
LACKED_OBJECTIVE = "lacked_objective"  # These six are keys within the outcome. Its others are fields of `Trial`.
CUT_OFF = "cut_off"
REFUSED = "refused"
TOLD_TO_END = "told_to_end"
SECONDS = "seconds"  # What each step took to compute. Under "" is the rest of the trial's time.
STORED = "stored"  # The steps that succeeded.
PROMOTED = "promoted"  # The id of the run that last promoted the trial, or rolled back to it.
PROMOTED_AT = "promoted_at"  # When that was, in seconds since the epoch.
ROUND = "round"  # How many times an experiment has been continued.
EARLIER_CODE = "earlier_code"  # On a trial: the round in which its code was replaced. Format 1 has "true".
GONE = "gone"  # On a trial, set or empty.

# Custom properties of artifacts.
COLLECTED = "kubeflow_adapter_collected"  # It is set if the artifact's state was changed by `gc`.
WITHOUT_FILES = "kubeflow_adapter_without_files"  # It is set if its step wrote nothing at its URI.
CONTENT = "kubeflow_adapter_content"  # The digest of its files, when it was published.
KFP_SCHEMA = "kubeflow_adapter_schema"  # This and the next two are of a plain KFP task's artifacts.
KFP_NAME = "display_name"
KFP_METADATA = "kubeflow_adapter_metadata"  # JSON.

# The type of the artifact that holds what a trial's step wrote outside its outputs, and its JSON `Manifest`.
PRIVATE_FILES = "kubeflow_adapter.PrivateFiles"
MANIFEST = "kubeflow_adapter_manifest"

# The type of the artifact that stands for a KFP task's output parameter. It has no URI, and JSON under VALUE.
PARAMETER = "kubeflow_adapter.Parameter"

# The custom property that holds the JSON of a note, an index entry or an output parameter.
VALUE = "value"

# Names that TFX and KFP store, and that we read.
IMPORTER = "tfx.dsl.components.common.importer.Importer"
RESOLVER = "tfx.dsl.components.common.resolver.Resolver"
MODEL = "Model"
DATASET = "Dataset"
MODEL_EVALUATION = "ModelEvaluation"
PUSHED_MODEL = "PushedModel"
MODEL_BLESSING = "ModelBlessing"
BLESSED = "blessed"
BLESSED_MODEL_ID = "current_model_id"
PUSHED = "pushed"
PUSHED_DESTINATION = "pushed_destination"
PUSHED_VERSION = "pushed_version"
BASELINE_INPUT = "baseline_model"
ANALYZER_CACHE_INPUT = "analyzer_cache"
SOURCE_PARAMETERS = ("input_base", "artifact_uri", "schema_file")  # All that stock TFX records of its data.
LEGACY_NODE_ID = "component_id"
LEGACY_RUN_ID = "run_id"
KFP_RUN = "system.PipelineRun"
KFP_TASK_NAME = "task_name"
KFP_TASK_POD = "pod_name"
