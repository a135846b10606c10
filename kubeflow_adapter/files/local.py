"""The `FileSystem` of this machine's disks, and whether they can take more."""

import contextlib
import errno
import functools
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files.system import ABANDONED_AFTER, HIDDEN, Draft, FileSystem, Tree, Version, matched
from kubeflow_adapter.identity import Identity

DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ESTALE)


class LocalFiles(FileSystem):
    is_local = True

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def names_in(self, folder: str) -> list[str]:
        try:
            return sorted(os.listdir(folder))
        except OSError:
            return []

    def version(self, file: str) -> Version:
        status = os.stat(file)
        return status.st_size, status.st_mtime_ns

    def tree(self, base: str, patterns: Sequence[str] = ()) -> Tree:
        """Links are followed, and each folder is entered once, so a loop of links ends."""
        pending = matched(self, base, patterns)[::-1]
        files, folders, seen = set(), {}, dict[tuple[int, int], str]()
        while pending:
            path = pending.pop()
            if os.path.isfile(path):
                files.add(path)
            elif os.path.isdir(path):
                status = os.stat(path)
                first = seen.setdefault((status.st_dev, status.st_ino), path)
                names = self.names_in(path) if first == path else []
                if not names:
                    folders[path] = os.path.relpath(first, path)
                pending += [os.path.join(path, name) for name in reversed(names)]
        return Tree(sorted(files), folders)

    def remove(self, folder: str) -> None:
        while os.path.exists(folder):
            with contextlib.suppress(FileNotFoundError):
                shutil.rmtree(folder)

    def check_writable(self, folder: str) -> None:
        existing = nearest_existing(folder)
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            cause = f"Cannot write outputs under {folder}: {existing} is no writable folder"
            raise BadInput(cause, fix="Choose a --root.")

    def download(self, file: str) -> str:
        return os.path.abspath(file)

    def bytes_under(self, path: str) -> int:
        """A link counts as itself, and not as what it leads to."""
        total = 0
        for file in (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names):
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(file).st_size
        return total

    def resolved(self, path: str) -> str:
        return os.path.realpath(path)

    @contextlib.contextmanager
    def new_version(self, folder: str, may_take: Callable[[int], bool]) -> Iterator[Draft]:
        """The draft is a hidden folder beside the versions, so that one rename publishes it."""
        hidden = os.path.join(folder, HIDDEN + os.urandom(8).hex())
        try:
            yield Draft(hidden, functools.partial(self._rename_to_new_version, folder))
        finally:
            shutil.rmtree(hidden, ignore_errors=True)
        for left in Path(folder).glob(HIDDEN + "*"):  # By a push that was killed.
            with contextlib.suppress(OSError):
                if time.time() - left.stat().st_mtime > ABANDONED_AFTER:
                    shutil.rmtree(left)

    def make_shared(self, folder: str) -> None:
        """It is as open as the volume around it. TensorFlow would give it the mode 755, whatever the umask is."""
        if not Identity.from_environment().pod_name:
            return
        levels = [Path(folder).absolute(), *Path(folder).absolute().parents]
        missing = [level for level in levels if not os.path.exists(level)]
        existing = levels[len(missing)]
        status = existing.stat()
        if not os.access(existing, os.W_OK):
            raise BadInput(
                f"This pod runs as uid {os.geteuid()}, and cannot write to {existing}, which uid {status.st_uid} owns. "
                f"Put it on a volume, and have its owner run: chmod -R a+rwX {existing}"
            )
        for level in reversed(missing):
            with contextlib.suppress(FileExistsError):
                level.mkdir()
                if not status.st_mode & stat.S_ISVTX:  # In a folder such as /tmp, each user's files are their own.
                    with contextlib.suppress(OSError):  # Some network file systems have no modes.
                        level.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)

    def _rename_to_new_version(self, folder: str, written: str) -> str:
        """A server takes the highest number. That is the time, as for TFX, unless a version has that already."""
        while True:
            version = str(max(int(time.time()), max(self.versions_in(folder), default=0) + 1))
            try:
                os.rename(written, os.path.join(folder, version))
            except OSError:
                if not os.path.exists(os.path.join(folder, version)):  # Otherwise another push was first.
                    raise
            else:
                return version


def nearest_existing(path: str | Path) -> Path:
    return next(filter(os.path.exists, (Path(path), *Path(path).parents)))


def disk_fault_in(folder: str | Path | None, size: int) -> OSError | None:
    """Try to write so many bytes there, or with None in the temporary folder. Gives what a full or lost disk raises."""
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(bytes(size))
    except OSError as error:
        return error if error.errno in DISK_FAULTS or isinstance(error, FileNotFoundError) else None
    return None


def check_temporary_folder() -> None:
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        raise BadInput(
            "There is no folder for temporary files. Set TMPDIR to a writable one. "
            "In a pod whose root file system is read-only, mount an emptyDir at /tmp."
        ) from None
