"""From all that was seen of a step: what it depends on, whether it is a source, and whether it may be reused."""

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from kubeflow_adapter.cache.watching import children, coarse, fingerprints, record
from kubeflow_adapter.cache.watching.dependencies import COARSE, SYSTEM_CALLS, code_behind, needs_loading
from kubeflow_adapter.cache.watching.events import Event, Kind
from kubeflow_adapter.cache.watching.loading import Loading
from kubeflow_adapter.cache.watching.reads import Reads
from kubeflow_adapter.cache.watching.record import Project, Record
from kubeflow_adapter.cache.watching.step import Observation
from kubeflow_adapter.code_digest import LIBRARY, Code, Habit, Syntax, habits, installed
from kubeflow_adapter.store import Dependencies, notes
from kubeflow_adapter.values import digest

_MOST_NOTED, _MOST_URLS = 1000, 50


@dataclass(frozen=True)
class Findings:
    """What watching a step has shown."""

    dependencies: Dependencies
    why_source: Sequence[str] = ()  # Why its result may be another next time, though nothing here has changed.
    asks_for_date: bool = False
    edited: Sequence[str] = ()  # The files that it read, and that changed while it ran.
    doubts: Sequence[str] = ()  # Other reasons not to reuse its result.
    written: Collection[str] = ()  # The files outside its outputs that it opened for writing.
    notes: Sequence[str] = ()  # For each place where its dependencies are wider than they might be.
    read_back: Collection[str] = ()  # The real files outside its outputs that it made, and then read.
    acted: bool = False  # This and the rest are as in `StepRecord`.
    took: Sequence[str] = ()
    traffic: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)


def findings_of(observation: Observation, code: Code, loading: Loading, project: Project, deploys: bool) -> Findings:
    return _Finder(observation, code, loading, project).findings(deploys)


class _Finder:
    def __init__(self, observation: Observation, code: Code, loading: Loading, project: Project) -> None:
        self._observation, self._code, self._loading, self._project = observation, code, loading, project
        self._reads, self._is_coarse = observation.finish(), bool(observation.why_coarse)
        self._names, self._functions = (_locations(self._reads, kind, project) for kind in (Kind.NAME, Kind.FUNCTION))
        self._behind = code_behind(code, self._names, self._functions, loading, project)
        self._modules = [path for kind, path in self._reads.files() if kind is Kind.RAN_FILE]
        self._modules = list(filter(os.path.isfile, map(project.view.find, self._modules)))
        of_modules = (Syntax.of(project.sources.peek(path)).habits for path in self._modules)
        self._habits = code.habits.union(self._behind.habits, *of_modules)
        self._is_widened = code.is_widened or self._behind.is_widened
        # The command lines of the processes that nobody watched.
        self._unwatched = self._reads.subjects(Kind.STARTED) if self._is_coarse else []
        self._unwatched += loading.commands if self._is_widened else []

    def findings(self, deploys: bool) -> Findings:
        reads, project, scan = self._reads, self._project, None
        _note(notes.logs(), reads.appended.keys() - reads.made - {path for _, path in reads.versions}, project)
        if self._is_coarse or (self._is_widened and self._loading.may_have_read_unseen):
            _note(notes.deployed_files(), reads.effects() if deploys else (), project)
            scan = project.scan()
        scripts = children.likely_read(self._unwatched, scan.scripts()) if scan and self._unwatched else []
        # A worker gets its code from the step, and not from a file.
        orders = [*reads.subjects(Kind.STARTED), *self._unwatched]
        orders += self._observation.texts if Habit.WORKERS in self._habits else ()
        self._habits |= children.take_in(reads, orders, {*reads.read_by_children, *scripts})

        dependencies = self._dependencies(self._by_the_coarse_rule(scan, scripts) if scan else {})
        return Findings(
            dependencies,
            self._why_source(),
            asks_for_date=Habit.DATE in self._habits,
            edited=sorted(reads.changed(project.view)),  # After the digests, so that no edit can slip in between.
            doubts=[*sorted(reads.unseen), *(self._unexplained_change(scan) if scan else ())],
            written=reads.written(),
            notes=self._behind.notes,
            read_back=[path for path in reads.read_back if not reads.view.is_private(path)],
            acted=bool(reads.effects() or reads.subjects(Kind.CONNECTED) or reads.subjects(Kind.MAY_FETCH)),
            took=reads.subjects(Kind.TOOK),
            traffic=_traffic_of(reads),
        )

    def _dependencies(self, more: Record) -> Dependencies:
        code, behind, loading, project = self._code, self._behind, self._loading, self._project
        libraries = _libraries_of(self._reads, code, behind)
        entries = project.record_of(self._reads, self._habits) | more
        if Habit.DOCSTRINGS in self._habits or _named_in(code, behind) - installed.INDIFFERENT_TO_DOCSTRINGS:
            files = {*code.files, *behind.files, *map(project.view.path_at, self._modules)}
            entries[record.DOCSTRINGS] = project.entries_of(record.DOCSTRINGS, files)
        found = Dependencies(
            project.folder,
            entries,
            self._names,
            self._functions,
            behind.entries,
            loading.effects_of_other_steps(code.files),
            watcher=COARSE if self._is_coarse else SYSTEM_CALLS,
            libraries=libraries,
        )
        if not needs_loading(found):
            return found
        memo = loading.memo(self._reads.subjects(Kind.VARIABLE))
        return dataclasses.replace(found, loading=memo, arguments=loading.arguments)

    def _by_the_coarse_rule(self, scan: coarse.ProjectScan, scripts: Sequence[str]) -> Record:
        parts = [coarse.DATA]
        parts += [coarse.CODE] if self._unwatched else []
        parts += [coarse.TIMES] if Habit.TIMES in self._habits else []
        texts = {*self._observation.texts, *children.words_in(self._unwatched), *children.paths_in(scripts)}
        texts.update(self._loading.texts if self._is_widened else ())
        # All that its working copy held counts already, as the project's files or those of the steps before it.
        as_real = self._observation.watch.working_copy.with_real_paths
        texts = {text for text in texts if as_real(text) == text}
        named = scan.named_by(texts, self._observation.watch.zones())
        digests = {self._project.name_of(path): scan.digest_of(path) for path in named}
        digests |= self._project.entries_of(record.NAMED, named if self._project.view else ())
        private = {record.PRIVATE: {"files of the steps before it": digest(self._project.view.inherited)}}
        return self._project.scanned(scan, parts) | {record.NAMED: digests} | private

    def _unexplained_change(self, scan: coarse.ProjectScan) -> list[str]:
        since, written = (self._loading if self._is_widened else self._observation).began_ns, self._reads.written()
        changed = [path for path in scan.changed_since(since) if path not in written]
        return [f"file {self._project.name_of(path)} changed, and it may have read that" for path in changed[:1]]

    def _why_source(self) -> list[str]:
        reads = self._reads
        reasons = [f"it connected to {host}" for host in reads.subjects(Kind.CONNECTED)]
        reasons += reads.subjects(Kind.MAY_FETCH)
        if Habit.READS_TRACKER in self._habits:
            reasons += [f"it reads from {tracker}" for tracker in reads.subjects(Kind.TRACKED)]
        reasons += [f"loading the pipeline connected to {host}" for host in self._loading.services(self._is_widened)]
        if reasons or not (self._is_coarse or self._unwatched):
            return reasons
        signs = self._habits.union(*map(habits.of_python, self._observation.texts))
        in_child = (self._unwatched or Habit.WORKERS in signs) and Habit.NETWORK in signs
        is_likely = in_child or (self._is_coarse and Habit.NATIVE_CLIENT in signs)
        return ["it may have connected to a service from native code or a child process"] if is_likely else []


