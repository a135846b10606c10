"""The `Cloud` of gs://: Google Cloud Storage. It keeps to what google-cloud-storage has both in 2.19 and in 3."""

import datetime
import math
import re
import struct
from collections.abc import Callable
from typing import Any

from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.files.buckets import gcs_client
from kubeflow_adapter.files.buckets.cloud import PART_BYTES, Answer, Cloud, Object, Page
from kubeflow_adapter.files.buckets.place import Place
from kubeflow_adapter.files.system import Refused

_ONCE: Any = {"timeout": (10, 60), "retry": None}  # `attempt` does the retrying.
_LISTED = "items(name,size,md5Hash,generation,updated,kmsKeyName),prefixes,nextPageToken"


class Gcs(Cloud):
    connections = 10  # As many as its client keeps open.

    def __init__(self) -> None:
        self._connection = gcs_client.Connection()

    def page(self, start: Place, after: str, by_folder: bool, most: int, patient: bool) -> Page:
        query = {"prefix": start.key, "page_token": after or None, "delimiter": "/" if by_folder else None}

        def ask() -> Page:
            found = self._bucket(start).list_blobs(**query, page_size=most, fields=_LISTED, **_ONCE)
            page = next(found.pages)
            return Page([(blob.name, _object(blob)) for blob in page], list(page.prefixes), found.next_page_token or "")

        return self.attempt("list", start, ask, patient)

    def head(self, place: Place) -> Object | None:
        blob = self.attempt("read", place, lambda: self._bucket(place).get_blob(place.key, **_ONCE))
        return blob and _object(blob)

    def read(self, place: Place) -> bytes:
        return self._on_blob("read", place, lambda blob: blob.download_as_bytes(**_ONCE))

    def write(self, place: Place, content: bytes, only_if_new: bool = False) -> bool:
        options = {"if_generation_match": 0 if only_if_new else None, **_ONCE}
        try:
            self._on_blob("write to", place, lambda blob: blob.upload_from_string(content, **options))
        except Refused as error:
            if not (only_if_new and error.code == "412"):
                raise
            return False
        return True

    def download(self, place: Place, size: int, file: str) -> None:
        self._on_blob("read", place, lambda blob: blob.download_to_filename(file, **_ONCE))

    def upload(self, file: str, place: Place) -> None:
        def send(blob: Any) -> None:
            blob.chunk_size = PART_BYTES  # Each thread holds this much in memory.
            blob.upload_from_filename(file, checksum="md5", **_ONCE)

        self._on_blob("write to", place, send)

    def begin_upload(self, place: Place, patient: bool) -> None:
        """One that gets no content takes no room, and ends by itself."""
        probe = self._bucket(place).blob(place.prefix + ".probe")
        self.attempt("write to", place, lambda: probe.create_resumable_upload_session(**_ONCE), patient)

    def copy(self, source: Place, size: int, target: Place) -> None:
        def rewrite(blob: Any) -> None:
            original, token = self._bucket(source).blob(source.key), None
            while token := blob.rewrite(original, token, **_ONCE)[0]:  # A large one takes several requests.
                pass

        self._on_blob("write to", target, rewrite)

    def delete(self, place: Place) -> None:
        try:
            self._on_blob("delete", place, lambda blob: blob.delete(**_ONCE))
        except Refused as error:
            if error.code != "404":
                raise

    def explained(self, error: Exception, place: Place, action: str) -> AdapterError | None:
        return self._connection.explained(error, place, action)

    def _on_blob(self, action: str, place: Place, work: Callable[[Any], Answer]) -> Answer:
        return self.attempt(action, place, lambda: work(self._bucket(place).blob(place.key)))

    def _bucket(self, place: Place) -> Any:
        if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*[a-z0-9]", place.bucket):
            raise BadInput(f"{place} is no valid URL of a bucket", fix="Check the name of its bucket.")
        return self._connection.client.bucket(place.bucket)


def _object(blob: Any) -> Object:
    """Its ETag differs for equal bytes. One that was composed has no MD5, and a listing hides it under a KMS key."""
    mark = (not blob.kms_key_name and blob.md5_hash) or f"generation {blob.generation}"
    return Object(blob.size or 0, mark, int(blob.updated.timestamp()), _as_tensorflow_tells(blob.updated))


def _as_tensorflow_tells(time: datetime.datetime) -> int:
    """In nanoseconds. It works out the seconds in single precision."""

    def single(number: float) -> float:
        return struct.unpack("f", struct.pack("f", number))[0]

    seconds, minute = single(time.second + time.microsecond / 1e6), time.replace(second=0, microsecond=0)
    return (int(minute.timestamp()) + int(seconds)) * 10**9 + math.floor(single(seconds % 1 * 1e9))
