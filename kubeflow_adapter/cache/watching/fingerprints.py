"""What a file, a path or a listing is like now, as a short text that changes when it does."""

import os
import stat
from fnmatch import fnmatchcase

from kubeflow_adapter.cache.watching.zones import BY_PRODUCTS
from kubeflow_adapter.files import file_system_for, split_at_wildcard
from kubeflow_adapter.files.overlay.policy import OF_TRACKERS
from kubeflow_adapter.files.overlay.view import View
from kubeflow_adapter.values import digest

ABSENT, FILE, FOLDER, PIPE = "absent", "file", "folder", "pipe"

_UNLISTED = BY_PRODUCTS | OF_TRACKERS


def of_path(path: str) -> str:
    return kind_in(version(path))


def of_listing(pattern: str, view: View | None = None) -> str:
    base, rest = split_at_wildcard(pattern)
    found = {path.removeprefix(base).strip("/") for path in file_system_for(base).glob(base, rest)}
    for name, place in view.under(base).items() if view else ():
        if not place:
            found.discard(name)
        elif fnmatchcase(name, rest.replace("**/", "*")) and ("**" in rest or name.count("/") == rest.count("/")):
            found.add(name)
    return digest(sorted({name for name in found if _UNLISTED.isdisjoint(name.split("/"))}))


def version(path: str) -> str:
    """Quick to take, and different after any write. It is compared only on one machine, within one run."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ABSENT
    if stat.S_ISREG(status.st_mode):
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ino}"
    return FOLDER if stat.S_ISDIR(status.st_mode) else PIPE


def kind_in(version: str) -> str:
    return FILE if version[0].isdigit() else version


def size_in(version: str) -> str:
    return version.partition(" ")[0]
