"""The names that we store. Old databases outlive releases: add names, and never change one."""

FORMAT_VERSION = 1

# Context types. The first three are TFX's own.
PIPELINE = "pipeline"
RUN = "pipeline_run"
NODE = "node"
EXPERIMENT = "katib_experiment"
TRIAL = "katib_trial"
NOTE = "kubeflow_adapter_note"
INDEX = "kubeflow_adapter_index"

# Custom properties of executions, beside those of `Identity`.
HOST = "host_name"
PROCESS = "process_id"
METRICS = "kubeflow_adapter_metrics"  # JSON: each name's values as exact text, oldest first.
KEY = "kubeflow_adapter_key"
KEY_PARTS = "kubeflow_adapter_key_parts"  # JSON: part -> name -> value.
STEP = "kubeflow_adapter_step"  # JSON: a `StepRecord`.
FILES = "kubeflow_adapter_files"  # JSON: what each output held when it was published.

# The custom property that holds the JSON of a note or an index entry.
VALUE = "value"

# TFX's names.
IMPORTER = "tfx.dsl.components.common.importer.Importer"
RESOLVER = "tfx.dsl.components.common.resolver.Resolver"
MODEL = "Model"
PUSHED_MODEL = "PushedModel"
PUSHED_DESTINATION = "pushed_destination"
