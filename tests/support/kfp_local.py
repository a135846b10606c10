"""Run compiled YAML with `kfp.local` 2.18, from its own environment. Each task runs in ours, as in an image."""

import json
import os
import subprocess
import sys


def start(driver, python, compiled, folder, parameters=None, **variables):
    command = [driver, "-I", __file__, python, compiled, json.dumps(parameters or {})]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=folder, env=os.environ | variables, start_new_session=True, **pipes)


def _run(python, compiled, parameters):
    from kfp import components, local

    sys.executable = python  # What the runner puts in place of `python3`.
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=f"{compiled}.outputs")
    task = components.load_component_from_file(compiled)(**json.loads(parameters))
    print("Outputs:", json.dumps(task.outputs, default=repr))  # kfp 2.5 makes each task's metrics an output.


if __name__ == "__main__":
    _run(*sys.argv[1:])
