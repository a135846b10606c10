"""Files outside the store: what they hold now, and whether a step's outputs are still there."""

import glob
import hashlib
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import digest

Inventory = Mapping[str, Any]
"""For each output's URI, how many files it held, and the sizes of some of them."""

_LARGE = 4 * 2**20
_SETTLED_NS = 2 * 10**9  # Some file systems tell time this coarsely, so a newer edit could hide.
_MAX_LISTED = 500


def is_remote(path: str) -> bool:
    return "://" in path


def matching(base: str, patterns: Iterable[str] = ()) -> list[str]:
    """The files that patterns match within a folder, or with no pattern, all at or under a path."""
    if is_remote(base):
        tops = [path for pattern in patterns for path in _fileio().glob(os.path.join(base, pattern))]
    else:
        # Unlike Python's, TensorFlow's `*` matches a leading dot, and TFX reads with TensorFlow's.
        forms = [form for p in patterns for form in (p, os.path.join(os.path.dirname(p), "." + os.path.basename(p)))]
        tops = [p for form in forms for p in glob.glob(os.path.join(glob.escape(base), form), recursive=True)]
    return sorted({file for top in (tops if patterns else [base]) for file in _files_under(top)})


def content_digest(path: str, store: Store | None) -> str:
    """A large file is read once for each change, which the store remembers. A remote one never is."""
    if is_remote(path):
        status = _fileio().stat(path)
        return digest(status.length, status.mtime_nsec)
    before = _version(path)
    if store is None or before[0] < _LARGE or time.time_ns() - before[1] < _SETTLED_NS:
        return _read_digest(path)
    subject = ["file", os.path.realpath(path), *before]
    if remembered := store.note(subject):
        return remembered
    found = _read_digest(path)
    return store.write_note(subject, found) if _version(path) == before else found


def condensed(digests: Mapping[str, str]) -> dict[str, str]:
    """Digests by file, or by folder where there are too many files to store."""
    if len(digests) <= _MAX_LISTED:
        return dict(digests)
    return {os.path.join(os.path.commonpath(list(digests)), "*"): digest(digests)}


def inventory(uris: Iterable[str]) -> Inventory:
    taken = {}
    for uri in filter(exists, uris):
        files = matching(uri)
        sample = files[:: len(files) // _MAX_LISTED + 1]
        taken[uri] = {"count": len(files), "sizes": {file.removeprefix(uri): _size(file) for file in sample}}
    return taken


def first_missing(taken: Inventory) -> str | None:
    """A path that is gone, or is not the size that it was. Added files do no harm."""
    for uri, held in taken.items():
        if not exists(uri) or (held["count"] > len(held["sizes"]) and len(matching(uri)) < held["count"]):
            return uri
        for name, size in held["sizes"].items():
            if not exists(uri + name) or _size(uri + name) != size:
                return uri + name
    return None


def _version(path: str) -> tuple[int, ...]:
    status = os.stat(path)  # An edit can put mtime back, but not ctime.
    return status.st_size, status.st_ctime_ns, status.st_mtime_ns, status.st_ino


def _read_digest(path: str) -> str:
    hashed = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            hashed.update(block)
    return hashed.hexdigest()[:32]


def _files_under(top: str) -> Iterator[str]:
    if is_remote(top):
        walked = _fileio().walk(top) if _fileio().isdir(top) else [("", (), [top] * exists(top))]
        yield from (os.path.join(folder, name) for folder, _, names in walked for name in names)
        return
    walked = os.walk(top, followlinks=True) if os.path.isdir(top) else [("", (), [top])]
    yield from filter(os.path.isfile, (os.path.join(folder, name) for folder, _, names in walked for name in names))


def exists(path: str) -> bool:
    return _fileio().exists(path) if is_remote(path) else os.path.exists(path)


def _size(path: str) -> int:
    return _fileio().stat(path).length if is_remote(path) else os.path.getsize(path)


def _fileio() -> Any:
    from tfx.dsl.io import fileio  # Loads TensorFlow, which local files never need.

    return fileio
