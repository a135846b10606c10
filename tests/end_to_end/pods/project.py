"""The project that the suite's image holds: the penguin example, with the other pipelines in folders.

`python -m tests.end_to_end.pods.project FOLDER` writes it, with `init`'s Dockerfile.
"""

import shutil
import sys
from pathlib import Path

from kubeflow_adapter.sweep.scaffold import init

PENGUINS, TINY, TOY = "pipeline.py:create_pipeline", "tiny/pipeline.py:create_pipeline", "toy/pipeline.py:create"
FLAKY, DIGITS, PACED = "flaky/pipeline.py:create", "digits/pipeline.py", "paced/pipeline.py"


def write(folder):
    init(folder, "penguins")
    init(folder / "tiny", "tiny")
    init(folder / "digits", "kfp")
    tests, ignored = Path(__file__).parents[2], shutil.ignore_patterns("__pycache__")
    shutil.copytree(tests / "support/toy", folder / "toy", ignore=ignored)
    shutil.copytree(tests / "end_to_end/pods/flaky", folder / "flaky", ignore=ignored)
    shutil.copytree(tests / "end_to_end/pods/plain", folder / "plain", ignore=ignored)
    shutil.copytree(tests / "end_to_end/pods/paced", folder / "paced", ignore=ignored)
    return folder


if __name__ == "__main__":
    write(Path(sys.argv[1]))
