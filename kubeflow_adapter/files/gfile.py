"""The `FileSystem` of any other scheme, such as hdfs://. It goes through TFX, and so loads TensorFlow."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from types import ModuleType

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files.paths import scheme_of
from kubeflow_adapter.files.system import FileSystem, NoFileSystem, Tree, Version, matched


class TensorFlowFiles(FileSystem):
    def exists(self, path: str) -> bool:
        return _fileio().exists(path)

    def is_folder(self, path: str) -> bool:
        return _fileio().isdir(path)

    def names_in(self, folder: str) -> list[str]:
        return sorted(name.strip("/") for name in _fileio().listdir(folder)) if self.exists(folder) else []

    def version(self, file: str) -> Version:
        status = _fileio().stat(file)
        return status.length, status.mtime_nsec

    def glob(self, base: str, pattern: str) -> list[str]:
        return _fileio().glob(os.path.join(base, pattern).rstrip("/"))

    def tree(self, base: str, patterns: Sequence[str] = ()) -> Tree:
        with _refusing_unknown_scheme(base):
            return Tree(sorted({file for top in matched(self, base, patterns) for file in self._files_at(top)}))

    def remove(self, folder: str) -> None:
        while self.exists(folder):
            with contextlib.suppress(FileNotFoundError):
                _fileio().rmtree(folder)

    def check_writable(self, folder: str) -> None:
        """Only the scheme is checked."""
        try:
            with _refusing_unknown_scheme(folder):
                self.exists(folder)
        except NoFileSystem:
            cause = f"The root is at {scheme_of(folder)}://, which nothing here can write"
            raise BadInput(cause, fix="Choose a --root.") from None

    def download(self, file: str) -> str:
        _fileio().copy(file, copy := os.path.join(tempfile.mkdtemp(), os.path.basename(file)))
        return copy

    def _files_at(self, top: str) -> list[str]:
        if self.is_folder(top):
            return [os.path.join(folder, name) for folder, _, names in _fileio().walk(top) for name in names]
        return [top] if self.exists(top) else []


@contextlib.contextmanager
def _refusing_unknown_scheme(path: str) -> Iterator[None]:
    _fileio()
    from tensorflow import errors

    try:
        yield
    except errors.UnimplementedError:
        raise NoFileSystem(f"There is no file system for {scheme_of(path)}://.") from None


def _fileio() -> ModuleType:
    try:
        from tfx.dsl.io import fileio
    except ModuleNotFoundError:
        raise NoFileSystem("Without TFX, only local files and those at s3://, minio:// or gs:// can be read.") from None
    return fileio
