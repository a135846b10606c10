"""Paths and URLs as text. Nothing here touches a file."""

import itertools
import os
import re
from collections.abc import Iterable
from pathlib import PurePosixPath


def scheme_of(path: str) -> str:
    """`gs` for gs://bucket/file. It is empty for a local path."""
    scheme, separator, _ = path.partition("://")
    return scheme if separator else ""


def local_among(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not scheme_of(path)]


def has_url(texts: Iterable[str]) -> bool:
    return any(map(scheme_of, texts))


def spellings(path: str) -> list[str]:
    """Each way in which a path may have been stored. A URL has only one."""
    return [path] if scheme_of(path) else [os.path.abspath(path), os.path.realpath(path), os.path.relpath(path or ".")]


def with_folders_above(path: str) -> list[str]:
    """Innermost first, and without the top of the disk or the bare scheme."""
    prefix = f"{scheme_of(path)}://" if scheme_of(path) else ""
    rest = PurePosixPath(path.removeprefix(prefix))
    return [f"{prefix}{folder}" for folder in (rest, *rest.parents)][:-1]


def without_secrets(path: str) -> str:
    """Also without a URL's query, which may be a signature that grants access."""
    return without_password(path).partition("?")[0] if scheme_of(path) else path


def joined(folder: str, path: str) -> str:
    """Like `os.path.join`, but a URL stays as it is."""
    return path if scheme_of(path) else os.path.join(folder, path)


def absolute(path: str, folder: str = "") -> str:
    """A URL as it is, or a local path made absolute. A relative one starts in `folder`, or in the working folder."""
    return path if scheme_of(path) else os.path.abspath(os.path.join(folder, path))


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


def split_at_wildcard(path: str) -> tuple[str, str]:
    """The folder before a path's first wildcard, and the rest. The rest is empty if it has none."""
    wild = re.search(r"/[^/]*[*?\[]", path)
    return (path[: wild.start()] or "/", path[wild.start() + 1 :]) if wild else (path, "")
