"""Runnable examples. They ship in the wheel as `kubeflow_adapter.examples`, for `init` to copy."""