def _traffic_of(reads: Reads) -> dict[str, list[str]]:
    """The services that it reached, those whose requests we did not see, and the URLs that it got and sent to."""
    hosts = reads.subjects(Kind.CONNECTED)
    requests = [(*event.subject.split(" "), event.detail) for event in reads.told if event.kind is Kind.REQUESTED]
    requests = [request for request in requests if request[0] in hosts]
    found = {
        "hosts": hosts,
        "unseen": sorted(set(hosts).difference(host for host, _, _ in requests)),
        "got": [url for _, url, method in requests if method == "GET"],
        "put": [url for _, url, method in requests if method == "PUT"],
        "sent": [url for _, url, method in requests if method not in ("GET", "HEAD", "OPTIONS", "CONNECT")],
    }
    return {name: some[:_MOST_URLS] for name, some in found.items() if some}


def _note(subject: notes.Subject, paths: Collection[str], project: Project) -> None:
    """Otherwise a log or a served model would be one of the data files that every step depends on."""
    if paths and project.store:
        known = project.store.note(subject) or []
        if new := sorted(set(map(project.name_of, paths)).difference(known)):
            project.store.revise_note(subject, [*known, *new][-_MOST_NOTED:])


def _libraries_of(reads: Reads, *codes: Code) -> dict[str, str]:
    """One of another environment, which a child process used, is added to `reads` by the path that has its version."""
    names = _named_in(*codes)
    for (folder, package, _), file in reads.packages.items():
        for found in installed.providing(folder, package, file):
            if installed.is_on_path(found):
                names.add(found.name)
            else:
                reads.add(Event(Kind.LOOKED_FOR, found.path, fingerprints.FOLDER))
    return installed.with_requirements(names)


def _named_in(*codes: Code) -> set[str]:
    return {label.removeprefix(LIBRARY) for code in codes for label in code.entries if label.startswith(LIBRARY)}


def _locations(reads: Reads, kind: Kind, project: Project) -> list[tuple[str, str]]:
    return sorted({(project.name_of(event.subject), event.detail) for event in reads.told if event.kind is kind})
