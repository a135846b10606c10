"""Search a pipeline's history for a Resolver, newest first, so that the search can stop early."""

import bisect
import functools
import heapq
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from kubeflow_adapter.pipeline import Channel, Node
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import StoredArtifact, names, notes
from kubeflow_adapter.store.backend import HIGHEST_ID, History, Item


@dataclass(frozen=True)
class Search:
    """What one channel of a node finds."""

    run: Run
    node: Node
    channel: Channel

    def newest_first(self, up_to: int = HIGHEST_ID) -> Iterator[StoredArtifact]:
        """Its live artifacts."""
        if self.run.facts.freezes:
            stored: Iterator[int] = reversed(self._frozen[: bisect.bisect(self._frozen, up_to)])
        else:
            stored = self._ask(self.run.store.history, up_to)
        visible = (found for found in stored if found not in self.run.hidden_history)
        own = sorted((artifact.id for artifact in self._from_ancestors() if artifact.id <= up_to), reverse=True)
        return self._live(heapq.merge(visible, own, reverse=True))

    def blessings(self) -> Iterator[StoredArtifact]:
        """Its live verdicts that bless a model. Those of the newest model come first, and of those the newest."""
        frozen = set(self._frozen) if self.run.facts.freezes else None
        stored = self._ask(self.run.store.blessings, HIGHEST_ID if frozen is None else max(frozen, default=0))
        visible = (p for p in stored if p[1] not in self.run.hidden_history and (frozen is None or p[1] in frozen))
        own = sorted(((a.judged_id, a.id) for a in self._from_ancestors() if a.verdict), reverse=True)
        return self._live(blessing_id for _, blessing_id in heapq.merge(visible, own, reverse=True))

    def frozen_ids(self) -> list[int]:
        """In an experiment, what was there when its first trial looked, oldest first."""
        channel = self.channel
        subject = notes.history(self._pipeline, channel.artifact_type, channel.producer, channel.output)
        return self.run.facts.frozen(subject, lambda: sorted(self._ask(self.run.store.history)))

    @functools.cached_property
    def _frozen(self) -> list[int]:
        return self.frozen_ids()

    @property
    def _pipeline(self) -> str:
        return self.channel.pipeline or self.run.plan.name

    def _live(self, ids: Iterator[int]) -> Iterator[StoredArtifact]:
        """They are read in batches that grow, since most searches want only the first."""
        distinct, size = (found for found, _ in itertools.groupby(ids)), 1
        while batch := list(itertools.islice(distinct, size)):
            artifacts = self.run.store.artifacts(batch)
            yield from (artifacts[found] for found in batch if found in artifacts and artifacts[found].is_live)
            size *= 4

    def _ask(self, search: Callable[[History], Iterator[Item]], up_to: int = HIGHEST_ID) -> Iterator[Item]:
        store, channel = self.run.store, self.channel
        if channel.producer:
            context, output = store.find_group(names.NODE, f"{self._pipeline}.{channel.producer}"), channel.output
        else:
            context, output = store.find_group(names.PIPELINE, self._pipeline), None
        return search(History(context.id, channel.artifact_type, output, up_to)) if context else iter(())

    def _from_ancestors(self) -> list[StoredArtifact]:
        """What this run has given so far. A trial's outputs are in no history, so its Resolvers find them only here."""
        channel, node = self.channel, self.node
        if channel.producer in node.upstream:
            ancestors = {channel.producer}
        else:
            ancestors = self.run.plan.with_ancestors([node.id]) - {node.id}
        return [
            artifact
            for ancestor in ancestors
            if channel.producer in ("", ancestor)
            for name, members in (self.run.outputs_of(ancestor) or {}).items()
            for artifact in members
            if channel.output in ("", name) and artifact.type == channel.artifact_type
        ]


def newest_blessed(models: Search, blessings: Search) -> tuple[list[StoredArtifact], list[StoredArtifact]]:
    """The newest model that has a blessing, and its newest blessing. Both lists are empty if there is none."""
    for blessing in blessings.blessings():
        model = next(models.newest_first(up_to=min(blessing.judged_id, HIGHEST_ID)), None)
        if model and model.id == blessing.judged_id:
            return [model], [blessing]
    return [], []
