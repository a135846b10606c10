"""The `Cloud` of s3:// and minio://: Amazon's S3, and the stores that speak its protocol."""

import contextlib
import os
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from boto3.s3.transfer import TransferConfig

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.files.buckets import s3_client
from kubeflow_adapter.files.buckets.cloud import PART_BYTES, Cloud, Object, Page
from kubeflow_adapter.files.buckets.place import Place
from kubeflow_adapter.files.system import Refused

_MOST_KEYS = 1000  # In one request to delete.
_MOST_COPIED = 5 * 2**30  # In one request.


class S3(Cloud):
    connections = s3_client.CONNECTIONS

    def __init__(self, scheme: str) -> None:
        self._connection = s3_client.Connection(scheme)
        self._client = self._connection.client

    def page(self, start: Place, after: str, by_folder: bool, most: int, patient: bool) -> Page:
        query = {name: text for name, text in (("ContinuationToken", after), ("Delimiter", "/" * by_folder)) if text}
        found = self._request("list", start, "list_objects_v2", patient, Prefix=start.key, MaxKeys=most, **query)
        return Page(
            [(entry["Key"], _object(entry, entry["Size"])) for entry in found.get("Contents", ())],
            [entry["Prefix"] for entry in found.get("CommonPrefixes", ())],
            found["NextContinuationToken"] if found.get("IsTruncated") else "",
        )

    def head(self, place: Place) -> Object | None:
        try:
            found = self._request("read", place, "head_object", Key=place.key)
        except Refused as error:
            if error.code in ("404", "NoSuchKey"):
                return None
            raise
        return _object(found, found["ContentLength"])

    def read(self, place: Place) -> bytes:
        return self.attempt("read", place, lambda: self._body(place).read())

    def write(self, place: Place, content: bytes, only_if_new: bool = False) -> bool:
        condition: Any = {"IfNoneMatch": "*"} if only_if_new else {}
        try:
            self._request("write to", place, "put_object", Key=place.key, Body=content, **condition)
        except Refused as error:
            if not (only_if_new and error.code in ("PreconditionFailed", "NotImplemented")):
                raise
            return error.code == "NotImplemented" and self.write(place, content)
        return True

    def download(self, place: Place, size: int, file: str) -> None:
        def fetch() -> None:
            if size >= PART_BYTES:
                self._client.download_file(place.bucket, place.key, file, Config=_in_parts())
            else:  # This saves the request for its size.
                with contextlib.closing(self._body(place)) as body, open(file, "wb") as copy:
                    shutil.copyfileobj(body, copy)

        self.attempt("read", place, fetch)

    def upload(self, file: str, place: Place) -> None:
        def send() -> None:
            if os.path.getsize(file) >= PART_BYTES:
                self._client.upload_file(file, place.bucket, place.key, Config=_in_parts())
            else:
                with open(file, "rb") as body:
                    self._client.put_object(Bucket=place.bucket, Key=place.key, Body=body)

        self.attempt("write to", place, send)

    def begin_upload(self, place: Place, patient: bool) -> None:
        key = place.prefix + ".probe"
        begun = self._request("write to", place, "create_multipart_upload", patient, Key=key)
        self._abort(place, key, begun["UploadId"])

    def copy(self, source: Place, size: int, target: Place) -> None:
        original = {"Bucket": source.bucket, "Key": source.key}
        if size > _MOST_COPIED:
            whither = target.bucket, target.key
            self.attempt("write to", target, lambda: self._client.copy(original, *whither, Config=_in_parts()))
        else:
            self._request("write to", target, "copy_object", CopySource=original, Key=target.key)

    def delete(self, place: Place) -> None:
        self._request("delete", place, "delete_object", Key=place.key)

    def delete_at_once(self, place: Place, keys: Sequence[str]) -> Sequence[str]:
        others = []
        for start in range(0, len(keys), _MOST_KEYS):
            left = [{"Key": key} for key in keys[start : start + _MOST_KEYS]]
            with contextlib.suppress(Refused):  # Older MinIO servers refuse the checksum that boto3 gives a batch.
                answer = self._request("delete", place, "delete_objects", Delete={"Objects": left, "Quiet": True})
                left = answer.get("Errors", [])
            others += [entry["Key"] for entry in left]
        return others

    def unfinished_uploads(self, place: Place) -> list[str]:
        return [key for key, _ in self._uploads(place)]

    def abort_uploads(self, place: Place) -> None:
        for key, upload_id in self._uploads(place):
            self._abort(place, key, upload_id)

    def explained(self, error: Exception, place: Place, action: str) -> AdapterError | None:
        return self._connection.explained(error, place, action)

    def _uploads(self, place: Place) -> list[tuple[str, str]]:
        """The key and the id of each. A store that will not list them seems to have none."""
        found: list[tuple[str, str]] = []
        position: dict[str, Any] = {}
        with contextlib.suppress(Refused):
            while True:
                page = self._request("list", place, "list_multipart_uploads", Prefix=place.key, **position)
                found += [(entry["Key"], entry["UploadId"]) for entry in page.get("Uploads", ())]
                if not page.get("IsTruncated"):
                    break
                position = {name: page.get(f"Next{name}", "") for name in ("KeyMarker", "UploadIdMarker")}
        return [(key, upload_id) for key, upload_id in found if f"{key}/".startswith(place.prefix)]

    def _abort(self, place: Place, key: str, upload_id: str) -> None:
        with contextlib.suppress(Refused):  # Another process may have been first.
            self._request("delete", place, "abort_multipart_upload", Key=key, UploadId=upload_id)

    def _body(self, place: Place) -> Any:
        return self._client.get_object(Bucket=place.bucket, Key=place.key)["Body"]

    def _request(self, action: str, place: Place, operation: str, patient: bool = True, **arguments: Any) -> Any:
        """Call one method of boto3's client on the place's bucket."""
        call = getattr(self._client, operation)
        return self.attempt(action, place, lambda: call(Bucket=place.bucket, **arguments), patient)


def _object(answer: Mapping[str, Any], size: int) -> Object:
    return Object(size, answer.get("ETag", "").strip('"'), int(answer["LastModified"].timestamp()))


def _in_parts() -> TransferConfig:
    sizes = {"multipart_threshold": PART_BYTES, "multipart_chunksize": PART_BYTES}
    # The other transfer client keeps native threads, which a fork would break.
    return TransferConfig(**sizes, max_concurrency=4, preferred_transfer_client="classic")
