"""What loading a pipeline read and did, and which of that counts for a step.

Loading has two stages. What happens in the first, while the pipeline is built, can reach every step. In the second,
each step's own modules are imported. What happens then belongs to the steps that import those modules.
"""

import ast
import contextlib
import dataclasses
import os
import secrets
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from kubeflow_adapter.cache.watching import audit, callers, connections, events, record, variables
from kubeflow_adapter.cache.watching.accesses import Accesses
from kubeflow_adapter.cache.watching.code_use import LoadedCode
from kubeflow_adapter.cache.watching.events import Event, Kind
from kubeflow_adapter.cache.watching.reads import Reads
from kubeflow_adapter.cache.watching.record import Project
from kubeflow_adapter.cache.watching.touches import Touch, Touches
from kubeflow_adapter.cache.watching.zones import Zones
from kubeflow_adapter.code_digest import LIBRARY, Code, Habit, Sources, Syntax, habits
from kubeflow_adapter.code_digest.modules import file_label
from kubeflow_adapter.code_digest.walk import Walk
from kubeflow_adapter.store import Parts
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import digest, digest_bytes

ARGUMENTS = "the pipeline's arguments"

_EVERY_STEP = ""  # In place of a file, for the first stage.
_BLIND = "a debugger or a coverage tool was tracing as the pipeline loaded, so all that loading read counts"


class _Heard(NamedTuple):
    owner: str  # The file whose import it was part of.
    event: Event
    is_by_library: bool


