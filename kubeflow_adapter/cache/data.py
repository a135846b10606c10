"""Digests of files and folders. What is large and has not changed is not read again."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence

from kubeflow_adapter.files import Tree, file_system_for
from kubeflow_adapter.files.paths import common_folder
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import digest, file_digest

ALL_FILES = "/**"
MAX_LISTED = 500

_LARGE = 4 * 2**20
_SETTLED_NS, _SETTLED_IF_EXACT_NS = 2 * 10**9, 2 * 10**7

Stamp = tuple[int, int, int, int]


def content_digest(path: str, store: Store | None) -> str:
    """The digest of a file. The store remembers that of a large one, and a remote one is never read."""
    if not (system := file_system_for(path)).is_local:
        return digest(*system.version(path))
    before = stamp_of(path)
    if store is None or before[0] < _LARGE or not is_settled([before]):
        return file_digest(path)
    subject = notes.file_digest(os.path.realpath(path), before)
    if remembered := store.note(subject):
        return remembered
    found = file_digest(path)
    return store.write_note(subject, found) if stamp_of(path) == before else found


def digests_of(tree: Tree, store: Store | None) -> dict[str, str]:
    """The digest of each file and empty folder, by path. If they are too many to store, one for their whole folder."""
    folders = {f"{folder}/": digest("folder", leads_to) for folder, leads_to in tree.folders.items()}
    known = folders | {file: digest(*version) for file, version in tree.versions.items()}
    if len(tree.files) + len(folders) <= MAX_LISTED:
        return {file: known.get(file) or content_digest(file, store) for file in tree.files} | folders
    common = common_folder([*tree.files, *folders])
    return {common + ALL_FILES: files_digest(common, [f for f in tree.files if f not in known], store, known)}


def folder_digest(folder: str, store: Store | None) -> str:
    return _digest_within(folder, digests_of(file_system_for(folder).tree(folder), store))


def files_digest(folder: str, files: Sequence[str], store: Store | None, known: Mapping[str, str] = {}) -> str:
    """One digest for these files and those that are `known`, by their names within a folder."""

    def work_out() -> str:
        return _digest_within(folder, {**known, **{file: content_digest(file, store) for file in files}})

    if store is None or len(files) <= MAX_LISTED or not file_system_for(folder).is_local:
        return work_out()
    before = list(map(stamp_of, files))
    subject = notes.files_digest(folder, digest(files, before, known))
    if remembered := store.note(subject):
        return remembered
    may_keep, found = is_settled(before), work_out()
    return store.write_note(subject, found) if may_keep and list(map(stamp_of, files)) == before else found


def stamp_of(path: str) -> Stamp:
    status = os.stat(path)  # An edit can put mtime back, but not ctime.
    return status.st_size, status.st_ctime_ns, status.st_mtime_ns, status.st_ino


def is_settled(stamps: Iterable[Stamp]) -> bool:
    """Whether a new edit would give another stamp. Clocks tick, and some file systems tell only whole seconds."""
    now = time.time_ns()
    return all(now - changed > (_SETTLED_IF_EXACT_NS if changed % 10**7 else _SETTLED_NS) for _, changed, *_ in stamps)


def _digest_within(folder: str, digests: Mapping[str, str]) -> str:
    return digest({path.removeprefix(folder): value for path, value in digests.items()})
