"""Copy files and folders to and from a bucket, several objects at a time. No thread outlives a call."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.files.s3 import objects
from kubeflow_adapter.files.s3.client import CONNECTIONS, S3Path, attempt, client_for, request
from kubeflow_adapter.files.s3.objects import Listing

_PART_BYTES = 16 * 2**20  # A larger file goes in parts.


def download(place: S3Path, listing: Listing, path: str) -> None:
    """Copy what a listing of the place has. Each file gets the time of its object, once it is whole."""
    for name in (*listing.files, *listing.empty_folders):
        parts = name.split("/")
        is_in_a_file = any("/".join(parts[:end]) in listing.files for end in range(1, len(parts)))
        if name and (is_in_a_file or not {"", ".", ".."}.isdisjoint(parts)):
            raise BadInput(f"{place}/{name} cannot be the path of a local file", fix="Rename that object.")
    for folder in listing.empty_folders:
        os.makedirs(local_path(path, folder), exist_ok=True)

    def fetch(client: Any, name: str) -> None:
        file, found, key = local_path(path, name), listing.files[name], (place / name).key
        os.makedirs(os.path.dirname(file), exist_ok=True)
        if found.size >= _PART_BYTES:
            client.download_file(place.bucket, key, file, Config=_in_parts())
        else:  # This saves the request for its size.
            body = client.get_object(Bucket=place.bucket, Key=key)["Body"]
            with contextlib.closing(body), open(file, "wb") as copy:
                shutil.copyfileobj(body, copy)
        os.utime(file, (found.modified, found.modified))

    _for_each(place, listing.files, fetch)


def upload(path: str, files: Sequence[str], empty_folders: Sequence[str], place: S3Path) -> None:
    """Names are relative to `path`. If it fails, it removes what it has sent, as far as the store still answers."""

    def send(client: Any, name: str) -> None:
        file, key = local_path(path, name), (place / name).key
        if os.path.getsize(file) >= _PART_BYTES:
            client.upload_file(file, place.bucket, key, Config=_in_parts())
        else:
            with open(file, "rb") as body:
                client.put_object(Bucket=place.bucket, Key=key, Body=body)

    try:
        _for_each(place, files, send)
        mark_folders(place, empty_folders)
    except BaseException:
        with contextlib.suppress(AdapterError):
            objects.is_folder(place, patient=False)
            objects.delete(place, [(place / name).key for name in files])
        raise


def copy(source: S3Path, listing: Listing, names: Iterable[str], target: S3Path) -> None:
    """Have the store copy these files of a listing. No byte of them passes through this machine."""

    def copy_one(client: Any, name: str) -> None:
        original, key = {"Bucket": source.bucket, "Key": (source / name).key}, (target / name).key
        if listing.files[name].size > 5 * 2**30:  # S3 copies no more than this in one request.
            client.copy(original, target.bucket, key, Config=_in_parts())
        else:
            client.copy_object(CopySource=original, Bucket=target.bucket, Key=key)

    _for_each(target, names, copy_one)


def mark_folders(place: S3Path, names: Iterable[str]) -> None:
    """Give it only the empty ones. Any other folder needs no marker, and KFP's launcher fails on one."""
    for name in names:
        request(place, "put_object", Key=(place / name).prefix, Body=b"")


def local_path(path: str, name: str) -> str:
    return os.path.join(path, name) if name else path


def _for_each(place: S3Path, names: Iterable[str], work: Callable[[Any, str], None]) -> None:
    """Each file has its own patience, so an outage does not undo the files that are done."""
    client_for(place)  # The threads then find it made.
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        list(pool.map(lambda name: attempt(place / name, lambda client: work(client, name)), names))
    finally:
        pool.shutdown(cancel_futures=True)


def _in_parts() -> Any:
    from boto3.s3.transfer import TransferConfig

    sizes = {"multipart_threshold": _PART_BYTES, "multipart_chunksize": _PART_BYTES}
    # The other transfer client keeps native threads, which a fork would break.
    return TransferConfig(**sizes, max_concurrency=4, preferred_transfer_client="classic")
