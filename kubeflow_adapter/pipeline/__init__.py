"""A pipeline as plain data, and the values that are put into it. Nothing here knows TFX or KFP."""

from kubeflow_adapter.pipeline.plan import (
    Channel,
    Declaration,
    Input,
    Keyed,
    Node,
    Output,
    Plan,
    Role,
    Variable,
    component_of,
)
