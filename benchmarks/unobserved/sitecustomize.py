"""Turns off all watching, and the digests of outputs, in every process that has this folder on its PYTHONPATH.

It is only for measuring what they cost. The product has no such switch, since its cache would be wrong.
"""

import contextlib

from kubeflow_adapter.cache import outputs
from kubeflow_adapter.cache.watching import code_use, findings, loading, step
from kubeflow_adapter.store import Dependencies

loading.Loading.watching = step.watching = lambda *_: contextlib.nullcontext()
step.obstacle = lambda: "this is a benchmark"
code_use.LoadedCode.take = lambda _: code_use.LoadedCode({}, {})
findings.findings_of = lambda *_: findings.Findings(Dependencies("/", watcher="none"))
outputs._digest = lambda uri, *_: uri
