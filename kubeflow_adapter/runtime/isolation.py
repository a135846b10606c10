"""Give each computed step the state that loading left, as a pod of its own would.

There are three ways, and `step_executor` takes the first that works:

1. Fork the loaded process for each step.
2. If loading started threads, as using TensorFlow does, a fork would hang. Then each step loads the pipeline
   again, in a clean process.
3. If no other process could load the pipeline or reach its store, the step runs here. Its random generators,
   working folder and environment are set as loading left them, and are put back afterwards.
"""

import contextlib
import dataclasses
import logging
import os
import sys
import threading
from collections.abc import Iterator
from typing import Protocol

import psutil

from kubeflow_adapter.cache.watching.step import Observation
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.processes.forkserver import ForkServer
from kubeflow_adapter.processes.generators import Generators
from kubeflow_adapter.processes.reports import Reports, reporting_to
from kubeflow_adapter.runtime import step_process
from kubeflow_adapter.runtime.front_end import Produced, StepRequest
from kubeflow_adapter.runtime.loaded import LoadedPipeline, Surroundings
from kubeflow_adapter.runtime.step_process import Reload, StepProcess
from kubeflow_adapter.store.location import Location

_HARMLESS_THREADS = ("jemalloc", "ZMQbg")  # PyArrow's allocator, and a notebook's sockets.


class StepExecutor(Protocol):
    """Starts the code of steps."""

    imported: list[str]  # The libraries that steps have had to import, which a sweep can import once for later trials.

    def start(
        self, request: StepRequest, reports: Reports, observation: Observation, streams: tuple[int, int]
    ) -> StepProcess | Produced:
        """Start a step. If it has no process of its own, it has ended when this returns or raises."""


@contextlib.contextmanager
def step_executor(loaded: LoadedPipeline, clean_server: ForkServer | None = None) -> Iterator[StepExecutor]:
    """Call this once the code is digested, and before the store is opened: gRPC starts threads too.

    Args:
        clean_server: One that was forked before loading, by a caller that knew that loading starts threads.
    """
    with contextlib.ExitStack() as stack:
        if loaded.store_location.kind == "memory":
            yield InThisProcess(loaded)
        elif clean_server is None and (server := forked_if_safe(loaded)):
            stack.callback(server.close)
            yield InForks(server)
        elif setup := _for_other_processes(loaded.setup):
            yield _LoadedAgain(loaded, setup, clean_server, stack)
        else:
            logging.getLogger(__name__).info(
                "Steps run in this process, because it has threads and no other can load the pipeline."
            )
            yield InThisProcess(loaded)


def forked_if_safe(loaded: LoadedPipeline) -> ForkServer | None:
    if loaded.started_threads or _has_used_tensorflow():
        return None
    loaded.loading.loaded_code()  # It cannot be taken in a step's process, where the collector's objects are frozen.
    server = ForkServer.forked(loaded)
    # Only now can we look, since a library that is safe to fork, such as OpenBLAS, stops its threads for a fork.
    if has_native_threads():
        server.close()
        return None
    return server


def has_native_threads() -> bool:
    """Whether a library has threads of its own running. In a fork, it would wait for them forever."""
    if not psutil.LINUX:
        return False
    of_python = {thread.native_id for thread in threading.enumerate()} | {os.getpid()}
    for thread in psutil.Process().threads():
        with contextlib.suppress(psutil.NoSuchProcess):
            if thread.id not in of_python and not psutil.Process(thread.id).name().startswith(_HARMLESS_THREADS):
                return True
    return False


class InThisProcess:
    def __init__(self, loaded: LoadedPipeline) -> None:
        self._loaded = loaded
        self.imported: list[str] = []

    def start(
        self, request: StepRequest, reports: Reports, observation: Observation, streams: tuple[int, int]
    ) -> Produced:
        surroundings, generators = Surroundings(), Generators.as_they_are()
        try:
            with reporting_to(reports.file, reports.listener), self._loaded.running(request) as ready:
                return self._loaded.front_end.execute(ready)
        finally:
            self._loaded.loading.forget_loaded_code()  # The step may have imported more.
            surroundings.restore()
            generators.restore()


class InForks:
    def __init__(self, server: ForkServer) -> None:
        self._server, self._variables = server, dict(os.environ)
        self.imported: list[str] = []

    def start(
        self, request: StepRequest, reports: Reports, observation: Observation, streams: tuple[int, int]
    ) -> StepProcess:
        changed = dict(os.environ.items() - self._variables.items())  # One server may fork the steps of many trials.
        request = dataclasses.replace(_sendable(request), variables=changed)
        return StepProcess(self._server, request, reports, self.imported, observation, streams)


class _LoadedAgain:
    def __init__(self, loaded: LoadedPipeline, setup: Setup, server: ForkServer | None, stack: contextlib.ExitStack):
        self._server, self._stack = server, stack
        sources = loaded.front_end.sources.files
        self._reload = Reload(setup, loaded.loader, sources, loaded.surroundings_before, loaded.digested)
        self.imported: list[str] = []

    def start(
        self, request: StepRequest, reports: Reports, observation: Observation, streams: tuple[int, int]
    ) -> StepProcess:
        if self._server is None:  # It takes as long as importing TFX, so a run that reuses every step starts none.
            self._server = ForkServer.spawned({}, [step_process.__name__, *_frameworks_loaded_here()])
            self._stack.callback(self._server.close)
        return StepProcess(self._server, _sendable(request), reports, self.imported, observation, streams, self._reload)


def _sendable(request: StepRequest) -> StepRequest:
    return dataclasses.replace(request, store=Location.of(request.store))


def _for_other_processes(setup: Setup) -> Setup | None:
    if setup.pipeline is None:  # A compiled task that carries its whole node.
        return dataclasses.replace(setup, store=None)
    try:
        return dataclasses.replace(setup, store=None).for_other_processes()
    except BadInput:
        return None


def _frameworks_loaded_here() -> list[str]:
    return [name for name in ("tfx.v1", "tensorflow") if name in sys.modules]


def _has_used_tensorflow() -> bool:
    eager = sys.modules.get("tensorflow.python.eager.context")
    return bool(eager and eager.context_safe() and eager.context_safe()._initialized)
