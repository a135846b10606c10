"""The local copies that steps get of the files in buckets.

Each copy has a folder of its own in a cache that the machine's processes share. Whoever uses a copy holds a shared
lock on that folder, and whoever removes it needs an exclusive one. The system frees the locks of a killed process.
"""

import contextlib
import fcntl
import itertools
import os
import re
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files.local import nearest_existing

FOLDER_VARIABLE = "KUBEFLOW_ADAPTER_STAGING"
LIMIT_VARIABLE = "KUBEFLOW_ADAPTER_STAGING_LIMIT"

_ENTRY = re.compile(r"(copy|scratch)-[0-9a-f]{32}(-[0-9]+)?")
_MOST_COPIES = 500  # However small they are, so that adding up their sizes stays quick.
_SIZE, _WHOLE = "size", "whole"  # The files that say how large a copy will be, and that it has been made.


@dataclass(frozen=True)
class Contents:
    """What a copy holds, by the names within it. Each file has its size and its time. A lone file is named ""."""

    files: Mapping[str, tuple[int, float]]
    empty_folders: set[str]

    @classmethod
    def of(cls, path: str) -> "Contents":
        files, empty_folders = {"": os.stat(path)} if os.path.isfile(path) else {}, set()
        for parent, folders, names in () if files else os.walk(path, followlinks=True, onerror=_raise_unless_gone):
            if links := [name for name in folders if os.path.islink(os.path.join(parent, name))]:
                above = {os.path.realpath(level) for level in (Path(parent), *Path(parent).parents)}
                loops = {name for name in links if os.path.realpath(os.path.join(parent, name)) in above}
                folders[:] = [name for name in folders if name not in loops]
            if not (folders or names):
                empty_folders.add(parent[len(path) + 1 :])
            for file in filter(os.path.isfile, (os.path.join(parent, name) for name in names)):
                files[file[len(path) + 1 :]] = os.stat(file)
        return cls({name: (status.st_size, status.st_mtime) for name, status in files.items()}, empty_folders)


@contextlib.contextmanager
def scratch() -> Iterator[str]:
    """An empty local folder. If this process is killed, the next one to stage anything removes it."""
    with _held(f"scratch-{secrets.token_hex(16)}") as entry:
        try:
            yield str(entry)
        finally:
            shutil.rmtree(entry, ignore_errors=True)


def folder() -> str:
    """Where the copies are kept. It may not exist yet, and nothing of the user's is in it."""
    if chosen := os.environ.get(FOLDER_VARIABLE):
        return os.path.join(os.path.abspath(chosen), "kubeflow-adapter-staging")
    usual = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "kubeflow-adapter", "staging")
    if usual.is_absolute() and os.access(nearest_existing(usual), os.W_OK):
        return str(usual)
    return os.path.join(tempfile.gettempdir(), f"kubeflow-adapter-staging-{os.geteuid()}")


def limit() -> int:
    """How many bytes the copies may take. Only those that are in use can go beyond it."""
    text = os.environ.get(LIMIT_VARIABLE) or "10Gi"
    if not (found := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([KMGT])(I?))?B?", text.upper())):
        raise BadInput(f"{LIMIT_VARIABLE} is {text!r}, which is no size", fix="Write it as 500Mi or 20Gi.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " KMGT".index(found[2] or " "))


def check() -> None:
    """Refuse settings with which nothing could be staged."""
    limit()
    existing = nearest_existing(folder())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise BadInput(
            f"Cannot keep copies of a bucket's files in {folder()}", fix=f"Name a folder in {FOLDER_VARIABLE}."
        )
    if str(existing) == folder() and existing.stat().st_uid != os.geteuid():
        raise BadInput(f"{folder()} belongs to another user", fix=f"Name a folder in {FOLDER_VARIABLE}.")


@contextlib.contextmanager
def cached(version: str, name: str, contents: Contents, fill: Callable[[str], None]) -> Iterator[str]:
    """The path of a copy, which ends in `name`. Of all the processes that want it, one fills it and the others wait."""
    try:
        for number in itertools.count():
            with _held(f"copy-{version}-{number}") as entry:
                path = str(entry / "files" / name)
                if _fill_once(entry, path, contents, fill) or Contents.of(path) == contents:
                    os.utime(entry, ns=(time.time_ns(),) * 2)  # The kernel's own stamp moves only every few ms.
                    yield path
                    return
            _remove_if_unused(entry)  # A step has written to it, or something has tidied the disk.
    finally:
        _trim()


def _fill_once(entry: Path, path: str, contents: Contents, fill: Callable[[str], None]) -> bool:
    """Whether it was this call that filled it."""
    with open(entry / "filling", "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if (entry / _WHOLE).exists():
            return False
        shutil.rmtree(entry / "files", ignore_errors=True)
        (entry / "files").mkdir()
        (entry / _SIZE).write_text(str(sum(size for size, _ in contents.files.values())))
        _trim()
        fill(path)
        (entry / _WHOLE).touch()
        return True


@contextlib.contextmanager
def _held(name: str) -> Iterator[Path]:
    check()
    entry = Path(folder(), name)
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    while True:  # It may be removed while we wait for the lock.
        with contextlib.suppress(FileExistsError):
            entry.mkdir()
        with _locked(entry, fcntl.LOCK_SH) as is_ours:
            if is_ours:
                yield entry
                return


@contextlib.contextmanager
def _locked(entry: Path, kind: int) -> Iterator[bool]:
    """It gives False if the folder is gone, or if the lock was not to be waited for and is taken."""
    with contextlib.ExitStack() as stack:
        try:
            stack.callback(os.close, descriptor := os.open(entry, os.O_RDONLY))
            fcntl.flock(descriptor, kind)
            is_ours = os.path.samestat(os.fstat(descriptor), entry.stat())
        except (FileNotFoundError, BlockingIOError):
            is_ours = False
        yield is_ours


def _remove_if_unused(entry: Path) -> bool:
    with contextlib.suppress(PermissionError), _locked(entry, fcntl.LOCK_EX | fcntl.LOCK_NB) as is_ours:
        if is_ours:
            (entry / _WHOLE).unlink(missing_ok=True)
            shutil.rmtree(entry, ignore_errors=True)
        return is_ours
    return False


def _trim() -> None:
    """Remove what killed processes have left, and then the copies that were used longest ago."""
    copies = []
    for entry in (entry for entry in Path(folder()).glob("*") if _ENTRY.fullmatch(entry.name)):
        is_whole = entry.name.startswith("copy") and os.path.exists(entry / _WHOLE)
        if is_whole or not _remove_if_unused(entry):
            with contextlib.suppress(OSError, ValueError):  # It has no size yet, or is being removed.
                copies.append((entry.stat().st_mtime_ns, int((entry / _SIZE).read_text()), entry))
    excess = sum(size for _, size, _ in copies) - limit()
    for position, (_, size, entry) in enumerate(sorted(copies)):
        if (excess > 0 or position < len(copies) - _MOST_COPIES) and _remove_if_unused(entry):
            excess -= size


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def has_links(path: str) -> bool:
    paths = (Path(path), *Path(path).rglob("*"))
    return any(found.is_symlink() or (found.is_file() and found.stat().st_nlink > 1) for found in paths)
