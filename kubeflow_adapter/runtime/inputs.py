"""What a step can be given: the outputs of its own run, for a Resolver the pipeline's history, and outside data."""

import itertools

from kubeflow_adapter.cache.external_data import DataSource, ExternalData, digested
from kubeflow_adapter.files.paths import joined
from kubeflow_adapter.pipeline import Channel, Node
from kubeflow_adapter.runtime.history import Search, newest_blessed
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import Artifacts, StoredArtifact
from kubeflow_adapter.store.facts import Facts


def candidates(run: Run, node: Node) -> Artifacts:
    """Of a history, only as much is read as can change what the node's Resolver chooses."""
    found: dict[str, list[StoredArtifact]] = {}
    for key, given in node.inputs.items():
        if given.blessed_by:
            searches = (Search(run, node, node.inputs[name].channels[0]) for name in (key, given.blessed_by))
            found[key], found[given.blessed_by] = newest_blessed(*searches)
    for key, given in ((key, given) for key, given in node.inputs.items() if key not in found):
        offered = {a.id: a for channel in given.channels for a in _offered(run, node, channel, given.newest)}
        found[key] = list(offered.values())
    return {key: found[key] for key in node.inputs}


def freeze_history(run: Run, node: Node) -> None:
    for channel in node.channels:
        if channel.searches_history:
            Search(run, node, channel).frozen_ids()


def data_of(run: Run, node: Node, inputs: Artifacts, facts: Facts) -> ExternalData:
    return digested(run.plan, node, sources_of(run, node, facts), inputs, facts)


def sources_of(run: Run, node: Node, facts: Facts) -> list[DataSource]:
    """What the front end knows that a node reads, and what has been declared for it."""
    declared = (joined(run.plan.folder, path) for path in node.declared.files)
    return [*run.front_end.data_sources(node, facts), *map(DataSource.at, declared)]


def frozen_data_of(run: Run, node: Node, facts: Facts) -> ExternalData:
    """What a node reads by itself in an experiment. The first call freezes it."""
    return data_of(run, run.front_end.with_frozen_data(node, facts), {}, facts)


def _offered(run: Run, node: Node, channel: Channel, newest: int | None) -> list[StoredArtifact]:
    if not channel.searches_history:
        return list((run.outputs_of(channel.producer) or {}).get(channel.output, ()))
    return list(itertools.islice(Search(run, node, channel).newest_first(), newest))[::-1]
