"""python -m benchmarks [NAME ...] [--repeats N]"""

import argparse
import os
import platform
import tempfile
from pathlib import Path

os.environ |= {"NO_GCE_CHECK": "true", "GLOG_minloglevel": "3", "TF_CPP_MIN_LOG_LEVEL": "3"}

import psutil

from benchmarks import growth, sweeps
from kubeflow_adapter.cache import libraries

BENCHMARKS = {
    "penguins": sweeps.penguins,
    "overhead": sweeps.overhead,
    "thousand": sweeps.thousand,
    "reuse": growth.reuse,
    "task": growth.task,
    "questions": growth.questions,
    "resolver": growth.resolver,
    "workers": sweeps.workers,
}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(BENCHMARKS))
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    if unknown := set(given.names) - set(BENCHMARKS):
        parser.error(f"There is no benchmark {unknown.pop()}. Choose from: {', '.join(BENCHMARKS)}.")
    machine = f"{psutil.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.machine()}"
    print(f"TFX {libraries.version_of('tfx')}, Python {platform.python_version()}, {machine}")
    print(f"Each figure is the median of {given.repeats}, with the lowest and highest in brackets.")
    for name in given.names or BENCHMARKS:
        print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            for line in BENCHMARKS[name](Path(folder), given.repeats):
                print(f"  {line}", flush=True)


if __name__ == "__main__":
    main()
