"""What is in a bucket, seen as files and folders. A whole folder costs one request for each 1,000 objects."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from kubeflow_adapter.files.buckets.cloud import Object, Page
from kubeflow_adapter.files.buckets.clouds import cloud_of, for_each
from kubeflow_adapter.files.buckets.place import Place

_HADOOPS_MARKER = "_$folder$"


@dataclass(frozen=True)
class Listing:
    """What is at or under a place. Names are relative to it, so a place that is one file has the name ""."""

    files: Mapping[str, Object] = field(default_factory=dict)
    empty_folders: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.files or self.empty_folders)

    @property
    def sizes(self) -> dict[str, int]:
        return {name: found.size for name, found in self.files.items()}


def listing(place: Place, patterns: Sequence[str] = ()) -> Listing:
    """With patterns, only what they match, and all that is in the folders that they match."""
    if not patterns:
        found = _as_files(_objects(place, place.prefix))
        return found or Listing({"": file} if (file := head(place)) else {})
    split = [[part for part in pattern.split("/") if part not in ("", ".")] for pattern in patterns]
    if not all(split):
        return listing(place)
    starts = {re.split(r"[*?\[]", "/".join(parts))[0] for parts in split}
    shortest = sorted(start for start in starts if not start.startswith(tuple(starts - {start})))
    found = _as_files(entry for start in shortest for entry in _objects(place, place.prefix + start))

    def is_wanted(name: str) -> bool:
        return any(_is_at_or_under(name.split("/"), parts) for parts in split)

    files = {name: file for name, file in found.files.items() if is_wanted(name)}
    return Listing(files, list(filter(is_wanted, found.empty_folders)))


def head(place: Place) -> Object | None:
    return cloud_of(place).head(place) if place.key else None


def is_folder(place: Place, patient: bool = True) -> bool:
    """A page may be empty though more follow, as where many objects have been deleted."""
    pages = _pages(place.with_key(place.prefix), most=1, patient=patient)
    return any(page.objects for page in pages) or not place.key


def names_in(place: Place) -> list[str]:
    """Of files and of folders. SeaweedFS goes on naming a folder for a while after its last object is gone."""
    keys = []
    for page in _pages(place.with_key(place.prefix), by_folder=True):
        keys += [*(key for key, _ in page.objects), *page.folders]
    return sorted({key.removeprefix(place.prefix).removesuffix(_HADOOPS_MARKER).rstrip("/") for key in keys} - {""})


def check_writable(place: Place, patient: bool) -> None:
    place.check_plain()
    is_folder(place, patient)
    cloud_of(place).begin_upload(place, patient)


def remove(place: Place) -> None:
    """All that is at or under a place, and the parts that unfinished uploads have left there."""
    keys = [place.prefix + name for name, _ in _objects(place, place.prefix)]
    delete(place, keys or ([place.key] if head(place) else []))
    cloud_of(place).abort_uploads(place)


def delete(place: Place, keys: Sequence[str]) -> None:
    """Delete objects in the place's bucket. It is no fault if one is not there."""
    left = cloud_of(place).delete_at_once(place, keys)
    for_each(place, left, lambda cloud, key: cloud.delete(place.with_key(key)))


def _pages(start: Place, by_folder: bool = False, most: int = 1000, patient: bool = True) -> Iterator[Page]:
    yield (page := cloud_of(start).page(start, "", by_folder, most, patient))
    while page.next:
        yield (page := cloud_of(start).page(start, page.next, by_folder, 1000, patient))


def _objects(place: Place, prefix: str) -> Iterator[tuple[str, Object]]:
    for page in _pages(place.with_key(prefix)):
        yield from ((key.removeprefix(place.prefix), found) for key, found in page.objects)


def _as_files(objects: Iterable[tuple[str, Object]]) -> Listing:
    """Tools mark a folder with an object whose key is the folder's, with a slash, with a suffix, or with nothing."""
    files, marked = {}, set()
    for name, found in objects:
        if name.endswith(("/", _HADOOPS_MARKER)) or not name:
            marked.add(name.removesuffix(_HADOOPS_MARKER).rstrip("/"))
        else:
            files[name] = found
    filled = {folder for name in (*files, *marked) if name for folder in _folders_above(name)}
    files = {name: found for name, found in sorted(files.items()) if found.size or name not in filled}
    return Listing(files, sorted(marked - filled - files.keys()))


def _folders_above(name: str) -> Iterator[str]:
    yield ""
    yield from itertools.accumulate(name.split("/")[:-1], "{}/{}".format)


def _is_at_or_under(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether a path, or a folder above it, matches. The rules are those of `FileSystem.glob`."""
    for position, part in enumerate(pattern):
        if "**" in part:
            rest = "/".join(pattern[position:]).replace("**/", "*")
            return any(fnmatchcase(path, rest) for path in itertools.accumulate(names[position:], "{}/{}".format))
        if position >= len(names) or not (names[position] == part or fnmatchcase(names[position], part)):
            return False
    return True
