"""Local and remote files. `system.py` has the one protocol for them, and this chooses by a URL's scheme."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.files.buckets.file_system import BucketFiles
from kubeflow_adapter.files.gfile import TensorFlowFiles
from kubeflow_adapter.files.local import LocalFiles, disk_fault_in, nearest_existing
from kubeflow_adapter.files.paths import absolute, has_url, is_within, local_among, scheme_of, split_at_wildcard
from kubeflow_adapter.files.system import FileSystem, NoFileSystem, Tree
from kubeflow_adapter.files.text import read_text, write_text

S3_ENDPOINTS = ("MINIO_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
"""The variables that say which server minio:// is. The first that is set wins. The last two are also for s3://."""

_BY_SCHEME: dict[str, FileSystem] = {
    "": LocalFiles(),
    "s3": BucketFiles("s3"),
    "minio": BucketFiles("s3"),
    "gs": BucketFiles("gs", is_open_to_tensorflow=True),
}


def file_system_for(path: str) -> FileSystem:
    return _BY_SCHEME.get(scheme_of(path)) or TensorFlowFiles()


def names_files(path: str) -> bool:
    """False for a scheme that we do not know, which may be a service's name for a table or a model."""
    return scheme_of(path) in _BY_SCHEME


def is_staged(path: str) -> bool:
    return file_system_for(path).is_staged


def is_at_hand(path: str) -> bool:
    """Whether its files can be reached without TensorFlow."""
    return not isinstance(file_system_for(path), TensorFlowFiles)


def exists(path: str) -> bool:
    return file_system_for(path).exists(path)


def is_closed(path: str) -> bool:
    """Whether it is in a bucket that we cannot look into. A step may have credentials that we lack."""
    try:
        if is_staged(path):
            exists(path)
    except BadInput:
        return True
    return False


def matching(base: str, patterns: Sequence[str] = ()) -> list[str]:
    """The files that the patterns match in a folder, or with none, all at or under a path. See `NoFileSystem`."""
    return file_system_for(base).tree(base, patterns).files


@contextlib.contextmanager
def removed_on_failure(folders: Iterable[str]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for folder in folders:
            with contextlib.suppress(Exception):
                file_system_for(folder).remove(folder)
        raise


@contextlib.contextmanager
def output_at(path: str) -> Iterator[str]:
    """A local path for a step to write to. What it writes reaches `path`, even if it then fails."""
    with file_system_for(path).written_to(path) as local:
        try:
            yield local
        except Exception:
            upload_if_possible(local, path)
            raise


def upload_if_possible(local: str, path: str) -> None:
    with contextlib.suppress(AdapterError, OSError):
        if is_staged(path) and LocalFiles().tree(local).files:
            file_system_for(path).write_over(local, path)


def is_out_of_order(root: str, error: str = "") -> bool:
    """Whether the root or the temporary folder can take no more. A step's own `error` may be about any other disk."""
    folders = (None, *map(nearest_existing, local_among([root])))
    return file_system_for(root).is_away(error) or any(disk_fault_in(folder, 2**20) for folder in folders)
