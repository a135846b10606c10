"""Runnable examples. The wheel ships this folder as `kubeflow_adapter.examples`, for `init`."""
