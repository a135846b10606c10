"""Who has used which output, and so which outputs only losing trials have."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from kubeflow_adapter.cache.index import lease_of
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import absolute, file_system_for
from kubeflow_adapter.production.cleanup.losers import Losers
from kubeflow_adapter.results import Garbage
from kubeflow_adapter.store import ArtifactState, Execution, State, StepRecord, StoredArtifact, names
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import executions_touching

_OUTPUT_FOLDER = re.compile(r"[^/.][^/]*/([0-9]+)(-[0-9a-f]{8})?(?=/|$)")  # The first release wrote no suffix.
_IN_OUTPUT = re.compile(r"[^/]/[^/]+/[0-9]+(-[0-9a-f]{8})?(/|$)")


@dataclass(frozen=True)
class _Writer:
    """An execution that has written under the root."""

    root: str
    node: str
    folder_name: str
    trial: str | None


class Usage:
    """Reads every execution in the store once.

    Attributes:
        pipelines: The names of those that have losing trials.
        marked: The ids of the outputs that an earlier `gc` marked, and got no further with.
    """

    def __init__(self, store: Store, losers: Losers, cutoff: float | None) -> None:
        self._store, self._losers, self._cutoff = store, losers, cutoff
        self.pipelines: set[str] = set()
        self._losing: dict[int, int] = {}  # For each execution of a losing trial, that trial.
        self._writers: dict[int, _Writer] = {}
        self._dead: list[_Writer] = []
        self._paths_in_use: set[str] = set()
        execution_ids = [self._take_in(execution) for execution in store.every_execution()]

        self._users: dict[int, set[int]] = defaultdict(set)
        self._inputs: dict[int, list[int]] = defaultdict(list)
        self._outputs: dict[int, list[int]] = defaultdict(list)
        for event in store.events_of_executions(execution_ids):
            self._users[event.artifact_id].add(event.execution_id)
            (self._outputs if event.side == "output" else self._inputs)[event.execution_id].append(event.artifact_id)
        self._makers = {made: writer_id for writer_id in self._writers for made in self._outputs[writer_id]}
        self._artifacts = store.artifacts(self._users)
        self._folders = {i: folder for i in self._makers if (folder := self._own_folder(self._artifacts[i]))}
        ours = {i: self._artifacts[i].state for i in self._folders if self._artifacts[i].was_collected}
        self.marked = {i for i, state in ours.items() if state == ArtifactState.MARKED_FOR_DELETION}
        self._deleted = {i for i, state in ours.items() if state == ArtifactState.DELETED}
        self._named_by_path = self._named_by_paths()

    def unwanted(self) -> set[int]:
        """The ids of the outputs that may go, and of those that are stored as deleted already."""
        pending = [i for i, users in self._users.items() if not users <= self._losing.keys()] + self._named_by_path
        wanted: set[int] = set()
        while pending:  # What a wanted output was made from is wanted too, and so is all else that its step made.
            if (artifact_id := pending.pop()) not in wanted:
                wanted.add(artifact_id)
                if maker := self._makers.get(artifact_id):
                    pending += [*self._inputs[maker], *self._outputs[maker]]
        live = {i for i in self._folders if self._artifacts[i].is_live}
        return (live | self.marked) - wanted | self._deleted

    def check_roots(self) -> None:
        """Files that cannot be seen from here are not gone."""
        live = (i for i in self.unwanted() if self._artifacts[i].is_live)
        folders: dict[str, list[str]] = defaultdict(list)
        for artifact_id in live:
            folders[self._writers[self._makers[artifact_id]].root].append(self._folders[artifact_id])
        for root, some in folders.items():
            # An empty folder may be only the place where a volume is mounted.
            system = file_system_for(root)
            if not (system.names_in(root) if system.is_local else system.is_folder(root)):
                cause = f"{len(some)} outputs of losing trials are under {root}, which cannot be reached from here"
                raise BadInput(
                    cause, fix="Run gc where it can. If it is gone for good, make a folder there with any file in it."
                )

    def look_again(self, artifact_ids: Collection[int], restarted_trials: Collection[int]) -> None:
        """Take in whoever has begun to use these outputs since the first look."""
        self._losing = {i: trial for i, trial in self._losing.items() if trial not in restarted_trials}
        newcomers = executions_touching(self._store, artifact_ids) - self._losing.keys()
        for event in self._store.events_of_executions(newcomers):
            self._users[event.artifact_id].add(event.execution_id)

    def bereft_trials(self, removed: Collection[int]) -> set[int]:
        """The trials that lose their model, or that have none and lose anything."""
        outputs: dict[int, list[int]] = defaultdict(list)
        for execution_id, trial_id in self._losing.items():
            outputs[trial_id] += self._outputs[execution_id]
        models = {i: [a for a in made if self._artifacts[a].type == names.MODEL] for i, made in outputs.items()}
        return {i for i, made in outputs.items() if any(a in removed for a in models[i][-1:] or made)}

    def folders_of(self, artifact_ids: Iterable[int]) -> Iterator[Garbage]:
        for artifact_id in sorted(artifact_ids):
            writer = self._writers[self._makers[artifact_id]]
            yield Garbage(
                self._folders[artifact_id], 0, writer.node, f"of the losing trial {writer.trial}", writer.trial
            )

    def folders_of_dead_attempts(self) -> Iterator[Garbage]:
        in_use = _with_folders_above(self._paths_in_use)
        unfinished_uploads = functools.cache(lambda folder: file_system_for(folder).unfinished_uploads(folder))
        for writer in self._dead:
            of_node = os.path.join(writer.root, writer.node)
            begun = (file.removeprefix(of_node).split("/")[1:3] for file in unfinished_uploads(of_node))
            paths = {os.path.join(of_node, *parts) for parts in begun if parts[1:] == [writer.folder_name]}
            for path in sorted(paths.union(file_system_for(of_node).glob(of_node, f"*/{writer.folder_name}"))):
                if _is_really_under(path, writer.root) and file_system_for(path).resolved(path) not in in_use:
                    yield Garbage(path, 0, writer.node, "of an attempt that died", writer.trial)

    def _take_in(self, execution: Execution) -> int:
        record = execution.record
        is_losing = record.trial_id in self._losers.contexts
        self._paths_in_use.update(record.sources)
        if not is_losing:
            self._paths_in_use.update(record.took, _paths_used_by(execution))
        if is_losing and record.trial_id:
            self._losing[execution.id] = record.trial_id
            self.pipelines.add(record.pipeline)
        is_dead = self._is_dead(execution, record)
        if is_dead or (record.trial_id and execution.state == State.COMPLETE):
            root = execution.root
            if root and root not in self._losers.foreign_roots:
                writer = _Writer(root, record.node, record.folder_name(execution.id), execution.trial_name or None)
                if is_dead:
                    self._dead.append(writer)
                else:
                    self._writers[execution.id] = writer
        return execution.id

    def _is_dead(self, execution: Execution, record: StepRecord) -> bool:
        if not record.token or (self._cutoff is not None and (record.ended or record.started) >= self._cutoff):
            return False
        if execution.is_running:
            held = lease_of(self._store, execution)
            return held is not None and held[1].holder.status() == "dead"
        # An attempt whose lease was taken over may only be paused, for as long as its trial has not ended.
        is_over = record.trial_id is None or record.trial_id in self._losers.ended
        return execution.state == State.FAILED and is_over

    def _own_folder(self, artifact: StoredArtifact) -> str | None:
        """A step may point its output anywhere, and an Importer does. Only ROOT/NODE/OUTPUT/ID-SUFFIX is ours."""
        writer = self._writers[maker := self._makers[artifact.id]]
        of_node = os.path.join(writer.root, writer.node, "")
        found = _OUTPUT_FOLDER.match(artifact.uri, len(of_node)) if artifact.uri.startswith(of_node) else None
        is_own = found is not None and found[1] == str(maker) and _is_really_under(of_node + found[0], writer.root)
        return of_node + found[0] if found and is_own else None

    def _named_by_paths(self) -> list[int]:
        """The outputs that someone has imported or read by their paths, and not by their ids."""
        others = (artifact.uri for i, artifact in self._artifacts.items() if i not in self._folders and artifact.uri)
        paths = {file_system_for(path).resolved(path) for path in (*self._paths_in_use, *others)}
        self._paths_in_use = paths
        above = _with_folders_above(paths)
        resolved = ((i, file_system_for(folder).resolved(folder)) for i, folder in self._folders.items())
        return [i for i, folder in resolved if folder in above or not paths.isdisjoint(_with_folders_above([folder]))]


def _paths_used_by(execution: Execution) -> Iterator[str]:
    """What it read, what the links that it left lead to now, and the outputs that its parameters name."""
    seen = execution.dependencies
    for part in ("file", "effect", "link", "named"):
        paths = (absolute(name, seen.folder) for name in seen.record.get(part, ()))
        yield from (path for path in paths if part == "file" or os.path.islink(path) or _IN_OUTPUT.search(path))
    values = (value for value in execution.parameters.values() if isinstance(value, str))
    for word in (word for value in values for word in re.split(r"[\"',=\[\]]", value) if _IN_OUTPUT.search(word)):
        yield absolute(word.removeprefix("file://"), seen.folder)


def _with_folders_above(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while path and path not in found:
            found.add(path)
            path = path.rpartition("/")[0]
    return found


def _is_really_under(path: str, root: str) -> bool:
    """Not if a link on the way leads elsewhere."""
    resolved = file_system_for(root).resolved
    return resolved(path) == resolved(root) + path.removeprefix(root.rstrip("/"))
