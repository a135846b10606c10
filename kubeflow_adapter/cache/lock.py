"""Let one process at a time do some piece of work, with a lease that outlasts no holder."""

import contextlib
import time
from collections.abc import Callable, Iterator

from kubeflow_adapter.cache.index import LEASE, Holder, Index, LeaseWait, lease_seconds
from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.notes import Subject

Check = Callable[[], None]
"""Raises if another process has taken the lock over. Call it before each thing that must not overlap."""


@contextlib.contextmanager
def held(store: Store, series: Subject, on_waiting: Callable[[Holder], None] = lambda _: None) -> Iterator[Check]:
    """`on_waiting` is called once for each holder that is in the way. It may raise, to give up."""
    index = Index(store, series)
    while True:
        head = index.head()
        if head.state == LEASE and (status := head.holder.status()) != "dead":
            # On another machine, only a renewal shows that the holder lives. Its clock may be anywhere.
            wait = LeaseWait(index, head, lease_seconds() if status == "unknown" else float("inf"))
            has_told = False
            while not wait.is_over():
                if not has_told and (status != "unknown" or wait.has_seen_life):
                    on_waiting(head.holder)
                    has_told = True
                time.sleep(max(wait.next_look - time.monotonic(), 0))
        lease, entry = index.after(head, LEASE, holder=Holder.here(Identity.from_environment()))
        if index.add(entry):
            break

    def check() -> None:
        if (last := index.head()).generation != lease.generation:
            by = last.holder if last.state == LEASE else "another process"
            raise AdapterError(f"This process fell silent, and {by} took over its lock", fix="Run the command again.")

    try:
        with index.renewing(lease):
            yield check
    finally:
        index.release(lease)
