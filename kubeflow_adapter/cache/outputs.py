"""What a step's outputs held when they were published, and whether they still do."""

import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypedDict

from kubeflow_adapter.cache import data
from kubeflow_adapter.files import Tree, exists, file_system_for, is_staged
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import digest

_BY_PRODUCT = re.compile(r"/(__pycache__/|\.ipynb_checkpoints/|\.DS_Store$)")


class _Sizes(TypedDict):
    count: int
    sizes: dict[str, int]  # By the files' paths within the output. It is empty if they are too many.
    digest: str  # Of all the sizes.


class OutputFiles(_Sizes, total=False):
    """Format 1 has only the sizes."""

    content: str  # Of the files' names and bytes, which of them can be run, and the empty folders.
    files: str  # The same, of the files alone.
    stamp: str  # While this is as it was, so are the bytes. It is empty if they were too new to tell.
    has_links: bool


Inventory = Mapping[str, OutputFiles]
"""By the URI of each output."""


def inventory(uris: Iterable[str]) -> Inventory:
    found = {}
    for uri in filter(exists, uris):
        tree = file_system_for(uri).tree(uri)
        sizes, stamp = _sizes(uri, tree), _stamp(uri, tree.files)
        files = _digest(uri, tree, None)
        programs = [file.removeprefix(uri) for file in tree.files if os.access(file, os.X_OK)]
        found[uri] = OutputFiles(
            count=len(sizes),
            sizes=sizes if len(sizes) <= data.MAX_LISTED else {},
            digest=digest(sizes),
            content=digest(files, {name.removeprefix(uri): way for name, way in tree.folders.items()}, programs),
            files=files,
            stamp=stamp,
            has_links=_has_links(uri),
        )
    return found


def first_changed(published: Inventory, store: Store | None = None, may_have_more: bool = False) -> str | None:
    """A path that is gone, edited or new. `may_have_more` puts up with new files in a listed output without links."""
    for uri, contents in published.items():
        is_listed = contents["count"] <= len(contents["sizes"]) and not contents.get("has_links")
        # In a bucket, one listing is cheaper than a question about each file.
        is_asked = is_listed and may_have_more and not is_staged(uri)
        named = [uri + name for name in contents["sizes"]]
        tree = Tree(list(filter(exists, named))) if is_asked else file_system_for(uri).tree(uri)
        if not (tree.files or exists(uri)):
            return uri
        if not may_have_more and is_listed:
            added = (file for file in set(tree.files).difference(named) if not _BY_PRODUCT.search(file[len(uri) :]))
            if first := min(added, default=None):
                return first
        if is_listed:
            tree = dataclasses.replace(tree, files=sorted(set(tree.files).intersection(named)), folders={})
        sizes = _sizes(uri, tree)
        for name, size in contents["sizes"].items():
            if sizes.get(name) != size:
                return uri + name
        # The first release stored a sample of the sizes, and no digest.
        if len(sizes) < contents["count"] or (not is_listed and contents.get("digest") not in (None, digest(sizes))):
            return uri
        is_untouched = "files" not in contents or (contents["stamp"] and contents["stamp"] == _stamp(uri, tree.files))
        if not is_untouched and contents["files"] not in _digests(uri, tree, store):
            return tree.files[0] if len(tree.files) == 1 else uri
    return None


def _sizes(uri: str, tree: Tree) -> dict[str, int]:
    system = file_system_for(uri)
    return {file.removeprefix(uri): (tree.versions.get(file) or system.version(file))[0] for file in tree.files}


def _digest(uri: str, tree: Tree, store: Store | None) -> str:
    known = {file: digest(*tree.versions[file]) for file in tree.files if file in tree.versions}
    return data.files_digest(uri, [file for file in tree.files if file not in known], store, known)


def _digests(uri: str, tree: Tree, store: Store | None) -> Iterator[str]:
    """Today's, and then the one that was stored while gs:// went through TensorFlow."""
    yield _digest(uri, tree, store)
    if times := tree.tensorflows_times:
        yield _digest(uri, Tree(tree.files, versions={f: (tree.versions[f][0], times[f]) for f in tree.files}), store)


def _stamp(uri: str, files: Sequence[str]) -> str:
    if not file_system_for(uri).is_local:
        return ""
    stamps = list(map(data.stamp_of, files))
    return digest(stamps) if data.is_settled(stamps) else ""


def _has_links(path: str) -> bool:
    within = (os.path.join(parent, name) for parent, folders, files in os.walk(path) for name in (*folders, *files))
    return os.path.islink(path) or any(map(os.path.islink, within))
