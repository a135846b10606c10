"""The index of results, and the leases that keep a shared step from being computed twice.

Each cache key has a series of entries, numbered from 1, and only the last one counts. Taking a lease, taking one
over, giving it up and publishing a result are all done by inserting the next entry. Only one process can insert
a given number. So a holder that was paused and replaced finds its number taken, and can overwrite nothing.
"""

import contextlib
import dataclasses
import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import psutil

from kubeflow_adapter.identity import Identity
from kubeflow_adapter.store import Context, Execution, names, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.notes import Subject
from kubeflow_adapter.values import from_fields

LEASE_VARIABLE = "KUBEFLOW_ADAPTER_LEASE_SECONDS"
FREE, LEASE, RESULT = "free", "lease", "result"


def lease_seconds() -> float:
    """How long a holder may go without renewing before a waiter takes over."""
    return float(os.environ.get(LEASE_VARIABLE) or 45)


@dataclass(frozen=True)
class Holder:
    host: str = ""
    processes: str = ""  # Process ids mean something only within one boot and one pid namespace.
    pid: int = 0
    born: str = ""
    pod: str | None = None
    trial: str | None = None

    @classmethod
    def here(cls, identity: Identity) -> "Holder":
        pid = os.getpid()
        return cls(socket.gethostname(), _processes(), pid, _born(pid), identity.pod_name, identity.trial_name)

    def status(self) -> str:
        """`dead`, `paused` or `alive` for a process of this host, and `unknown` for any other."""
        if self.processes != _processes():
            return "unknown"
        try:
            status = psutil.Process(self.pid).status()
            if status == psutil.STATUS_ZOMBIE or _born(self.pid) != self.born:
                return "dead"
        except (psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            return "dead"
        except (psutil.AccessDenied, PermissionError):
            return "unknown"
        return "paused" if status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP) else "alive"

    def __str__(self) -> str:
        place = f"pod {self.pod}" if self.pod else f"process {self.pid} on {self.host}"
        return f"trial {self.trial} ({place})" if self.trial else place


@dataclass(frozen=True)
class Entry:
    state: str = FREE
    token: str = ""
    execution_id: int = 0  # Set on results, and where a step has succeeded and its result is not kept.
    attempt: Subject = ()  # Set on leases only. A lease is inserted with its execution, which has no id until then.
    holder: Holder = field(default_factory=Holder)
    renewed: float = 0  # By the holder's clock. Waiters look only for a change in it.
    earlier: Sequence[int] = ()  # Other results for this key, newest first, which depend on other files or code.
    generation: int = 0

    @property
    def results(self) -> list[int]:
        return [self.execution_id, *self.earlier] if self.state == RESULT else list(self.earlier)

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "Entry":
        return from_fields(cls, stored, holder=Holder(**stored["holder"]))


class Index:
    """The entries of one series, such as `notes.results_of(key)`."""

    def __init__(self, store: Store, series: Subject) -> None:
        self._store, self._series, self._known = store, series, 0

    def head(self) -> Entry:
        """The last entry. An empty series counts as free."""
        self._known, stored = self._store.last_note(self._series, self._known)
        return Entry.of(stored) if stored else Entry()

    def after(self, previous: Entry, state: str, **fields: Any) -> tuple[Entry, Context]:
        """The entry that would follow another, and its context, which the caller inserts."""
        fields = {"earlier": previous.earlier, **fields}
        entry = Entry(state, generation=previous.generation + 1, renewed=time.time(), **fields)
        return entry, self._store.new_note([*self._series, entry.generation], asdict(entry), names.INDEX)

    def release(self, lease: Entry) -> bool:
        """Returns False if another entry has followed the lease already."""
        return self.add(self.after(lease, FREE)[1])

    def add(self, entry: Context) -> bool:
        """False if another was first. An insert whose reply was lost is sent again, and finds its own entry."""
        return self._store.insert(entry) or self._store.value_in_place_of(entry) == entry.value

    @contextlib.contextmanager
    def renewing(self, lease: Entry) -> Iterator[None]:
        """Show waiters that the holder is alive, for the length of a block."""
        done = threading.Event()
        thread = threading.Thread(target=self._renew, args=(lease, done), daemon=True)
        if self._store.location.kind != "memory":
            thread.start()
        try:
            yield
        finally:
            done.set()

    def _renew(self, lease: Entry, done: threading.Event) -> None:
        store = None  # Its own connection: the step may be using the other.
        while not done.wait(lease_seconds() / 9):
            with contextlib.suppress(Exception):  # The next beat tries again.
                store = store or self._store.reconnected()
                renewed = dataclasses.replace(lease, renewed=time.time())
                store.revise_note([*self._series, lease.generation], asdict(renewed), names.INDEX)


class LeaseWait:
    """The wait for a lease, whose holder is gone after `patience` silent seconds. It never blocks the waiter."""

    def __init__(self, index: Index, lease: Entry, patience: float) -> None:
        self._index, self._patience, self._head = index, patience, lease
        self._silence, self._pause, self._last_look = 0.0, 0.005, time.monotonic()
        self.lease, self.has_seen_life = lease, False

    @property
    def next_look(self) -> float:
        """When to call `is_over` again, by `time.monotonic`."""
        return self._last_look + self._pause

    def is_over(self) -> bool:
        """Whether another entry has followed the lease, or its holder is dead, or has been silent for too long."""
        if time.monotonic() < self.next_look:
            return False
        previous, self._head, status = self._head, self._index.head(), self.lease.holder.status()
        if self._head.generation != self.lease.generation or status == "dead":
            return True
        if self._head.renewed != previous.renewed:
            self._silence, self.has_seen_life = 0, True
        else:  # While the store is away the holder cannot renew, so a slow answer counts for at most a second.
            self._silence += min(time.monotonic() - self._last_look, 1)
        self._last_look, self._pause = time.monotonic(), min(self._pause * 1.3, 0.1 if status == "alive" else 0.5)
        # A holder that is plainly running on this host may only be too busy to renew.
        return self._silence > self._patience * (10 if status == "alive" else 1)


def lease_of(store: Store, execution: Execution) -> tuple[Index, Entry] | None:
    """The lease that an execution holds, if it still does, with its index."""
    key, record = execution.key, execution.record
    for within in (None, record.run_id, record.scope):
        index = Index(store, notes.results_of(key, within))
        head = index.head()
        if head.state == LEASE and head.token == record.token:
            return index, head
    return None


def _processes() -> str:
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), "/proc/self/ns/pid"
    host = socket.gethostname()
    return f"{host} {boot.read_text().strip()} {os.readlink(namespace)}" if boot.exists() else host


def _born(pid: int) -> str:
    """Tells a process from a later one with its id. Linux's count of ticks ignores changes of the clock."""
    if psutil.LINUX:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]
    return str(psutil.Process(pid).create_time())
