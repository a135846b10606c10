"""The data that a step reads from outside the pipeline, as it counts in the step's key."""

import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from kubeflow_adapter.cache import data
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import NoFileSystem, absolute, file_system_for, split_at_wildcard
from kubeflow_adapter.files.paths import without_password
from kubeflow_adapter.pipeline import Node, Plan
from kubeflow_adapter.store import Artifacts, all_of, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.facts import Facts


@dataclass(frozen=True)
class DataSource:
    """Files that a step reads from outside the pipeline: those that match in a folder, or all under a path."""

    base: str
    patterns: Sequence[str] = ()
    # Whether the step can do without our access to it. If we have none, it is then unchecked.
    may_be_closed: bool = field(default=False, compare=False)

    @classmethod
    def at(cls, path: str, may_be_closed: bool = False) -> "DataSource":
        """From a path, which may have wildcards."""
        base, pattern = split_at_wildcard(path)
        is_pattern = pattern and not os.path.exists(path)
        return cls(base, [pattern], may_be_closed) if is_pattern else cls(path, (), may_be_closed)


@dataclass(frozen=True)
class ExternalData:
    """All that a step reads from outside, as it is now or as its experiment first saw it."""

    digests: Mapping[str, str]  # By the name that each file has in the key.
    uris: Sequence[str]  # For lineage.
    unchecked: Sequence[str]  # Why it is a source, as far as that is known before it runs.
    bases: Sequence[str]  # The folders in which the data was looked for.


def digested(plan: Plan, node: Node, own: Sequence[DataSource], inputs: Artifacts, facts: Facts) -> ExternalData:
    """If `facts` freezes, this is what the experiment first saw, whatever is there now."""
    digests: dict[str, str] = {}
    uris: list[str] = []
    unchecked, bases = [], []
    for source in (*own, *_imported_sources(plan, node, inputs)):
        found = facts.frozen(notes.data(source.base, source.patterns), functools.partial(_digests, facts.store, source))
        if found is None:
            unchecked.append(f"{without_password(source.base)} cannot be checked for changes")
        digests |= {plan.relative(path): value for path, value in (found or {}).items()}
        if source in own:
            uris += [path.removesuffix(data.ALL_FILES) for path in found or () if path[-1] != "/"] or [source.base]
            bases.append(split_at_wildcard(source.base)[0])
    if node.reads_query:
        unchecked.append("it runs a query")
    if node.is_uncached:
        unchecked.append("its caching is turned off")
    return ExternalData(digests, uris, unchecked, bases)


def _imported_sources(plan: Plan, node: Node, inputs: Artifacts) -> list[DataSource]:
    """An imported artifact points at files that can be edited in place, even after its Importer ran."""
    if node.is_resolver:
        return []
    uris = [artifact.uri for artifact in all_of(inputs) if artifact.uri]
    return [DataSource.at(absolute(uri), may_be_closed=True) for uri in uris if not uri.startswith(plan.root + "/")]


def _digests(store: Store, source: DataSource) -> dict[str, str] | None:
    try:
        return data.digests_of(file_system_for(source.base).tree(source.base, source.patterns), store)
    except NoFileSystem:
        return None
    except BadInput:
        if source.may_be_closed:
            return None
        raise
