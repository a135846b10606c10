"""Show a run as it goes, on this machine or in a pod."""

import os
from collections.abc import Mapping
from urllib.parse import quote

from kubeflow_adapter.cli import output
from kubeflow_adapter.katib.collectors import Collector
from kubeflow_adapter.pipeline.env import LOG_VARIABLE
from kubeflow_adapter.results import Step
from kubeflow_adapter.results.steps import step_line
from kubeflow_adapter.runtime.run import Observer
from kubeflow_adapter.store.location import Location, log_folder
from kubeflow_adapter.values import printable


class RunProgress(Observer):
    def __init__(self, diversion: output.Diversion, remember_store: bool) -> None:
        self._diversion, self._remember_store = diversion, remember_store

    def began(self, run_id: str, root: str, store: Location) -> str | None:
        if self._remember_store:
            store.remember()
        return self._diversion.keep_in(log_folder(root) / f"{quote(run_id, safe='')[:200]}.log")

    def computing(self, node: str, reason: str) -> None:
        output.tell(printable(f"{node}: computing ({reason})"))

    def waiting(self, node: str, holder: str) -> None:
        output.tell(printable(f"{node}: waiting for {holder}"))


class PodProgress(RunProgress):
    def __init__(self, diversion: output.Diversion, collector: Collector | None = None) -> None:
        super().__init__(diversion, remember_store=False)
        self._collector = collector

    def began(self, run_id: str, root: str, store: Location) -> str | None:
        return super().began(run_id, root, store) or os.environ.get(LOG_VARIABLE)

    def reported(self, node: str, metrics: Mapping[str, str]) -> None:
        if self._collector:
            self._collector.send_live(metrics)

    def finished(self, step: Step) -> None:
        # With no `=`, which Katib's collector would read as a metric.
        output.tell(printable(step_line(step)).replace("=", ": "))
