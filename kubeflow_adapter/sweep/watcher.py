"""How a sweep tells its caller what is happening, here or on a cluster."""

import logging
from collections.abc import Mapping, Sequence

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.results import Step, Sweep, Trial
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.sweep.preview import Preview

ENDS_THE_SWEEP = "all trials share that step, so the sweep ends."  # A trial's `error`, where the sweep's will follow.


class Watcher:
    """Subclass it to follow a sweep. This one logs warnings, and nothing else."""

    def began(
        self,
        preview: Preview,
        objective: Objective,
        total: int | None,
        earlier: Sequence[Trial],
        store: Location | None,
    ) -> None:
        """The sweep is about to start trials.

        Args:
            preview: Which steps are shared, and which run for each trial.
            objective: What is optimised.
            total: The most trials that there will be, if that is known.
            earlier: The trials that had ended before, if the sweep is resumed.
            store: Where the store is. It is None on a cluster.
        """

    def trial_began(self, name: str, parameters: Mapping[str, str]) -> None:
        """The trial of this `name` has started with these `parameters`. If it is killed, it may start again."""

    def trial_is(self, name: str, node: str, doing: str) -> None:
        """What the trial of this `name` is `doing` at a `node`, such as "computing". Only a local sweep says."""

    def step_ended(self, name: str, step: Step) -> None:
        """A `step` of the trial of this `name` has ended. Only a local sweep says."""

    def trial_ended(self, trial: Trial) -> None:
        """A `trial` has ended, well or badly."""

    def confirming(self, total: int) -> None:
        """The search is over, and up to this `total` of repeats follow. Their steps are told of as a trial's are."""

    def repeat_ended(self, repeat: Trial, of: str | None, seed: int) -> None:
        """A `repeat` has ended, with the values `of` a trial or else today's, on this `seed`."""

    def said(self, line: str) -> None:
        """A `line` from the log of a loop that runs on a cluster, which tells of its trials in this way."""

    def warn(self, message: str) -> None:
        """The `message` tells of something that the user should know, and that does not stop the sweep."""
        logging.getLogger(__name__).warning("%s", message)


class SweepFailed(AdapterError):
    """The sweep ended badly. `sweep` has its trials."""

    def __init__(self, sweep: Sweep, because: str) -> None:
        super().__init__(f"{sweep.experiment} failed: {because}.")
        self.sweep = sweep
