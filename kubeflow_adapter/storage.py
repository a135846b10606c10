"""Local and remote files, behind one interface. No other module asks whether a path is a URL.

A URL on S3 goes through `s3/`. Any other goes through TFX's file systems, which load TensorFlow.
"""

import contextlib
import errno
import itertools
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from types import ModuleType

from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.s3 import objects, transfer
from kubeflow_adapter.s3.client import AWAY, SCHEMES, Place

MAX_FILE_BYTES = 2**20
DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.ESTALE)


class NoFileSystem(AdapterError):
    """The URL names something other than files, such as a table at bq://."""


@dataclass(frozen=True)
class Tree:
    """
    Attributes:
        folders: Each empty folder, with ".". Also each link to a folder that is listed elsewhere, with the way there.
        versions: What `remote_version` gives for each file, where the listing has told that already.
    """

    files: list[str] = field(default_factory=list)
    folders: dict[str, str] = field(default_factory=dict)
    versions: dict[str, tuple[int, int | str]] = field(default_factory=dict)


def scheme_of(path: str) -> str:
    """`gs` for gs://bucket/file. It is empty for a local path."""
    scheme, separator, _ = path.partition("://")
    return scheme if separator else ""


def is_remote(path: str) -> bool:
    return "://" in path


def is_s3(path: str) -> bool:
    return scheme_of(path) in SCHEMES


def absolute(path: str, folder: str = "") -> str:
    """A URL as it is, or a local path made absolute. A relative one starts in `folder`, or in the working folder."""
    return path if is_remote(path) else os.path.abspath(os.path.join(folder, path))


def without_password(path: str) -> str:
    """postgresql://me@host/db for postgresql://me:secret@host/db. Any other path stays as it is."""
    return re.sub(r"^([\w+.-]+://[^/:?#]*):[^/?#]*@", r"\1@", path)


def is_within(path: str, folders: Iterable[str]) -> bool:
    """Whether a path is one of the folders, or lies under one."""
    return any((os.path.normpath(path) + "/").startswith(os.path.normpath(f).rstrip("/") + "/") for f in folders)


def common_folder(paths: Iterable[str]) -> str:
    """Unlike `os.path.commonpath`, it keeps the two slashes of a URL."""
    columns = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    return "/".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, columns))


def exists(path: str) -> bool:
    if is_s3(path):
        return is_folder(path) or objects.head(Place.at(path)) is not None
    return _remote().exists(path) if is_remote(path) else os.path.exists(path)


def is_folder(path: str) -> bool:
    if is_s3(path):
        return objects.is_folder(Place.at(path))
    return _remote().isdir(path) if is_remote(path) else os.path.isdir(path)


def size(path: str) -> int:
    return remote_version(path)[0] if is_remote(path) else os.path.getsize(path)


def sizes_under(path: str) -> dict[str, int] | None:
    """The size of each file at or under a path, by what follows that path. None if nothing is there."""
    if is_s3(path):
        found = objects.listing(place := Place.at(path))
        return {str(place / name).removeprefix(path): n for name, n in found.sizes.items()} if found else None
    return {file.removeprefix(path): size(file) for file in matching(path)} if exists(path) else None


def bytes_under(path: str) -> int:
    """A link counts as itself, and not as what it leads to."""
    if is_remote(path):
        return sum((sizes_under(path) or {}).values())
    total = 0
    for file in (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names):
        with contextlib.suppress(FileNotFoundError):
            total += os.lstat(file).st_size
    return total


def remove_folder(path: str) -> None:
    """It follows no link. A folder that another process removes meanwhile is no fault."""
    if is_s3(path):
        objects.remove(Place.at(path))
        return
    while exists(path):
        with contextlib.suppress(FileNotFoundError):
            (_remote().rmtree if is_remote(path) else shutil.rmtree)(path)


def unfinished_uploads(folder: str) -> list[str]:
    """The files under a folder that S3 holds only some parts of. No listing shows them."""
    if not is_s3(folder):
        return []
    place = Place.at(folder)
    return [str(Place(place.scheme, place.bucket, key)) for key, _ in objects.unfinished_uploads(place)]


