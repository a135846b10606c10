"""Show a sweep's progress in a notebook, as one table that is updated in place."""

import dataclasses
from collections.abc import Mapping, Sequence

from IPython.display import DisplayHandle

from kubeflow_adapter import results
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.results import Step, Sweep, Trial, text
from kubeflow_adapter.results.sweeps import sweep_table
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.sweep.preview import Preview
from kubeflow_adapter.sweep.watcher import Watcher
from kubeflow_adapter.values import natural

_MOST_ENDED_ROWS = 10


class NotebookProgress(Watcher):
    def __init__(self) -> None:
        self._sweep, self._total, self._repeats_left = Sweep("", None, []), "", 0
        self._ended: list[Trial] = []
        self._running: dict[str, Trial] = {}  # The state of each is what it is doing.
        self._warnings: list[str] = []
        self._steps = dict.fromkeys((results.EXECUTED, results.REUSED), 0)
        self._display = DisplayHandle()
        self._display.display({"text/plain": "Loading the pipeline"}, raw=True)

    def began(
        self,
        preview: Preview,
        objective: Objective,
        total: int | None,
        earlier: Sequence[Trial],
        store: Location | None,
    ) -> None:
        self._sweep, self._ended = Sweep(preview.experiment, None, [], objective), list(earlier)
        self._total = f" of {total}" if total else ""
        self._show()

    def trial_began(self, name: str, parameters: Mapping[str, str]) -> None:
        self._running[name] = Trial(name, "starting", {key: natural(value) for key, value in parameters.items()})
        self._show()

    def trial_is(self, name: str, node: str, doing: str) -> None:
        self._running[name] = dataclasses.replace(self._running.get(name, Trial(name, "")), state=f"{node}: {doing}")
        self._show()

    def step_ended(self, name: str, step: Step) -> None:
        if step.state in self._steps:
            self._steps[step.state] += 1

    def trial_ended(self, trial: Trial) -> None:
        self._running.pop(trial.name, None)
        self._ended.append(trial)
        self._show()

    def confirming(self, total: int) -> None:
        self._repeats_left = total

    def repeat_ended(self, repeat: Trial, of: str | None, seed: int) -> None:
        self._running.pop(repeat.name, None)
        self._repeats_left -= 1
        self._show()

    def warn(self, message: str) -> None:
        self._warnings.append(message)
        self._show()

    def _show(self) -> None:
        objective = self._sweep.objective
        shown = [*results.ranked(self._ended, objective)[:_MOST_ENDED_ROWS], *self._running.values()]
        sweep = dataclasses.replace(self._sweep.with_trials(self._ended), trials=shown, warnings=self._warnings)
        heading = f"{sweep.experiment}: {len(self._ended)}{self._total} trials; {text.tally(*self._steps.values())}"
        heading += f"; up to {self._repeats_left} repeats to go" * bool(self._repeats_left)
        self._display.update({"text/html": sweep_table(sweep, heading), "text/plain": heading}, raw=True)
