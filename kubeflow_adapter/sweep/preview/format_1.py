"""Tell whether a sweep that the first release began still has the same code and data.

That release stored digests that we no longer make. They are too weak for a cache key, and are made again here only
so that its unfinished sweeps can resume.
"""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from kubeflow_adapter.cache import data, key
from kubeflow_adapter.code_digest import LIBRARY, Syntax, libraries
from kubeflow_adapter.code_digest.walk import Walk
from kubeflow_adapter.files import NoFileSystem, exists, file_system_for, matching
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.results import Change
from kubeflow_adapter.runtime.inputs import sources_of
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import Parts, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import digest

_MAX_LISTED = 500


def began_any(store: Store, experiment: str) -> bool:
    """Whether the first release began a local sweep of this name."""
    contexts = trials.experiments_named(store, experiment)
    return any(point and began(point) for point in store.notes(notes.starting_point(c.id) for c in contexts))


def began(starting_point: Mapping[str, object]) -> bool:
    return "digests" not in starting_point


def parts_of(run: Run, node: Node, parts: Parts) -> Parts:
    code = run.front_end.code_of(node, Walk(run.front_end.sources, by_key=False))
    return {**parts, "code": code.entries, "data": dict(_data_of(run, node))}


def changes(then: Parts, now: Parts, folder: str) -> list[Change]:
    """`now` comes from `parts_of`. An entry that only we make says nothing of the past."""
    found = key.changes(then, now)
    return [c for c in found if c.part != "code" or (c.before is not None and (c.after or not _holds(c, folder)))]


def _holds(change: Change, folder: str) -> bool:
    """Where code imported by name, that release counted every Python file nearby, and the libraries that they use."""
    name = change.name.partition(" of ")[0].partition("#")[0]
    if name.startswith(LIBRARY):
        return libraries.version_of(name.removeprefix(LIBRARY)) == change.before
    files = file_system_for(folder).glob(folder, f"**/{name}") if name.endswith(".py") else []
    return any(Syntax.of(Path(file).read_bytes()).digest() == change.before for file in files)


def _data_of(run: Run, node: Node) -> Iterator[tuple[str, str]]:
    for source in sources_of(run, node, run.facts):
        try:
            files = matching(source.base, source.patterns)
        except NoFileSystem:
            continue
        if source.patterns and not exists(source.base):  # It did not expand wildcards in the base.
            continue
        digests = {file: data.content_digest(file, run.store) for file in files}
        if len(digests) > _MAX_LISTED:
            digests = {os.path.join(os.path.commonpath(files), "*"): digest(digests)}
        yield from ((run.plan.relative(path), value) for path, value in digests.items())
