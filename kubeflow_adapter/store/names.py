"""The names of the types that we store. Those of properties are in `records/`, and those of notes in `notes.py`.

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

# Artifact types. The first holds what a trial's step wrote outside its outputs.
PRIVATE_FILES = "kubeflow_adapter.PrivateFiles"
PARAMETER = "kubeflow_adapter.Parameter"  # A KFP task's output parameter. It has a value, and no URI.

# Names that TFX and KFP store, and that we read.
IMPORTER = "tfx.dsl.components.common.importer.Importer"
RESOLVER = "tfx.dsl.components.common.resolver.Resolver"
KFP_RUN = "system.PipelineRun"
KFP_TASK = "system.ContainerExecution"
MODEL = "Model"
DATASET = "Dataset"
MODEL_EVALUATION = "ModelEvaluation"
PUSHED_MODEL = "PushedModel"
MODEL_BLESSING = "ModelBlessing"
BASELINE_INPUT = "baseline_model"
ANALYZER_CACHE_INPUT = "analyzer_cache"
SOURCE_PARAMETERS = ("input_base", "artifact_uri", "schema_file")  # All that stock TFX records of its data.
