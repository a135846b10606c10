"""What a step can be given: the outputs of its own run, for a Resolver the pipeline's history, and outside data."""

from kubeflow_adapter.cache.external_data import DataSource, ExternalData, digested
from kubeflow_adapter.files.paths import joined
from kubeflow_adapter.pipeline import Channel, Node
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import Artifacts, StoredArtifact, names, notes
from kubeflow_adapter.store.facts import Facts
from kubeflow_adapter.store.steps import links_of


def candidates(run: Run, node: Node) -> Artifacts:
    found: dict[str, list[StoredArtifact]] = {}
    for key, given in node.inputs.items():
        offered = {artifact.id: artifact for channel in given.channels for artifact in _offered(run, node, channel)}
        found[key] = list(offered.values())
    return found


def freeze_history(run: Run, node: Node) -> None:
    for channel in node.channels:
        if channel.searches_history:
            _history(run, channel)


def data_of(run: Run, node: Node, inputs: Artifacts, facts: Facts) -> ExternalData:
    return digested(run.plan, node, sources_of(run, node, facts), inputs, facts)


def sources_of(run: Run, node: Node, facts: Facts) -> list[DataSource]:
    """What the front end knows that a node reads, and what has been declared for it."""
    declared = (joined(run.plan.folder, path) for path in node.declared.files)
    return [*run.front_end.data_sources(node, facts), *map(DataSource.at, declared)]


def frozen_data_of(run: Run, node: Node, facts: Facts) -> ExternalData:
    """What a node reads by itself in an experiment. The first call freezes it."""
    return data_of(run, run.front_end.with_frozen_data(node, facts), {}, facts)


def _offered(run: Run, node: Node, channel: Channel) -> list[StoredArtifact]:
    if not channel.searches_history:
        return list((run.outputs_of(channel.producer) or {}).get(channel.output, ()))
    ids = set(_history(run, channel)).difference(run.hidden_history) | _from_ancestors(run, node, channel)
    return [artifact for _, artifact in sorted(run.store.artifacts(ids).items()) if artifact.is_live]


def _history(run: Run, channel: Channel) -> list[int]:
    pipeline, store = channel.pipeline or run.plan.name, run.store

    def look() -> list[int]:
        if channel.producer:
            context = store.find_group(names.NODE, f"{pipeline}.{channel.producer}")
            executions = store.executions_in(context) if context else []
            links = links_of(store, (execution.id for execution in executions if execution.has_succeeded))
            found = [artifact for link in links.values() for artifact in _of_output(link.outputs, channel)]
        else:
            context = store.find_group(names.PIPELINE, pipeline)
            found = store.artifacts_in(context) if context else []
        return sorted({artifact.id for artifact in found if artifact.type == channel.artifact_type})

    return run.facts.frozen(notes.history(pipeline, channel.artifact_type, channel.producer, channel.output), look)


def _from_ancestors(run: Run, node: Node, channel: Channel) -> set[int]:
    """What this run has given so far. A trial's outputs are in no history, so its Resolvers find them only here."""
    if channel.producer in node.upstream:
        ancestors = {channel.producer}
    else:
        ancestors = run.plan.with_ancestors([node.id]) - {node.id}
    return {
        artifact.id
        for ancestor in ancestors
        if channel.producer in ("", ancestor)
        for artifact in _of_output(run.outputs_of(ancestor) or {}, channel)
        if artifact.type == channel.artifact_type
    }


def _of_output(outputs: Artifacts, channel: Channel) -> list[StoredArtifact]:
    return [artifact for key, members in outputs.items() if channel.output in ("", key) for artifact in members]
