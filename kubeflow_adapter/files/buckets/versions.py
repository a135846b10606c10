"""Publish a version of a model in a serving folder, although a bucket cannot rename a folder.

The files first go to a hidden folder. Once all have arrived, the store copies them to the version's own folder, and
the file by which a loader knows a model comes last.
"""

import contextlib
import secrets
import time
from collections.abc import Callable

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.files.buckets import objects, transfer
from kubeflow_adapter.files.buckets.clouds import cloud_of
from kubeflow_adapter.files.buckets.place import Place
from kubeflow_adapter.files.system import ABANDONED_AFTER, HIDDEN

_CLAIM = ".claimed-"  # With a version's number. It holds how many files that version is to have.
_ENTRY_FILES = ("saved_model.pb", "saved_model.pbtxt", "model.json", "MLmodel")


def publish(folder: Place, upload: Callable[[Place], None], may_take: Callable[[int], bool]) -> str:
    """Returns the new version, which is higher than all that were there.

    Args:
        upload: Uploads the model to the place that it is given.
        may_take: A second opinion on whether a number is free, for stores that ignore the condition on a write.
    """
    hidden = folder / (HIDDEN + secrets.token_hex(8))
    try:
        upload(hidden)
        model = objects.listing(hidden)
        version = _claim(folder, len(model.files), may_take)
        last = [name for name in model.files if name.rpartition("/")[2] in _ENTRY_FILES]
        try:
            transfer.copy(hidden, model, model.files.keys() - set(last), folder / version)
            transfer.mark_folders(folder / version, model.empty_folders)
            transfer.copy(hidden, model, last, folder / version)
        except BaseException:
            with contextlib.suppress(AdapterError):
                objects.is_folder(folder, patient=False)
                _withdraw(folder, version)
            raise
        with contextlib.suppress(AdapterError):  # The model is served now, so the push must not fail any more.
            objects.delete(folder, [(folder / (_CLAIM + version)).key])
            _remove_abandoned(folder)
        return version
    finally:
        with contextlib.suppress(AdapterError):
            objects.is_folder(folder, patient=False)
            objects.remove(hidden)


def _claim(folder: Place, file_count: int, may_take: Callable[[int], bool]) -> str:
    """A server takes the highest number. That is the time, as for TFX, unless a version has that already."""
    taken = (name.removeprefix(_CLAIM) for name in objects.names_in(folder))
    number = max([int(time.time()), *(int(name) + 1 for name in taken if name.isascii() and name.isdigit())])
    while True:
        claim = folder / f"{_CLAIM}{number}"
        if may_take(number) and cloud_of(claim).write(claim, str(file_count).encode(), only_if_new=True):
            if not objects.is_folder(folder / str(number)):
                return str(number)
            objects.delete(folder, [claim.key])  # Another push has come and gone since we looked.
        number += 1


def _withdraw(folder: Place, version: str) -> None:
    place = folder / version
    entries = [name for name in objects.listing(place).files if name.rpartition("/")[2] in _ENTRY_FILES]
    objects.delete(folder, [(place / name).key for name in entries])
    objects.remove(place)
    objects.delete(folder, [(folder / (_CLAIM + version)).key])


def _remove_abandoned(folder: Place) -> None:
    """What killed pushes have left. A version that had become whole may have been served, and stays."""
    for name in (name for name in objects.names_in(folder) if name.startswith((HIDDEN, _CLAIM))):
        times = [file.modified for file in objects.listing(folder / name).files.values()]
        if not times or time.time() - max(times) < ABANDONED_AFTER:
            continue
        version = name.removeprefix(_CLAIM)
        expected = cloud_of(folder).read(folder / name) if version.isdigit() else b""
        if expected.isdigit() and len(objects.listing(folder / version).files) < int(expected):
            _withdraw(folder, version)
        else:
            objects.remove(folder / name)
