"""The data that a step reads from outside the pipeline, as it counts in the step's key."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kubeflow_adapter import storage
from kubeflow_adapter.cache import data
from kubeflow_adapter.pipeline.plan import Node
from kubeflow_adapter.runtime.frontend import DataSource
from kubeflow_adapter.runtime.memory import Memory
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import Artifacts, all_of


@dataclass(frozen=True)
class ExternalData:
    digests: Mapping[str, str]  # By the name that each file has in the key.
    uris: Sequence[str]  # For lineage.
    unchecked: Sequence[str]  # Why it is a source, as far as that is known before it runs.
    bases: Sequence[str]  # The folders in which the data was looked for.


def data_of(run: Run, node: Node, inputs: Artifacts, memory: Memory) -> ExternalData:
    """If `memory` freezes, this is what the experiment first saw, whatever is there now."""
    digests: dict[str, str] = {}
    uris: list[str] = []
    unchecked, bases = [], []
    own = sources_of(run, node, memory)
    for source in own + _imported_sources(run, node, inputs):
        found = memory.frozen(notes.data(source.base, source.patterns), functools.partial(_digests, run.store, source))
        if found is None:
            unchecked.append(f"{storage.without_password(source.base)} cannot be checked for changes")
        digests |= {run.plan.relative(path): value for path, value in (found or {}).items()}
        if source in own:
            uris += [path.removesuffix(data.ALL_FILES) for path in found or () if path[-1] != "/"] or [source.base]
            bases.append(storage.split_at_wildcard(source.base)[0])
    if node.reads_query:
        unchecked.append("it runs a query")
    if node.is_uncached:
        unchecked.append("its caching is turned off")
    return ExternalData(digests, uris, unchecked, bases)


def sources_of(run: Run, node: Node, memory: Memory) -> list[DataSource]:
    """What the front end knows that a node reads, and what has been declared for it."""
    declared = (p if storage.is_remote(p) else os.path.join(run.plan.folder, p) for p in node.declared.files)
    return [*run.front_end.data_sources(node, memory), *map(DataSource.at, declared)]


def frozen_data_of(run: Run, node: Node, memory: Memory) -> ExternalData:
    """What a node reads by itself in an experiment. The first call freezes it."""
    return data_of(run, run.front_end.with_frozen_data(node, memory), {}, memory)


def _imported_sources(run: Run, node: Node, inputs: Artifacts) -> list[DataSource]:
    """An imported artifact points at files that can be edited in place, even after its Importer ran."""
    if node.is_resolver:
        return []
    uris = [artifact.uri for artifact in all_of(inputs) if artifact.uri]
    return [DataSource.at(storage.absolute(uri)) for uri in uris if not uri.startswith(run.plan.root + "/")]


def _digests(store: Store, source: DataSource) -> dict[str, str] | None:
    try:
        return data.digests_of(storage.tree(source.base, source.patterns), store)
    except storage.NoFileSystem:
        return None
