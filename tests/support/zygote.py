"""Run commands in real processes without importing TensorFlow for each: import once, and fork."""

import itertools
import json
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from kubeflow_adapter.processes import forking
from kubeflow_adapter.processes.forkserver import ForkServer
from kubeflow_adapter.runtime import isolation

FOR_BOTH = [
    "kubeflow_adapter.sweep.local",
    "kubeflow_adapter.cli",
    "kubeflow_adapter.production.rollback",
    "kubeflow_adapter.cli.progress",
    "optuna",
    __name__,
]
FOR_KFP = ["kfp", "kfp.dsl.executor", "kubeflow_adapter.frontends.kfp.front_end", *FOR_BOTH]
FOR_TFX = [
    "tfx.v1",
    "setuptools",
    "kubeflow_adapter.frontends.tfx.codebase",
    "kubeflow_adapter.frontends.tfx.compiler",
    "kubeflow_adapter.frontends.tfx.execution",
    "kubeflow_adapter.frontends.tfx.evaluation",
    "kubeflow_adapter.tfx_on_kfp.compiler",
    "kubeflow_adapter.sweep.remote.submission",
    *FOR_BOTH,
]


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def steps(self):
        return {step["node"]: step for step in self.json["steps"]}

    def nodes(self, state):
        return {node for node, step in self.steps.items() if step["state"] == state}

    @property
    def computed(self):
        return self.nodes("executed")


class Process:
    def __init__(self, child, stem):
        self._child, self._stem, self.pid = child, stem, child.pid

    @property
    def err(self):
        return Path(f"{self._stem}.err").read_text()

    @property
    def out(self):
        return Path(f"{self._stem}.out").read_text()

    def signal(self, number):
        os.kill(self.pid, number)

    def wait(self, status=None):
        ended = self._child.receive()
        result = Result(ended.status, self.out, self.err)
        assert status is None or result.status == status, result.err[-4000:]
        return result


class Zygote:
    def __init__(self, folder, preloaded=FOR_TFX):
        self._server, self._folder = ForkServer.spawned({}, preloaded), folder
        self._numbers, self._started = itertools.count(), []

    def start(self, work, folder, variables):
        stem = str(self._folder / str(next(self._numbers)))
        Path(f"{stem}.out").touch()
        self._started.append(self._server.start(_child, work, str(folder), variables, stem, log=f"{stem}.err"))
        return Process(self._started[-1], stem)

    def end_leftovers(self):
        for child in self._started:
            if child.poll() is None:
                child.signal(signal.SIGKILL)
                child.receive()
        self._started.clear()

    def close(self):
        self._server.close()


def _child(parent, work, folder, variables, stem):
    from kubeflow_adapter.cli import main

    parent.line.close()
    os.dup2(os.open(f"{stem}.out", os.O_WRONLY), 1)
    os.chdir(folder)
    os.environ.update(variables)
    tempfile.tempdir = None  # The zygote has chosen one already, and a test may set TMPDIR.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    forking.spawn = _fork_in_place_of_spawning
    if isinstance(work, str):
        sys.path.insert(0, folder)
        exec(compile(work, "<test>", "exec"), {"__name__": "script"})
    else:
        main(work)


def _fork_in_place_of_spawning(descriptor, environment, output, spawn=forking.spawn):
    """This process has TensorFlow imported already. Unless it has used it, a fork of it serves as a clean server."""
    if threading.active_count() > 1 or isolation.has_native_threads() or "pipeline" in sys.modules:
        return spawn(descriptor, environment, output)
    if pid := os.fork():
        return pid
    os.setsid()
    os.environ.update(environment)
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.closerange(3, descriptor)
    os.closerange(descriptor + 1, 256)
    return forking.serve(socket.socket(fileno=descriptor))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.02)
    return found
