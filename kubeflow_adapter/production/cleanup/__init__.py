"""`gc`: free the files of losing trials and dead attempts. Their lineage and their metrics stay.

An output is first marked, so that no step takes it any more. Only then do we look for the last time at who uses it.
A step does the two the other way round (`cache/reuse.py`), so at least one of us sees the other.
"""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Sequence

from kubeflow_adapter.cache import lock
from kubeflow_adapter.files import exists, file_system_for
from kubeflow_adapter.production.cleanup.losers import Losers
from kubeflow_adapter.production.cleanup.usage import Usage
from kubeflow_adapter.results import Cleanup, Garbage
from kubeflow_adapter.store import ArtifactState, StoredTrial, notes
from kubeflow_adapter.store.attempts import change_states
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import StoreLike

_LIVE, _MARKED, _DELETED = ArtifactState.LIVE, ArtifactState.MARKED_FOR_DELETION, ArtifactState.DELETED


def clean_up(store: StoreLike, namespace: str | None, keep_best: int, older_than: float | None, yes: bool) -> Cleanup:
    """`gc`, in this process. `older_than` is in seconds.

    With a `namespace`, only its trials can lose. Another on the same store may have its own volume at the same path.
    """
    opened, cutoff = Store.open(store, create=False), None if older_than is None else time.time() - older_than
    losers = Losers.find(opened, namespace, keep_best, cutoff)
    usage = Usage(opened, losers, cutoff)
    usage.check_roots()
    unwanted = _retire(opened, losers, usage) if yes else usage.unwanted()
    folders = list(_measured([*usage.folders_of(unwanted), *usage.folders_of_dead_attempts()]))
    for folder in folders if yes else ():
        file_system_for(folder.path).remove(folder.path)
    return Cleanup(folders, sum(folder.bytes for folder in folders), yes, losers.warnings)


def _retire(store: Store, losers: Losers, usage: Usage) -> set[int]:
    """Store that the unwanted outputs are deleted, and return their ids. No file is removed before that."""
    with contextlib.ExitStack() as stack:
        checks = [
            stack.enter_context(lock.held(store, notes.production_lock(name))) for name in sorted(usage.pipelines)
        ]
        unwanted = usage.unwanted()
        change_states(store, unwanted, _LIVE, _MARKED)
        usage.look_again(unwanted, losers.restarted(store))
        still_unwanted = usage.unwanted()
        # A gc that was killed may have left a mark. Nothing is removed while it is only marked.
        change_states(store, (unwanted | usage.marked) - still_unwanted, _MARKED, _LIVE)
        for check in checks:
            check()
        change_states(store, still_unwanted, _MARKED, _DELETED)
        bereft = store.contexts(StoredTrial, losers.unflagged(usage.bereft_trials(still_unwanted)))
        for trial in bereft:
            trial.is_gone = True
        store.update(bereft)
    return still_unwanted


def _measured(folders: Sequence[Garbage]) -> Iterator[Garbage]:
    for folder in dict.fromkeys(folders):
        if exists(folder.path) or file_system_for(folder.path).unfinished_uploads(folder.path):
            yield dataclasses.replace(folder, bytes=file_system_for(folder.path).bytes_under(folder.path))
