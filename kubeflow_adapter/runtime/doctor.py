"""What is wrong with this install or store, and the fix for each."""

import os
import platform
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.cache.index import lease_of, lease_seconds
from kubeflow_adapter.cache.watching import step, syscalls
from kubeflow_adapter.code_digest import libraries
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.files import absolute, file_system_for, is_at_hand, is_staged, staging
from kubeflow_adapter.files.local import nearest_existing
from kubeflow_adapter.results import Answer
from kubeflow_adapter.store import Execution, StepRecord
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import STATE_FOLDER, Location, StoreLike

OK, NOTE, PROBLEM = "ok", "note", "problem"

_LINES = ("1.16", "1.21")
_LEAST_FREE_BYTES = 50 * 2**20
_INSTALL = "Use Python 3.10 to 3.13, and run: pip install 'kubeflow-adapter[tfx]'"


@dataclass(frozen=True)
class Finding(Answer):
    level: str
    subject: str
    message: str
    fix: str | None = None


def doctor(store: StoreLike = None, root: str | None = None) -> list[Finding]:
    """Check the install, the store and the root. It changes nothing, and does not load TensorFlow.

    Args:
        store: A URL, a path or an ML Metadata configuration. By default, the working folder's store.
        root: The folder for outputs. By default, the one that each pipeline in the store used last.
    """
    used: dict[str, str] = {}
    of_store = list(_store(store, used))
    roots = [os.fspath(root)] if root else sorted(set(used.values())) or [str(STATE_FOLDER)]
    of_staging = [_staging()] if any(map(is_staged, roots)) else []
    return [*_install(), _watcher(), *(_root(absolute(folder)) for folder in roots), *of_staging, *of_store]


def _install() -> Iterator[Finding]:
    versions, (library, glibc) = libraries.platform(), platform.libc_ver()
    line = ".".join(versions["tfx"].split(".")[:2])
    yield Finding(OK, "python", platform.python_version())
    if versions["tfx"] == "absent":
        yield Finding(NOTE, "tfx", "not installed, and only TFX pipelines need it", _INSTALL)
    elif line not in _LINES:
        yield Finding(PROBLEM, "tfx", f"{versions['tfx']} is not a tested line (1.16, 1.21)", _INSTALL)
    elif line == "1.16" and libraries.version_of("dill") == "absent":
        yield Finding(PROBLEM, "tfx", "this Beam is too new for TFX 1.16", "pip install 'apache-beam[gcp]==2.61.0'")
    else:
        yield Finding(OK, "tfx", versions["tfx"])
    if library == "glibc" and line == "1.21" and tuple(map(int, glibc.split(".")[:2])) < (2, 39):
        yield Finding(PROBLEM, "glibc", f"{glibc}, and TFX 1.21 needs 2.39", "Use Python 3.10, which gets TFX 1.16")
    elif library == "glibc":
        yield Finding(OK, "glibc", glibc)


def _watcher() -> Finding:
    try:
        obstacle = step.obstacle() or syscalls.why_impossible()
    except BadInput as error:
        return _problem("watcher", error)
    if not obstacle:
        return Finding(OK, "watcher", "steps are watched by their system calls")
    fix = "More steps will be computed again. Declare what native code reads outside the project"
    return Finding(NOTE, "watcher", f"steps are watched by the coarse rule, since {obstacle}", fix)


def _root(root: str) -> Finding:
    if not is_at_hand(root):
        return Finding(OK, "root", f"{root} is remote, and was not checked")
    system = file_system_for(root)
    try:
        system.check_writable(root)
    except AdapterError as error:
        return _problem("root", error)
    if system.is_local and (free := _free_bytes(root)) < _LEAST_FREE_BYTES:
        return Finding(
            PROBLEM, "root", f"{root} has only {free // 2**20} MiB free", "Free some space, or choose a --root"
        )
    return Finding(OK, "root", f"{root} is writable")


def _staging() -> Finding:
    try:
        staging.check()
    except BadInput as error:
        return _problem("staging", error)
    folder, fix = staging.folder(), f"Free some space, or name another folder in {staging.FOLDER_VARIABLE}"
    if (free := _free_bytes(folder)) < _LEAST_FREE_BYTES:
        return Finding(PROBLEM, "staging", f"{folder} has only {free // 2**20} MiB free", fix)
    used, limit = file_system_for(folder).bytes_under(folder) // 2**20, staging.limit() // 2**20
    return Finding(OK, "staging", f"{folder} holds {used} MiB of copies from buckets, and may hold {limit} MiB")


def _free_bytes(path: str) -> int:
    return shutil.disk_usage(nearest_existing(path)).free


def _store(where: Any, roots: dict[str, str]) -> Iterator[Finding]:
    """It also notes in `roots` the last root of each pipeline."""
    location = Location.of(where)
    if where is None and location.kind == "sqlite" and not location.path.exists():
        yield Finding(OK, "store", f"{location} will be created by the first run")
        return
    try:
        store = Store.open(location, create=False)
    except BadInput as error:
        yield _problem("store", error)
        return
    if location.kind == "sqlite" and not (
        os.access(location.path, os.W_OK) and os.access(location.path.parent, os.W_OK)
    ):
        yield Finding(PROBLEM, "store", f"{location} is read-only", "Questions work. For a run, make it writable")
    else:
        yield Finding(OK, "store", f"{location} answers")
    dead = []
    for execution in store.every_execution():
        record = execution.record if execution.key else StepRecord()
        if root := execution.root:
            roots[record.pipeline] = root
        if record.dead:
            dead.append(record)
        elif record.node and execution.is_running:
            yield from _lease(store, execution, record)
    if dead:
        message = f"{len(dead)} died, most recently {dead[-1].node} of {dead[-1].run_id}; none of their files is used"
        yield Finding(
            NOTE, "attempts", message, f"If it recurs, check memory limits. See: why {dead[-1].run_id} {dead[-1].node}"
        )


def _lease(store: Store, execution: Execution, record: StepRecord) -> Iterator[Finding]:
    _, head = lease_of(store, execution) or (None, None)
    status, silence = (head.holder.status(), time.time() - head.renewed) if head else ("dead", 0)
    if head and (status == "alive" or (status != "dead" and silence < lease_seconds())):
        yield Finding(OK, "lease", f"{head.holder} is computing {record.node}")
        return
    holder = f"{head.holder}, which is {'dead' if status == 'dead' else 'silent'}" if head else "a dead attempt"
    fix = f"The next run that needs it takes over. To finish this one, run it again with --run-id {record.run_id}"
    yield Finding(PROBLEM, "lease", f"stale: {record.node} of {record.run_id} is held by {holder}", fix)


def _problem(subject: str, error: AdapterError) -> Finding:
    return Finding(PROBLEM, subject, error.cause, error.fix or None)