class Loading:
    """The record of one loading. Run each of its stages within `watching`.

    Args:
        arguments: A digest of the arguments that the pipeline's function is given.
        env: The variables of `--env`.

    Attributes:
        folder: The pipeline's folder. Setting it ends the first stage.
        read_apart: Files that gave the pipeline values, and can reach a step in no other way.
    """

    def __init__(self, sources: Sources, arguments: str, env: Mapping[str, str]) -> None:
        self._env, self._environ_before, self.began_ns = env, dict(os.environ), time.time_ns()
        self.sources, self.arguments, self.folder = sources, arguments, ""
        self.read_apart: Collection[str] = ()
        self._heard: list[_Heard] = []
        self._touched: list[tuple[str, Touch]] = []
        self._imported: dict[str, str] = {}  # Each file whose top level we saw run, with its owner.
        self._stages: dict[str, int] = {}  # For each of those files, the call of `watching` in which it ran.
        self._stage = 0
        self._hidden: dict[str, str] = {}
        self._left_open: set[str] = set()
        self._loaded_code: LoadedCode | None = None
        self._touches = Touches(sources, self._keep)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self.forget_loaded_code()
        self._stage += 1
        neighbourhood = connections.Neighbourhood(os.getpid(), time.time(), trackers=connections.named_trackers())
        with (
            self._touches.tracing(),
            audit.watching(
                Accesses(Zones([os.getcwd(), self.folder or os.getcwd()]), lambda event: events.tell(*event))
            ),
            connections.watching(neighbourhood, os.getpid()),
            variables.watching(),
            events.listening(self._hear),
        ):
            yield
        self._left_open |= connections.still_open(self._reads().subjects(Kind.CONNECTED))

    def walk(self, imports: bool = True) -> Walk:
        traced = () if self._touches.is_blind else self._imported
        return Walk(self.sources, traced=traced, hidden=self._hidden, imports=imports)

    def added_to(self, code: Code) -> Code:
        """A step's code, with all of loading that can reach it by another way than through a name."""
        owners = {_EVERY_STEP, *code.files}
        touches = [touch for owner, touch in self._touched if owner in owners]
        entries = {**code.entries, **self._variables_set_by(owners), **self._settings_in(touches, owners)}
        notes = [_BLIND] if self._touches.is_blind else []
        notes += [
            f"loading uses {touch.name}, which may keep what it is given, so all that loading read counts. "
            "To narrow that, do it inside the step"
            for touch in touches
            if not touch.is_literal
        ][:1]
        code = dataclasses.replace(code, entries=entries, notes=[*code.notes, *notes])
        return self.widened(code, code.files) if code.is_widened or notes else code

    def widened(self, code: Code, files_of_step: Collection[str]) -> Code:
        """With all that loading read for a step: source files, other files, variables and arguments."""
        # As its own modules were imported, they could reach any module that was there by then, even by its name.
        last = max((self._stages.get(file, 0) for file in files_of_step), default=0)
        owners = {_EVERY_STEP, *(file for file, stage in self._stages.items() if stage <= last)}
        modules = {file for file, owner in self._imported.items() if owner in owners}
        found = _record_of(Reads.of(heard.event for heard in self._heard if heard.owner in owners), self._project())
        found[record.MODULE] = {self._project().name_of(f): Syntax.of(self.sources.read(f)).digest() for f in modules}
        entries = {**code.entries, **record.flattened(found), ARGUMENTS: self.arguments}
        return dataclasses.replace(code, entries=entries, is_widened=True)

    def effects_of_other_steps(self, files_of_step: Collection[str]) -> dict[str, str]:
        """By file. Steps that are forked from one process feel each other's imports, except for their seeds."""
        found = {}
        for file in (f for f, owner in self._imported.items() if owner != _EVERY_STEP and f not in files_of_step):
            walk = self.walk(imports=False)
            for owner, touch in self._touched:
                if owner == file and touch.statement:
                    walk.add_statement(touch.statement, touch.home)
            reached = {name: value for name, value in walk.finish().entries.items() if not name.startswith(LIBRARY)}
            found[f"{file_label(file)} on import"] = digest(reached, self._variables_set_by({file}))
        return found

    def contents(self, store: Store | None) -> Parts:
        """The files other than modules that loading read, which all the trials of an experiment must find the same."""
        project, read = self._project(store), self._reads()
        found = _record_of(Reads(versions=read.versions), project)
        found[record.FILE] = found.get(record.FILE, {}) | project.entries_of(record.FILE, self.read_apart)
        return project.contents_in(found, read.written())

    def memo(self, more_variables: Iterable[str] = ()) -> Parts:
        """All that went into loading. While it is unchanged, loading again would give the same digests.

        Args:
            more_variables: Those that a step read. Loading may set them, so the memo has them as they were before it.
        """
        project, read = dataclasses.replace(self._project(), environ=self._environ_before), self._reads()
        for name in more_variables:
            read.add(Event(Kind.VARIABLE, name))
        sources = {project.name_of(path): digest_bytes(content) for path, content in self.sources.files.items()}
        if self.may_have_read_unseen or self.services():
            sources["."] = "there is no telling"
        return _record_of(read, project) | {record.SOURCE: sources}

    def loaded_code(self) -> LoadedCode:
        if self._loaded_code is None:
            self._loaded_code = LoadedCode.take(self.sources)
        return self._loaded_code

    def forget_loaded_code(self) -> None:
        self._loaded_code = None

    @property
    def imported_files(self) -> Collection[str]:
        return self._imported.keys()

    def services(self, is_widened: bool = True) -> list[str]:
        """Those whose answers may reach a step unseen. Any step can use a connection that loading left open."""
        if not is_widened:
            return sorted(self._left_open)
        clients = (touch.name for _, touch in self._touched if Habit.NATIVE_CLIENT in habits.of_python(touch.name))
        return [*self._reads().subjects(Kind.CONNECTED), *(f"a service, with {name}" for name in clients)]

    @property
    def variables(self) -> list[str]:
        return self._reads().subjects(Kind.VARIABLE)

    @property
    def commands(self) -> list[str]:
        return self._reads().subjects(Kind.STARTED)

    @property
    def may_have_read_unseen(self) -> bool:
        """Loading happens in the caller's own process, where we see only Python's audit events."""
        return self._touches.may_have_read_unseen or self._touches.is_blind or bool(self.commands)

    @property
    def texts(self) -> Collection[str]:
        return self._touches.texts

    @property
    def seeded_by_chance(self) -> Collection[str]:
        return self._touches.seeded_by_chance

    def _hear(self, event: Event) -> None:
        if event.kind is Kind.RAN_FILE:
            self._imported.setdefault(event.subject, event.subject if self.folder else _EVERY_STEP)
            self._stages.setdefault(event.subject, self._stage)
            with contextlib.suppress(OSError):
                self.sources.read(event.subject)
            self._touches.resume()
            return
        asker = callers.caller(is_import=True)
        is_write = event.kind in (Kind.MADE, Kind.MADE_SCRATCH, Kind.WROTE)
        # The owner is None for code that runs only because we are digesting an object.
        owner = callers.file_being_imported() if self.folder else _EVERY_STEP
        if not (is_write or (asker and asker.is_for_user)) or owner is None:
            return
        if event.kind is Kind.VARIABLE and variables.never_counts(event.subject):
            self._hidden[event.subject] = os.environ.get(event.subject, "")
        self._heard.append(_Heard(owner, event, bool(asker and not asker.is_users_own_call)))

    def _keep(self, touch: Touch) -> None:
        if not self.folder or touch.home:
            self._touched.append((touch.home["__file__"] if self.folder else _EVERY_STEP, touch))

    def _variables_set_by(self, owners: Collection[str]) -> dict[str, str]:
        settings = (heard.event for heard in self._heard if heard.owner in owners and heard.event.kind is Kind.SET)
        return {f"variable {name} on import": value for _, name, value in settings if not variables.never_counts(name)}

    def _settings_in(self, touches: Iterable[Touch], owners: Collection[str]) -> dict[str, str]:
        """A statement that hands over only literals counts by its text, and by whatever a library read."""
        texts: dict[str, list[str]] = {}
        for touch in (touch for touch in touches if touch.is_literal and touch.statement):
            texts.setdefault(f"{file_label(touch.home['__file__'])} on import", []).append(ast.dump(touch.statement))  # type: ignore[arg-type]
        read = Reads.of(heard.event for heard in self._heard if heard.owner in owners and heard.is_by_library and texts)
        files = {record.FILE: _record_of(read, self._project()).get(record.FILE, {})}
        return {f"settings of {label}": digest(list(dict.fromkeys(found)), files) for label, found in texts.items()}

    def _project(self, store: Store | None = None) -> Project:
        return Project(self.folder, self.sources, store, self._env)

    def _reads(self) -> Reads:
        return Reads.of(heard.event for heard in self._heard)


def _record_of(reads: Reads, project: Project) -> record.Record:
    """What loading wrote it writes again each time. Of a file that has changed since, we cannot tell what was read."""
    found = project.record_of(reads)
    found.pop(record.EFFECT, None)
    for path in reads.changed():
        found.setdefault(record.FILE, {})[project.name_of(path)] = secrets.token_hex(16)
    return found
