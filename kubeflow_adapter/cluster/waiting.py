"""The one way to wait on a cluster. It says what the wait is stuck on, and ends it if that lasts."""

import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from kubeflow_adapter.cluster.workloads import KubeObject
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.values import duration

Ending = TypeVar("Ending")

PATIENCE_VARIABLE = "KUBEFLOW_ADAPTER_CLUSTER_PATIENCE"
LOG_PREFIX = "Stuck: "  # How a trial's pod marks, in its log, what it is stuck on.

_NEEDS_A_FIX = re.compile(
    r"ErrImage|ImagePullBackOff|InvalidImageName|CreateContainer|CrashLoopBackOff|ReconcileError"
    r"|\" not found|violates PodSecurity|admission webhook|must specify"
)
_QUEUEING = 72  # A wait for free nodes may take this many times the patience: six hours by default.
_REMINDER_SECONDS = 300


class Stuck(AdapterError):
    """Nothing has run for too long."""


class LeftRunning(KeyboardInterrupt):
    """The user has ended a wait, and not the work. The message says how to end that."""


@dataclass(frozen=True)
class Obstacle:
    subject: str  # Such as "the pod tiny-x7k2p".
    cause: str  # In the cluster's own words.
    is_queued: bool = False  # Whether it waits its turn by design, however long that takes.

    @property
    def needs_a_fix(self) -> bool:
        """False for what may pass by itself, such as a wait for a free node."""
        return bool(_NEEDS_A_FIX.search(self.cause)) and "exceeded quota" not in self.cause

    def __str__(self) -> str:
        fix = ". Give --cpu and --memory" if "must specify" in self.cause else ""
        return f"{self.subject} is waiting: {' '.join(self.cause.split())[:400].rstrip('.')}{fix}"


@dataclass(frozen=True)
class Unfinished:
    """What one look at the cluster has shown of work that has not ended."""

    obstacles: Sequence[Obstacle]
    is_working: bool


def together(looks: Iterable[Unfinished]) -> Unfinished:
    looks = list(looks)
    return Unfinished([obstacle for now in looks for obstacle in now.obstacles], any(now.is_working for now in looks))


def wait_for(
    awaited: str, look: Callable[[], Ending | Unfinished], tell: Callable[[str], None], pauses: Iterable[float]
) -> Ending:
    """Look until the work has ended, and return what the last look gave.

    Args:
        awaited: What is waited for, such as "The experiment tiny".
        tell: Is given each obstacle that lasts more than a moment, and again every few minutes.
        pauses: The seconds between looks. They never run out.

    Raises:
        Stuck: Nothing has worked for too long.
    """
    patience, pause = Patience(awaited, tell), iter(pauses)
    while isinstance(now := look(), Unfinished):
        patience.check(now.obstacles, now.is_working)
        time.sleep(next(pause))
    return now


class Patience:
    """That of one wait. With `outlasts_queues`, only what needs a fix can end it."""

    def __init__(self, awaited: str, tell: Callable[[str], None], outlasts_queues: bool = False) -> None:
        self._awaited, self._tell, self._queueing = awaited, tell, math.inf if outlasts_queues else _QUEUEING
        self._seconds = patience_in_seconds()
        self._last_work = time.monotonic()
        self._first_seen: dict[tuple[str, bool], float] = {}
        self._last_told: dict[tuple[str, bool], float] = {}

    def check(self, obstacles: Sequence[Obstacle], is_working: bool) -> None:
        """Raises `Stuck` if nothing has worked for too long. While something does, obstacles are only told."""
        now = time.monotonic()
        if is_working or any(obstacle.is_queued for obstacle in obstacles):
            self._last_work = now
        idle = now - self._last_work
        if not obstacles and idle > self._seconds / 5:
            obstacles = [Obstacle("it", "nothing of it is running, and the cluster gives no reason")]
        # Not by cause, since a failing pull goes back and forth between two.
        present = {(obstacle.subject, obstacle.needs_a_fix): obstacle for obstacle in obstacles}
        self._first_seen = {key: self._first_seen.get(key, now) for key in present}
        for key, obstacle in present.items():
            lasted, limit = now - self._first_seen[key], self._seconds * (1 if obstacle.needs_a_fix else self._queueing)
            if idle > limit and lasted > self._seconds:
                raise Stuck(f"{self._awaited} has been stuck for {duration(idle)}, as {obstacle}.")
            is_due = key not in self._last_told or now - self._last_told[key] > _REMINDER_SECONDS
            if is_due and lasted > self._seconds / (60 if obstacle.needs_a_fix else 15):
                self._last_told[key] = now
                self._tell(str(obstacle))


def patience_in_seconds() -> float:
    return float(os.environ.get(PATIENCE_VARIABLE) or 300)


def of_pod(pod: KubeObject, events: Sequence[KubeObject]) -> Iterator[Obstacle]:
    """What keeps a pod from running, if anything does."""
    name, status = pod["metadata"]["name"], pod["status"]
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    waits = [container["state"]["waiting"] for container in containers if "waiting" in container["state"]]
    refusals = [c for c in status.get("conditions", ()) if c["type"] == "PodScheduled" and c["status"] == "False"]
    explained = [found for found in (*refusals, *waits) if found.get("message")]
    if explained:
        yield Obstacle(f"the pod {name}", _cause(explained[0]))
    elif status.get("phase") == "Pending":
        starting = Obstacle(f"the pod {name}", "it is Pending, as it is while its image is pulled")
        since_placed = [event for event in events if event.get("reason") != "FailedScheduling"]
        yield next(of_events(f"the pod {name}", since_placed, lambda about: about == name), starting)


def of_events(subject: str, events: Sequence[KubeObject], is_about_it: Callable[[str], bool]) -> Iterator[Obstacle]:
    """The newest of the warning events, given oldest first, whose object has a name that `is_about_it` accepts."""
    for event in reversed(events):
        if is_about_it(event["involvedObject"].get("name", "")):
            yield Obstacle(subject, _cause(event))
            return


def _cause(found: KubeObject) -> str:
    return f"{found.get('reason')}: {found.get('message')}"
