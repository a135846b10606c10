"""python stock_kfp.py STROKES STRENGTH: one trial of the example in this folder under `kfp.local`, with its cache on.

It is what a careful user runs: no virtual environment for each task, no call to pip, and no deploy task.
"""

import os
import sys

from kfp import dsl, local

sys.path.insert(0, os.getcwd())

import pipeline

split, learn_features, train, evaluate = (
    dsl.component(task.python_func, base_image="python:3.12-slim", install_kfp_package=False)
    for task in (pipeline.split, pipeline.learn_features, pipeline.train, pipeline.evaluate)
)


@dsl.pipeline
def trial(strokes: int, strength: float) -> dsl.Metrics:
    parts = split(digits=dsl.importer(pipeline.DATA, dsl.Dataset).output)
    features = learn_features(parts=parts.output, strokes=strokes)
    return evaluate(features=features.output, model=train(features=features.output, strength=strength).output).output


# kfp.local names a run's folder by the time alone, so trials that start together need a root each.
root = "local_outputs/" + "-".join(sys.argv[1:])
local.init(local.SubprocessRunner(use_venv=False), root, enable_caching=True, cache_root="local_outputs/cache")
print(trial(strokes=int(sys.argv[1]), strength=float(sys.argv[2])).output.metadata["accuracy"])
