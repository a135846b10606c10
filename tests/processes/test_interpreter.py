"""A task's own interpreter may have other packages than ours, such as another protobuf."""

import subprocess
import sys


def test_our_end_in_it_imports_neither_protobuf_nor_ml_metadata():
    program = "import sys, kubeflow_adapter.processes.interpreter; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "kubeflow_adapter.processes.interpreter" in modules
    assert not {"google.protobuf", "ml_metadata"}.intersection(modules)
