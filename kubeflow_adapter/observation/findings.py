"""From all that was seen of a step: what it depends on, whether it is a source, and whether it may be reused."""

import dataclasses
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from kubeflow_adapter.code_digest import habits, installed
from kubeflow_adapter.code_digest.code import LIBRARY, Code
from kubeflow_adapter.code_digest.habits import Habit
from kubeflow_adapter.code_digest.syntax import Syntax
from kubeflow_adapter.observation import children, coarse, fingerprints, record
from kubeflow_adapter.observation.dependencies import COARSE, SYSTEM_CALLS, Dependencies, code_behind
from kubeflow_adapter.observation.events import Event, Kind
from kubeflow_adapter.observation.loading import Loading
from kubeflow_adapter.observation.reads import Reads
from kubeflow_adapter.observation.record import Project
from kubeflow_adapter.observation.step import Observation
from kubeflow_adapter.store import notes

_MOST_NOTED = 1000


@dataclass(frozen=True)
class Findings:
    """
    Attributes:
        why_source: Each reason for which its result may be another next time, though nothing here has changed.
        edited: The files that it read, and that changed while it ran.
        doubts: Other reasons not to reuse its result.
        written: The files outside its outputs that it opened for writing.
        notes: For each place where its dependencies are wider than they might be.
        read_back: The files outside its outputs that it made, and then read.
    """

    dependencies: Dependencies
    why_source: Sequence[str] = ()
    asks_for_date: bool = False
    edited: Sequence[str] = ()
    doubts: Sequence[str] = ()
    written: Collection[str] = ()
    notes: Sequence[str] = ()
    read_back: Collection[str] = ()


def findings_of(observation: Observation, code: Code, loading: Loading, project: Project, deploys: bool) -> Findings:
    reads, is_coarse = observation.finish(), bool(observation.why_coarse)
    names, functions = (_places(reads, kind, project) for kind in (Kind.NAME, Kind.FUNCTION))
    behind = code_behind(code, names, functions, loading, project)
    modules = [path for kind, path in reads.files() if kind is Kind.RAN_FILE and os.path.isfile(path)]
    own = code.habits.union(behind.habits, *(Syntax.of(project.sources.peek(path)).habits for path in modules))
    is_widened = code.is_widened or behind.is_widened
    # These are the command lines of processes that nobody watched.
    lines = [*(reads.subjects(Kind.STARTED) if is_coarse else ()), *(loading.commands if is_widened else ())]
    _note(notes.logs(), reads.appended.keys() - reads.made - {path for _, path in reads.versions}, project)
    survey = None
    if is_coarse or (is_widened and loading.may_have_read_unseen):
        _note(notes.deployed_files(), reads.effects() if deploys else (), project)
        survey = project.survey()
    guessed = children.likely_read(lines, survey.scripts()) if survey and lines else []
    # A worker gets its code from the step, and not from a file.
    orders = [*reads.subjects(Kind.STARTED), *lines, *(observation.texts if Habit.WORKERS in own else ())]
    of_children = children.take_in(reads, orders, {*reads.read_by_children, *guessed})
    found = own | of_children

    libraries = _libraries_of(reads, code, behind)
    entries = project.record_of(reads, found)
    edited = sorted(reads.changed())  # After the digests were taken, so that an edit cannot slip in between.
    if Habit.DOCSTRINGS in found or not installed.INDIFFERENT_TO_DOCSTRINGS.issuperset(_named_in(code, behind)):
        entries[record.DOCSTRINGS] = project.entries_of(record.DOCSTRINGS, {*code.files, *behind.files, *modules})
    doubts = sorted(reads.unseen)
    if survey:
        texts = {
            *observation.texts,
            *children.words_in(lines),
            *children.paths_in(guessed),
            *(loading.texts if is_widened else ()),
        }
        parts = [coarse.DATA, *([coarse.CODE] if lines else []), *([coarse.TIMES] if Habit.TIMES in found else [])]
        entries |= project.surveyed(survey, parts)
        named = survey.named_by(texts, observation.watch.places())
        entries[record.NAMED] = {project.name_of(path): survey.digest_of(path) for path in named}
        since = loading.began_ns if is_widened else observation.began_ns
        changed = [path for path in survey.changed_since(since) if path not in reads.written()]
        doubts += [f"file {project.name_of(path)} changed, and it may have read that" for path in changed[:1]]

    watcher, others = COARSE if is_coarse else SYSTEM_CALLS, loading.effects_of_other_steps(code.files)
    dependencies = Dependencies(
        project.folder, entries, names, functions, behind.entries, others, watcher=watcher, libraries=libraries
    )
    if dependencies.needs_loading:
        memo = loading.memo(reads.subjects(Kind.VARIABLE))
        dependencies = dataclasses.replace(dependencies, loading=memo, arguments=loading.arguments)

    why_source = [f"it connected to {host}" for host in reads.subjects(Kind.CONNECTED)]
    why_source += reads.subjects(Kind.MAY_FETCH)
    if Habit.READS_TRACKER in found:
        why_source += [f"it reads from {tracker}" for tracker in reads.subjects(Kind.TRACKED)]
    why_source += [f"loading the pipeline connected to {host}" for host in loading.services(is_widened)]
    if survey and not why_source and _may_have_connected_unseen(found, observation, bool(lines)):
        why_source = ["it may have connected to a service from native code or a child process"]
    return Findings(
        dependencies, why_source, Habit.DATE in found, edited, doubts, reads.written(), behind.notes, reads.read_back
    )


def _may_have_connected_unseen(found: frozenset[Habit], observation: Observation, has_children: bool) -> bool:
    found = found.union(*map(habits.of_python, observation.texts))
    is_coarse = bool(observation.why_coarse)
    has_children |= is_coarse and Habit.WORKERS in found
    return (has_children and Habit.NETWORK in found) or (is_coarse and Habit.NATIVE_CLIENT in found)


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


def _places(reads: Reads, kind: Kind, project: Project) -> list[tuple[str, str]]:
    return sorted({(project.name_of(event.subject), event.detail) for event in reads.told if event.kind is kind})
