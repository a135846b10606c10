"""The `FileSystem` of s3://, minio:// and gs://. Steps get local copies of its files."""

import contextlib
import errno
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager

from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.files import staging
from kubeflow_adapter.files.buckets import objects, transfer, versions
from kubeflow_adapter.files.buckets.cloud import GCS_AWAY, S3_AWAY
from kubeflow_adapter.files.buckets.clouds import cloud_of
from kubeflow_adapter.files.buckets.objects import Listing
from kubeflow_adapter.files.buckets.place import Place
from kubeflow_adapter.files.paths import scheme_of, split_at_wildcard
from kubeflow_adapter.files.system import Draft, FileSystem, Tree, Version
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.values import digest


class BucketFiles(FileSystem):
    is_staged = True

    def __init__(self, usual_scheme: str, is_open_to_tensorflow: bool = False) -> None:
        """`usual_scheme` is the one by which other programs know these objects."""
        self._usual_scheme, self.is_open_to_tensorflow = usual_scheme, is_open_to_tensorflow

    def exists(self, path: str) -> bool:
        return self.is_folder(path) or objects.head(Place.at(path)) is not None

    def is_folder(self, path: str) -> bool:
        return objects.is_folder(Place.at(path))

    def names_in(self, folder: str) -> list[str]:
        return objects.names_in(Place.at(folder))

    def version(self, file: str) -> Version:
        if found := objects.head(Place.at(file)):
            return found.version
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), file)

    def tree(self, base: str, patterns: Sequence[str] = ()) -> Tree:
        place, wanted = _search(base, patterns)
        listing = objects.listing(place, wanted)
        found = {str(place / name): file.version for name, file in listing.files.items()}
        times = {str(place / name): f.tensorflows_time for name, f in listing.files.items() if f.tensorflows_time}
        return Tree(sorted(found), {str(place / name): "." for name in listing.empty_folders}, {**found}, times)

    def remove(self, folder: str) -> None:
        objects.remove(Place.at(folder))

    def check_url(self, folder: str) -> None:
        Place.at(folder).check_plain()

    def check_writable(self, folder: str) -> None:
        objects.check_writable(Place.at(folder), patient=_is_in_pod())

    def download(self, file: str) -> str:
        copy = os.path.join(tempfile.mkdtemp(), os.path.basename(file))
        transfer.download(Place.at(file), objects.listing(Place.at(file)), copy)
        return copy

    def bytes_under(self, path: str) -> int:
        return sum(objects.listing(Place.at(path)).sizes.values())

    def resolved(self, path: str) -> str:
        return self._usual_scheme + path.removeprefix(scheme_of(path)).rstrip("/")

    def versions_in(self, folder: str) -> list[int]:
        found = super().versions_in(folder)
        while found and not self.exists(os.path.join(folder, str(found[-1]))):  # It has just been removed.
            found.pop()
        return found

    @contextlib.contextmanager
    def new_version(self, folder: str, may_take: Callable[[int], bool]) -> Iterator[Draft]:
        def publish(written: str) -> str:
            return versions.publish(Place.at(folder), functools.partial(_upload, written), may_take)

        with staging.scratch() as local:
            yield Draft(local, publish)

    def unfinished_uploads(self, folder: str) -> list[str]:
        place = Place.at(folder)
        return [str(place.with_key(key)) for key in cloud_of(place).unfinished_uploads(place)]

    def is_missing(self, path: str) -> bool:
        place, _ = _search(path, ())
        return not (objects.is_folder(place, patient=_is_in_pod()) or objects.head(place))

    def is_away(self, error: str) -> bool:
        return S3_AWAY in error or GCS_AWAY in error

    @contextlib.contextmanager
    def local_copy(self, path: str, patterns: Sequence[str] = ()) -> Iterator[str]:
        place, wanted = _search(path, patterns)
        listing = objects.listing(place, wanted)

        def download(copy: str) -> None:
            transfer.download(place, listing, copy)
            if objects.listing(place, wanted) != listing:
                raise AdapterError(f"{path} changed while it was being downloaded", fix="Try again once it is at rest.")

        with _cached(place, listing, download) as copy:
            yield copy + path.removeprefix(str(place))

    @contextlib.contextmanager
    def written_to(self, path: str) -> Iterator[str]:
        place = Place.at(path)
        with staging.scratch() as outgoing:
            yield (local := os.path.join(outgoing, _name_of(place)))
            _upload(local, place)
            if os.path.exists(local) and not staging.has_links(local):  # The next step is likely to read it.
                listing = objects.listing(place)
                with contextlib.suppress(OSError), _cached(place, listing, functools.partial(_move, local, listing)):
                    pass

    def move_in(self, folder: str, path: str) -> None:
        _upload(folder, Place.at(path))
        shutil.rmtree(folder)

    def write_over(self, local: str, path: str) -> None:
        transfer.upload(local, staging.Contents.of(local), Place.at(path))


def _search(base: str, patterns: Sequence[str]) -> tuple[Place, list[str]]:
    """The place before a URL's first wildcard, and the patterns to match within it."""
    fixed, wild = split_at_wildcard(base)
    if wild and not scheme_of(fixed):
        raise BadInput(f"{Place.at(base)} has a wildcard in its bucket", fix="Name one bucket.")
    return Place.at(fixed), [f"{wild}/{pattern}" for pattern in patterns] or ([wild] if wild else [])


def _upload(path: str, place: Place) -> None:
    """To a new place. If it fails, it removes what it has sent, as far as the store still answers."""
    contents = staging.Contents.of(path)  # A link counts as what it leads to.
    try:
        transfer.upload(path, contents, place)
    except BaseException:
        with contextlib.suppress(AdapterError):
            objects.is_folder(place, patient=False)
            objects.delete(place, [(place / name).key for name in contents.files])
        raise


def _cached(place: Place, listing: Listing, fill: Callable[[str], None]) -> AbstractContextManager[str]:
    version = digest(place.bucket, place.key, [(n, vars(f)) for n, f in listing.files.items()], listing.empty_folders)
    files = {name: (file.size, file.modified) for name, file in listing.files.items()}
    return staging.cached(version, _name_of(place), staging.Contents(files, set(listing.empty_folders)), fill)


def _move(path: str, listing: Listing, copy: str) -> None:
    if {name: size for name, (size, _) in staging.Contents.of(path).files.items()} != listing.sizes:
        raise FileExistsError(f"The folder that {path} went to has other files too.")
    for name, file in listing.files.items():
        os.utime(transfer.local_path(path, name), (file.modified, file.modified))
    os.rename(path, copy)


def _name_of(place: Place) -> str:
    """A copy keeps its name, since code may go by a file's suffix."""
    name = place.key.rpartition("/")[2]
    return place.bucket if name in ("", ".", "..") else name


def _is_in_pod() -> bool:
    """A person should hear of a wrong address at once. A pod should outlast a restart of the server."""
    return bool(Identity.from_environment().pod_name)