@contextlib.contextmanager
def removed_on_failure(folders: Iterable[str]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        for folder in folders:
            with contextlib.suppress(Exception):
                remove_folder(folder)
        raise


def resolved(path: str) -> str:
    """An absolute path without links, or a URL. The two schemes of S3 name the same objects, and become one."""
    if is_s3(path):
        return "s3" + path.removeprefix(scheme_of(path)).rstrip("/")
    return path.rstrip("/") if is_remote(path) else os.path.realpath(path)


def remote_version(path: str) -> tuple[int, int | str]:
    """The size of a remote file, and its ETag or the time of its last change."""
    if is_s3(path):
        if found := objects.head(Place.at(path)):
            return found.version
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    status = _remote().stat(path)
    return status.length, status.mtime_nsec


def versions_in(folder: str) -> list[int]:
    """The versions of a model in a serving folder, lowest first."""
    if is_s3(folder):
        numbers = (name for name in _names_in(folder) if name.isascii() and name.isdigit())
        versions = sorted(map(int, numbers))
        while versions and not exists(os.path.join(folder, str(versions[-1]))):  # It has just been removed.
            versions.pop()
        return versions
    names = _remote().listdir(folder) if is_remote(folder) and exists(folder) else _names_in(folder)
    return sorted(int(number) for name in names if (number := name.strip("/")).isascii() and number.isdigit())


def download(path: str) -> str:
    """Copy a remote file into a new temporary folder, under the same name. Returns the copy's path."""
    copy = os.path.join(tempfile.mkdtemp(), os.path.basename(path))
    if is_s3(path):
        transfer.download(Place.at(path), objects.listing(Place.at(path)), copy)
    else:
        _remote().copy(path, copy)
    return copy


def matching(base: str, patterns: Iterable[str] = ()) -> list[str]:
    """The files that the patterns match within a folder. With no pattern, all files at or under a path.

    Raises:
        NoFileSystem: Nothing can read URLs of this scheme.
    """
    return tree(base, patterns).files


def tree(base: str, patterns: Iterable[str] = ()) -> Tree:
    """Like `matching`, with the folders too. As in TFX, `base` may have wildcards if there are patterns."""
    patterns, found = list(patterns), Tree()
    if is_s3(base):
        place, wanted = s3_search(base, patterns)
        listing = objects.listing(place, wanted)
        versions = {str(place / name): file.version for name, file in listing.files.items()}
        return Tree(sorted(versions), {str(place / name): "." for name in listing.empty_folders}, {**versions})
    with _refusing_unknown_scheme(base):
        fixed, wild = split_at_wildcard(base)
        tops = {path for pattern in patterns for path in glob(fixed, os.path.join(wild, pattern))}
        tops |= {path for pattern in patterns if wild for path in glob(base, pattern)}  # A name may hold a bracket.
        seen: dict[tuple[int, int], str] = {}
        for top in sorted(tops) if patterns else [base]:
            if is_remote(top):
                _add_remote(top, found)
            else:
                _add_local(top, found, seen)
    return Tree(sorted(set(found.files)), found.folders)


def s3_search(base: str, patterns: Sequence[str]) -> tuple[Place, list[str]]:
    """The place before a URL's first wildcard, and the patterns to match within it."""
    fixed, wild = split_at_wildcard(base)
    if wild and not is_s3(fixed):
        raise BadInput(f"{Place.at(base)} has a wildcard in its bucket", fix="Name one bucket.")
    return Place.at(fixed), [f"{wild}/{pattern}" for pattern in patterns] or ([wild] if wild else [])


def split_at_wildcard(path: str) -> tuple[str, str]:
    """The folder before a path's first wildcard, and the rest. The rest is empty if it has none."""
    wild = re.search(r"/[^/]*[*?\[]", path)
    return (path[: wild.start()] or "/", path[wild.start() + 1 :]) if wild else (path, "")


def glob(base: str, pattern: str) -> list[str]:
    """The files and folders that Beam, TensorFlow or Python would match. Their `*` can match a leading dot."""
    if is_remote(base) and not is_s3(base):
        return _remote().glob(os.path.join(base, pattern).rstrip("/"))
    found, parts = [base], [part for part in pattern.split("/") if part not in ("", ".")]
    for position, part in enumerate(parts):
        if "**" in part:  # It goes to any depth, as `*` does for `fnmatch`.
            rest = "/".join(parts[position:]).replace("**/", "*")
            return [path for top in found for path in _all_under(top) if fnmatchcase(path[len(top) + 1 :], rest)]
        names = ((top, name) for top in found for name in (_names_in(top) if re.search(r"[*?\[]", part) else [part]))
        found = [os.path.join(top, name) for top, name in names if fnmatchcase(name, part) or name == part]
    return list(filter(exists if is_s3(base) else os.path.lexists, found))


def read_text(path: str | Path) -> str:
    """Read UTF-8 text, with or without a byte order mark. `-` is standard input."""
    try:
        with open(sys.stdin.fileno() if path == "-" else path, encoding="utf-8-sig", closefd=path != "-") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > MAX_FILE_BYTES:
        raise BadInput(f"{path} is larger than the limit of 1 MiB. Is it the right file?")
    if "\0" in text:
        raise BadInput(f"{path} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    return text


def write_text(path: str | Path, text: str) -> None:
    """Write a local file whole or not at all."""
    target = Path(path)
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        if target.exists() and not target.is_file():  # A pipe or device cannot be replaced.
            target.write_text(text, encoding="utf-8")
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"Cannot write {path}: {error.strerror}. Choose another path.") from None


def make_shared(folder: str | Path) -> None:
    """In a pod, make a folder that is as open as the volume around it, so that pods of other users can add to it.

    TensorFlow gives its folders the mode 755, whatever the umask is. Outside a pod, that is left to it.
    """
    if is_remote(str(folder)) or not Identity.from_environment().pod_name:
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


def check_temporary_folder() -> None:
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        raise BadInput(
            "There is no folder for temporary files. Set TMPDIR to a writable one. "
            "In a pod whose root file system is read-only, mount an emptyDir at /tmp."
        ) from None


def check_writable(root: str) -> None:
    """Refuse a local folder for outputs that could not be written. A remote one is not checked."""
    if is_remote(root):
        return
    existing = next(folder for folder in (Path(root), *Path(root).parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise BadInput(f"Cannot write outputs under {root}: {existing} is no writable folder", fix="Choose a --root.")


def check_root(root: str) -> None:
    """Like `check_writable`, and it also refuses a URL that nothing can write. Except for S3, that loads TensorFlow."""
    if is_s3(root):
        objects.check_writable(Place.at(root), patient=bool(Identity.from_environment().pod_name))
        return
    check_writable(root)
    try:
        with _refusing_unknown_scheme(root):
            if scheme_of(root) != "gs":  # That is known, and asking would need the network.
                exists(root)
    except NoFileSystem:
        raise BadInput(
            f"The root is at {scheme_of(root)}://, which nothing here can write", fix="Choose a --root."
        ) from None


def is_out_of_order(root: str, error: str = "") -> bool:
    """Whether the root or the temporary folder can take no more. A step's own `error` may be about any other disk.

    It is only a hint for S3, which may be back by now. Those words are our own.
    """
    if is_s3(root) and AWAY in error:
        return True
    nearest = next(folder for folder in (Path(root), *Path(root).parents) if folder.exists())
    try:
        for folder in (None, *([] if is_remote(root) else [nearest])):
            with tempfile.TemporaryFile(dir=folder) as probe:
                probe.write(bytes(2**20))
    except OSError as failure:
        return failure.errno in DISK_FAULTS or isinstance(failure, FileNotFoundError)
    return False


def _add_local(path: str, found: Tree, seen: dict[tuple[int, int], str]) -> None:
    """Links are followed, and each folder is entered once, so a loop of links ends."""
    pending = [path]
    while pending:
        path = pending.pop()
        if os.path.isfile(path):
            found.files.append(path)
        elif os.path.isdir(path):
            status = os.stat(path)
            first = seen.setdefault((status.st_dev, status.st_ino), path)
            names = _names_in(path) if first == path else []
            if not names:
                found.folders[path] = os.path.relpath(first, path)
            pending += [os.path.join(path, name) for name in reversed(names)]


def _add_remote(top: str, found: Tree) -> None:
    if is_folder(top):
        found.files.extend(os.path.join(folder, name) for folder, _, names in _remote().walk(top) for name in names)
    elif exists(top):
        found.files.append(top)


def _all_under(top: str) -> set[str]:
    found = tree(top)
    names = (Path(path[len(top) :].lstrip("/")) for path in (*found.files, *found.folders))
    return {os.path.join(top, name) for path in names for name in (path, *path.parents) if name.name}


def _names_in(folder: str) -> list[str]:
    if is_s3(folder):
        return objects.names_in(Place.at(folder))
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


@contextlib.contextmanager
def _refusing_unknown_scheme(path: str) -> Iterator[None]:
    if not is_remote(path):
        yield
        return
    _remote()
    from tensorflow import errors

    try:
        yield
    except errors.UnimplementedError:
        raise NoFileSystem(f"There is no file system for {scheme_of(path)}://.") from None


def _remote() -> ModuleType:
    try:
        from tfx.dsl.io import fileio
    except ModuleNotFoundError:
        raise NoFileSystem("Without TFX, only local files and those on S3 can be read.") from None
    return fileio
