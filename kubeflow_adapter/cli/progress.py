"""Show a sweep as it goes: live in a terminal, and as plain lines in a pipe."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from kubeflow_adapter import results
from kubeflow_adapter.cli import output
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.results import Step, Trial, text
from kubeflow_adapter.results.steps import kept_lines
from kubeflow_adapter.results.sweeps import trial_line
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.sweep.preview import Preview
from kubeflow_adapter.sweep.watcher import Watcher
from kubeflow_adapter.values import duration, natural, printable


class SweepProgress(Watcher):
    def __init__(self, remember_store: bool, namespace: str | None = None) -> None:
        self.computed = self.reused = 0
        self._namespace = namespace
        self._remember_store = remember_store
        self._running: dict[str, tuple[str, float]] = {}
        self._metric, self._done, self._total, self._noun = "", 0, "?", "trials"
        self._live: Any = None
        self._sources: set[str] = set()

    def __enter__(self) -> "SweepProgress":
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.live import Live
            from rich.spinner import Spinner

            self._spinner = Spinner("dots")
            self._live = Live(
                console=Console(file=open(os.dup(2), "w")),
                get_renderable=self._status,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def began(
        self,
        preview: Preview,
        objective: Objective,
        total: int | None,
        earlier: Sequence[Trial],
        store: Location | None,
    ) -> None:
        if store and self._remember_store:
            store.remember()
        self._metric, self._done, self._total = objective.metric, len(earlier), str(total or "more")
        start = (
            f"Resuming {preview.experiment} after {len(earlier)} trials"
            if earlier
            else f"Sweeping {preview.experiment}"
        )
        self._say(f"{start}, to {objective.type} {objective.metric}.")
        if preview.on_promote:
            self._say(f"Trials skip {', '.join(preview.on_promote)}, until promote.")

    def trial_began(self, name: str, parameters: Mapping[str, str]) -> None:
        self._running[name] = "starting", time.monotonic()
        self._say(f"{name} started: {text.pairs({n: natural(value) for n, value in parameters.items()})}")

    def trial_is(self, name: str, node: str, doing: str) -> None:
        self._running[name] = f"{node}: {doing}", time.monotonic()
        if not self._live and doing != "computing":
            self._say(f"{name} {node}: {doing}")

    def step_ended(self, name: str, step: Step) -> None:
        if step.state == results.EXECUTED:
            self.computed += 1
        elif step.state == results.REUSED:
            self.reused += 1
        if not self._live and step.state == results.EXECUTED:
            self._say(f"{name} {step.node}: computed in {duration(step.seconds)}")
        for line in kept_lines(step):
            self._say(f"{name} {step.node}: {line}")
        if step.why_source and step.node not in self._sources:
            self._sources.add(step.node)
            shared = "computed once in this experiment" if step.state == results.EXECUTED else "shared by its trials"
            self._say(f"{step.node} is a source ({'; '.join(step.why_source[:3])}), and is {shared}.")

    def trial_ended(self, trial: Trial) -> None:
        self._running.pop(trial.name, None)
        self._done += 1
        self._say(trial_line(trial, self._metric, self._namespace))

    def confirming(self, total: int) -> None:
        self._done, self._total, self._noun = 0, str(total), "repeats"
        self._say(f"Confirming: the best trials and today's values run on fresh seeds, in up to {total} repeats.")

    def repeat_ended(self, repeat: Trial, of: str | None, seed: int) -> None:
        self._running.pop(repeat.name, None)
        self._done += 1
        values = of or "today's values"
        self._say(f"{values} on seed {seed}: {trial_line(repeat, self._metric, self._namespace)}")

    def said(self, line: str) -> None:
        self._say(line)

    def warn(self, message: str) -> None:
        self._say(f"Warning: {message}.")

    def _say(self, line: str) -> None:
        if self._live:
            self._live.console.print(printable(line), markup=False, highlight=False, emoji=False, soft_wrap=True)
        else:
            output.tell(printable(line))

    def _status(self) -> Any:
        from rich.console import Group
        from rich.text import Text

        heading = f"{self._done} of {self._total} {self._noun}; {text.tally(self.computed, self.reused)}"
        self._spinner.update(text=Text(heading if self._metric else "Loading the pipeline", style="bold"))
        now, running = time.monotonic(), list(self._running.items())
        rows = (f"  {name}  {doing}  {now - since:.0f} s" for name, (doing, since) in running)
        return Group(self._spinner, *(Text(printable(row), style="dim") for row in rows))
