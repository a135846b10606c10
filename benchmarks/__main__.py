"""python -m benchmarks [NAME ...] [--repeats N]"""

import argparse
import compileall
import os
import platform
import tempfile
from pathlib import Path

os.environ |= {"NO_GCE_CHECK": "true", "GLOG_minloglevel": "3", "TF_CPP_MIN_LOG_LEVEL": "3"}

import psutil

import kubeflow_adapter
from benchmarks import growth, plain_kfp, pods, report, sweeps, watching
from benchmarks.search import end_to_end, on_tables
from kubeflow_adapter.code_digest import libraries

BENCHMARKS = {
    "penguins": sweeps.penguins,
    "kfp": plain_kfp.example,
    "kfp-overhead": plain_kfp.overhead,
    "kfp-run": plain_kfp.reused_run,
    "kfp-reuse": plain_kfp.reused_task,
    "watch-penguins": watching.penguins,
    "watch-digits": watching.digits,
    "watch-files": watching.many_files,
    "watch-output": watching.large_output,
    "overhead": sweeps.overhead,
    "branches": sweeps.branches,
    "thousand": sweeps.thousand,
    "report": report.choice,
    "reuse": growth.reuse,
    "task": growth.task,
    "questions": growth.questions,
    "store": growth.store,
    "resolver": growth.resolver,
    "search": on_tables.search,
    "front": on_tables.front,
    "suggestion": on_tables.suggestion,
    "search-sweep": end_to_end.sweep,
    "gc": growth.cleanup,
    "workers": sweeps.workers,
}
# These run only when they are named.
ON_A_CLUSTER = {"pod-trial": pods.trial, "pod-kfp-trial": pods.plain_trial, "pod-task": pods.reused_task}


def main() -> None:
    known = BENCHMARKS | ON_A_CLUSTER
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(known))
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    if unknown := set(given.names) - set(known):
        parser.error(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(known)}.")
    if set(given.names) & set(ON_A_CLUSTER) and not {"TEST_KUBECONFIG", "TEST_IMAGE"} <= set(os.environ):
        parser.error("This benchmark runs on a cluster. Set TEST_KUBECONFIG and TEST_IMAGE, as for make test-cluster.")
    compileall.compile_dir(Path(kubeflow_adapter.__file__).parent, quiet=1)  # As pip has done for the peers.
    machine = f"{psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.machine()}"
    print(f"TFX {libraries.version_of('tfx')}, Python {platform.python_version()}, {machine}")
    print(f"Each figure is the median of {given.repeats}, with the lowest and highest in brackets.")
    for name in given.names or BENCHMARKS:
        print(f"\n{name}: {known[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            for line in known[name](Path(folder), given.repeats):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
