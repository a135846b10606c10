"""The one interface between the sweep loop and whatever runs its trials."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.results import Step


@dataclass(frozen=True)
class Activity:
    """What a trial is doing now."""

    node: str
    doing: str


@dataclass(frozen=True)
class TrialExited:
    """A trial's process is gone."""

    error: str | None = None  # Why it ended early. With None, it has stored its own ending, even if that is a failure.
    may_recover: bool = False  # Whether it was killed from outside, say for memory, so that starting it again may help.
    log: str | None = None
    was_cut_off: bool = False  # Whether the store or the disk was away, so that a resumed sweep should run it again.


Event = Activity | Step | TrialExited


class TrialStarter(Protocol):
    """Runs trials somewhere. `local/starter.py` forks them on this machine, and `remote/scheduler/jobs.py` makes Jobs.

    A trial runs `sweep/trial.py` with its identity and its assignment in its environment, and writes its steps and
    its ending to the store itself. The loop reads results from the store, so events serve only to show progress
    and to say that a trial is over.
    """

    def running(self) -> Collection[str]:
        """The trials that an earlier loop has left running. `start` adopts such a one, and does not start it twice."""

    def start(self, identity: Identity, assignment: Assignment) -> None:
        """Start a trial, and return at once. A trial that has exited may be started again, and then resumes."""

    def stop(self, name: str) -> None:
        """Tell a trial to end, and return at once. If it is told a second time, it may be killed."""

    def next_event(self, timeout: float | None) -> tuple[str, Event] | None:
        """Wait for news of any running trial, and return it with the trial's name. None if the seconds are up.

        Each start leads to exactly one `TrialExited`, which is the last event of that start.
        """
