"""Search a pipeline's history for a Resolver, newest first, so that the search can stop early."""

import bisect
import functools
import heapq
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.pipeline import Channel, Node
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import StoredArtifact, names, notes
from kubeflow_adapter.store.backend import HIGHEST_ID, History


@dataclass(frozen=True)
class Search:
    """What one channel of a node finds."""

    run: Run
    node: Node
    channel: Channel

    def newest_first(self, *, only_blessings: bool = False, up_to: int = HIGHEST_ID) -> Iterator[StoredArtifact]:
        """Its live artifacts. They are read in batches that grow, since most searches want only the first."""
        if self.run.facts.freezes:
            stored: Iterator[int] = reversed(self._frozen[: bisect.bisect(self._frozen, up_to)])
        else:
            stored = self._stored(only_blessings=only_blessings, up_to=up_to)
        visible = (found for found in stored if found not in self.run.hidden_history)
        own = sorted((found for found in self._from_ancestors() if found <= up_to), reverse=True)
        ids, size = (found for found, _ in itertools.groupby(heapq.merge(visible, own, reverse=True))), 1
        while batch := list(itertools.islice(ids, size)):
            artifacts = reversed(self.run.store.artifacts(batch).values())
            yield from (
                artifact for artifact in artifacts if artifact.is_live and (artifact.verdict or not only_blessings)
            )
            size *= 4

    def frozen_ids(self) -> list[int]:
        """In an experiment, what was there when its first trial looked, oldest first."""
        channel = self.channel
        subject = notes.history(self._pipeline, channel.artifact_type, channel.producer, channel.output)
        return self.run.facts.frozen(subject, lambda: sorted(self._stored()))

    @functools.cached_property
    def _frozen(self) -> list[int]:
        return self.frozen_ids()

    @property
    def _pipeline(self) -> str:
        return self.channel.pipeline or self.run.plan.name

    def _stored(self, **narrowed: Any) -> Iterator[int]:
        store, channel = self.run.store, self.channel
        if channel.producer:
            context, output = store.find_group(names.NODE, f"{self._pipeline}.{channel.producer}"), channel.output
        else:
            context, output = store.find_group(names.PIPELINE, self._pipeline), None
        return store.history(History(context.id, channel.artifact_type, output, **narrowed)) if context else iter(())

    def _from_ancestors(self) -> set[int]:
        """What this run has given so far. A trial's outputs are in no history, so its Resolvers find them only here."""
        channel, node = self.channel, self.node
        if channel.producer in node.upstream:
            ancestors = {channel.producer}
        else:
            ancestors = self.run.plan.with_ancestors([node.id]) - {node.id}
        return {
            artifact.id
            for ancestor in ancestors
            if channel.producer in ("", ancestor)
            for name, members in (self.run.outputs_of(ancestor) or {}).items()
            for artifact in members
            if channel.output in ("", name) and artifact.type == channel.artifact_type
        }


def newest_blessed(models: Search, blessings: Search) -> tuple[list[StoredArtifact], list[StoredArtifact]]:
    """The newest model that has a blessing, and its blessings. Both lists are empty if there is none."""
    best: StoredArtifact | None = None
    seen = []
    for blessing in blessings.newest_first(only_blessings=True):
        if best and blessing.id < best.id:  # A blessing is newer than its model.
            break
        seen.append(blessing)
        if blessing.judged_id > (best.id if best else 0):
            model = next(models.newest_first(up_to=min(blessing.judged_id, HIGHEST_ID)), None)
            best = model if model and model.id == blessing.judged_id else best
    return ([best], [blessing for blessing in seen[::-1] if blessing.judged_id == best.id]) if best else ([], [])
