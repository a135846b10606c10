"""Start the server that trials are forked from, and look the pipeline over in children of it."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter import frontends, redaction
from kubeflow_adapter.cache.watching import coarse
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.processes.forkserver import Ended, ForkServer, ServerLost
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.sweep import loop, preview
from kubeflow_adapter.sweep.local import children
from kubeflow_adapter.sweep.local.children import Inspection
from kubeflow_adapter.sweep.preview.reloading import Snapshot, Variation, snapshot_at, variation_of

_FOR_ALL = ("kubeflow_adapter.sweep.local.worker", "kubeflow_adapter.store.sql.backend", "tenacity")
_FOR_KFP = (
    *(f"kubeflow_adapter.frontends.kfp.{name}" for name in ("lean", "front_end")),
    "kfp.dsl.executor",
    *_FOR_ALL,
)
_FOR_TFX = (
    "tfx.v1",
    "setuptools",  # TFX imports it when it first makes an artifact.
    *(f"kubeflow_adapter.frontends.tfx.{name}" for name in ("codebase", "compiler", "execution")),
    *_FOR_ALL,
)


@dataclass(frozen=True)
class Ready:
    """A pipeline that has been looked over, with the server that will fork its trials."""

    server: ForkServer
    setup: Setup  # What each trial is to load.
    inspection: Inspection
    pins: Mapping[str, Any]

    def inspection_for(self, other: Experiment) -> Inspection:
        """Of the same pipeline, as it would be for another search space."""
        setup = preview.for_experiment(self.setup, other)
        first = _taken(self.server, *_ask(self.server, children.inspect, setup, other, Variation(), True))
        return _with_variation(self.server, setup, other, True, first, self.pins).inspection


@contextlib.contextmanager
def inspected(
    setup: Setup, experiment: Experiment, dry_run: bool, earlier_pins: Callable[[Location], Mapping[str, Any]]
) -> Iterator[Ready]:
    """Give a `Ready` pipeline for a block. `earlier_pins` gives those of a resumed sweep, once its store is known."""
    setup = preview.for_experiment(setup, experiment)
    if setup.store and setup.store.is_server and not dry_run:
        Store.open(setup.store)  # A wrong address is refused now, and not after TensorFlow has loaded.
    environment = _thread_limits(experiment) | coarse.streams() | dict(setup.env)
    preloaded = _FOR_KFP if frontends.seems_plain_kfp(setup) else _FOR_TFX
    try:
        for is_last_try in (False, True):
            with contextlib.closing(ForkServer.spawned(environment, preloaded)) as server:
                imported, first = _ask(server, children.inspect, setup, experiment, Variation(), dry_run)
                if imported.variables and not is_last_try:  # They came too late for the server's TensorFlow.
                    environment |= imported.variables
                    continue
                inspection = _taken(server, imported, first)
                yield _with_variation(server, setup, experiment, dry_run, inspection, earlier_pins(inspection.location))
                return
    except ServerLost as lost:
        raise AdapterError(f"The process that starts trials {lost}. Run the command again to resume.") from None


def _with_variation(
    server: ForkServer, setup: Setup, experiment: Experiment, dry_run: bool, first: Inspection, pins: Mapping[str, Any]
) -> Ready:
    def look(setup: Setup, values: Values) -> Snapshot:
        return _taken(server, *_ask(server, snapshot_at, setup, values))

    found = variation_of(setup, experiment, first.snapshot, look, pins)
    setup, inspection = dataclasses.replace(found.pinned(setup), store=first.location), first
    if found != Variation():
        inspection = _taken(server, *_ask(server, children.inspect, setup, experiment, found, dry_run))
    if inspection.frameworks:
        server.preload(inspection.frameworks)
    return Ready(server, dataclasses.replace(setup, root=inspection.snapshot.root), inspection, found.pins)


def _ask(
    server: ForkServer, question: Callable[..., Any], setup: Setup, *more: object
) -> tuple[children.Imported, Any]:
    with tempfile.NamedTemporaryFile("r", errors="replace") as log:
        child, messages = server.start(children.answer, question, setup, *more, log=log.name), []
        while not isinstance(message := child.receive(), Ended):
            messages.append(message)
        if len(messages) < 2:
            last_words = redaction.scrubbed(log.read(), setup.env)[-1500:].strip()
            raise AdapterError(f"Loading {setup.pipeline} crashed: {last_words}")
    return messages[0], messages[1]


def _taken(server: ForkServer, imported: children.Imported, outcome: Any) -> Any:
    if isinstance(outcome, AdapterError):
        raise outcome
    server.preload(imported.modules)
    return outcome


def _thread_limits(experiment: Experiment) -> dict[str, str]:
    """Each library would start a thread for every core, in every trial."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    share = str(max(cores // loop.parallelism(experiment), 1))
    variables = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
    return {name: share for name in variables if name not in os.environ}
