"""What is in a bucket, seen as files and folders. A whole folder costs one request for each 1,000 objects."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from kubeflow_adapter.files.s3.client import S3Path, request
from kubeflow_adapter.files.system import Refused

_HADOOPS_MARKER = "_$folder$"
_MOST_KEYS = 1000  # In one request to delete.


@dataclass(frozen=True)
class Object:
    size: int
    etag: str
    modified: int  # In whole seconds, which is all that S3 keeps.

    @classmethod
    def described_by(cls, answer: Mapping[str, Any]) -> "Object":
        size = answer["Size"] if "Size" in answer else answer["ContentLength"]
        return cls(size, answer.get("ETag", "").strip('"'), int(answer["LastModified"].timestamp()))

    @property
    def version(self) -> tuple[int, str]:
        """It changes with the content, however soon that is rewritten."""
        return self.size, self.etag or str(self.modified)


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


def listing(place: S3Path, patterns: Sequence[str] = ()) -> Listing:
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


def head(place: S3Path) -> Object | None:
    try:
        return Object.described_by(request(place, "head_object", Key=place.key)) if place.key else None
    except Refused as error:
        if error.code in ("404", "NoSuchKey"):
            return None
        raise


def is_folder(place: S3Path, patient: bool = True) -> bool:
    page = request(place, "list_objects_v2", patient=patient, Prefix=place.prefix, MaxKeys=1)
    return bool(page.get("Contents") or page.get("IsTruncated") or not place.key)


def names_in(place: S3Path) -> list[str]:
    """Of files and of folders. SeaweedFS goes on naming a folder for a while after its last object is gone."""
    keys = []
    for page in _pages(place, Prefix=place.prefix, Delimiter="/"):
        keys += [entry["Key"] for entry in page.get("Contents", ())]
        keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", ())]
    return sorted({key.removeprefix(place.prefix).removesuffix(_HADOOPS_MARKER).rstrip("/") for key in keys} - {""})


def check_writable(place: S3Path, patient: bool) -> None:
    """It begins an upload and gives it up, which takes the right to write and stores no object."""
    place.check_plain()
    is_folder(place, patient)
    key = place.prefix + ".probe"
    begun = request(place, "create_multipart_upload", patient=patient, Key=key)
    with contextlib.suppress(Refused):
        request(place, "abort_multipart_upload", Key=key, UploadId=begun["UploadId"])


def remove(place: S3Path) -> None:
    """All that is at or under a place, and the parts that unfinished uploads have left there."""
    keys = [place.prefix + name for name, _ in _objects(place, place.prefix)]
    delete(place, keys or ([place.key] if head(place) else []))
    for key, upload_id in unfinished_uploads(place):
        with contextlib.suppress(Refused):  # Another process may have been first.
            request(place, "abort_multipart_upload", Key=key, UploadId=upload_id)


def delete(place: S3Path, keys: Sequence[str]) -> None:
    """Delete objects in the place's bucket. It is no fault if one is not there."""
    for start in range(0, len(keys), _MOST_KEYS):
        left = [{"Key": key} for key in keys[start : start + _MOST_KEYS]]
        with contextlib.suppress(Refused):  # Older MinIO servers refuse the checksum that boto3 gives a batch.
            left = request(place, "delete_objects", Delete={"Objects": left, "Quiet": True}).get("Errors", [])
        for entry in left:
            request(place, "delete_object", Key=entry["Key"])


def unfinished_uploads(place: S3Path) -> list[tuple[str, str]]:
    """The key and the id of each, at or under a place. A store that will not list them seems to have none."""
    found: list[tuple[str, str]] = []
    position: dict[str, Any] = {}
    with contextlib.suppress(Refused):
        while True:
            page = request(place, "list_multipart_uploads", Prefix=place.key, **position)
            found += [(entry["Key"], entry["UploadId"]) for entry in page.get("Uploads", ())]
            if not page.get("IsTruncated"):
                break
            position = {name: page.get(f"Next{name}", "") for name in ("KeyMarker", "UploadIdMarker")}
    return [(key, upload_id) for key, upload_id in found if f"{key}/".startswith(place.prefix)]


def _pages(place: S3Path, **query: Any) -> Iterator[Any]:
    while True:
        yield (page := request(place, "list_objects_v2", **query))
        if not page.get("IsTruncated"):
            return
        query["ContinuationToken"] = page["NextContinuationToken"]


def _objects(place: S3Path, prefix: str) -> Iterator[tuple[str, Object]]:
    for page in _pages(place, Prefix=prefix):
        for entry in page.get("Contents", ()):
            yield entry["Key"].removeprefix(place.prefix), Object.described_by(entry)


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
