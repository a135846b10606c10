"""A running trial tells the store that it is alive, because a pod that is killed outright cannot say that it died."""

import contextlib
import threading
import time
from collections.abc import Iterator

from kubeflow_adapter.cache.index import lease_seconds
from kubeflow_adapter.store import StoredTrial, notes
from kubeflow_adapter.store.client import Store

_LONGEST_PAUSE = 15  # Whoever reads the heartbeat may have a shorter lease time than the trial has.


@contextlib.contextmanager
def beating(store: Store, trial: StoredTrial | None) -> Iterator[None]:
    """Keep a trial's heartbeat going for the length of a block. With None for the trial, it does nothing."""
    done = threading.Event()

    def beat(trial_id: int) -> None:
        while not done.wait(min(lease_seconds() / 3, _LONGEST_PAUSE)):
            with contextlib.suppress(Exception):  # The next beat tries again.
                store.revise_note(notes.heartbeat(trial_id), time.time())

    if trial is not None and store.location.kind != "memory":
        threading.Thread(target=beat, args=[trial.id], daemon=True).start()
    try:
        yield
    finally:
        done.set()


def silence_of(store: Store, trial: StoredTrial, last_write: float) -> float | None:
    """The seconds since a trial's last beat or its `last_write` of a step, or None if that was recent enough."""
    last_beat = store.note(notes.heartbeat(trial.id)) or 0
    seconds = time.time() - max(last_beat, last_write, trial.updated)
    return seconds if seconds > 2 * lease_seconds() else None
