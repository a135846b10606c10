"""Copy files and folders to and from a bucket, several objects at a time."""

import os
from collections.abc import Iterable

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import staging
from kubeflow_adapter.files.buckets.cloud import Cloud
from kubeflow_adapter.files.buckets.clouds import cloud_of, for_each
from kubeflow_adapter.files.buckets.objects import Listing
from kubeflow_adapter.files.buckets.place import Place


def download(place: Place, listing: Listing, path: str) -> None:
    """Copy what a listing of the place has. Each file gets the time of its object, once it is whole."""
    for name in (*listing.files, *listing.empty_folders):
        parts = name.split("/")
        is_in_a_file = any("/".join(parts[:end]) in listing.files for end in range(1, len(parts)))
        if name and (is_in_a_file or not {"", ".", ".."}.isdisjoint(parts)):
            raise BadInput(f"{place}/{name} cannot be the path of a local file", fix="Rename that object.")
    for folder in listing.empty_folders:
        os.makedirs(local_path(path, folder), exist_ok=True)

    def fetch(cloud: Cloud, name: str) -> None:
        file, found = local_path(path, name), listing.files[name]
        os.makedirs(os.path.dirname(file), exist_ok=True)
        cloud.download(place / name, found.size, file)
        os.utime(file, (found.modified, found.modified))

    for_each(place, listing.files, fetch)


def upload(path: str, contents: staging.Contents, place: Place) -> None:
    for_each(place, contents.files, lambda cloud, name: cloud.upload(local_path(path, name), place / name))
    mark_folders(place, sorted(contents.empty_folders))


def copy(source: Place, listing: Listing, names: Iterable[str], target: Place) -> None:
    """Have the store copy these files of a listing."""
    for_each(target, names, lambda cloud, name: cloud.copy(source / name, listing.files[name].size, target / name))


def mark_folders(place: Place, names: Iterable[str]) -> None:
    """Give it only the empty ones. Any other folder needs no marker, and KFP's launcher fails on one."""
    for name in names:
        cloud_of(place).write(place.with_key((place / name).prefix), b"")


def local_path(path: str, name: str) -> str:
    return os.path.join(path, name) if name else path
