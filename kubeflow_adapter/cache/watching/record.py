"""From what was read to a record that can be stored, and from a stored record to what has changed since."""

import collections
import functools
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from kubeflow_adapter import redaction
from kubeflow_adapter.cache import data, key
from kubeflow_adapter.cache.watching import coarse, fingerprints, variables
from kubeflow_adapter.cache.watching.events import Kind
from kubeflow_adapter.cache.watching.fingerprints import ABSENT
from kubeflow_adapter.cache.watching.reads import Reads, is_at_or_under
from kubeflow_adapter.cache.watching.zones import is_in_home_cache
from kubeflow_adapter.code_digest import Habit, Sources, Syntax
from kubeflow_adapter.files import absolute, file_system_for, is_within, split_at_wildcard
from kubeflow_adapter.files.overlay.view import View
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.results import Change
from kubeflow_adapter.store import Parts, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import digest, digest_bytes

# The parts of a record. These names are stored, and `why` shows them.
FILE = "file"  # By its content. For a folder, that of all its files.
MODULE = "module"  # By its syntax, so that a comment does not count.
SCRIPT = "script"  # The same for a child process, with its docstrings, and as it is on disk.
DOCSTRINGS = "docstrings"
SOURCE = "source"  # By the bytes that were loaded.
PATH = "path"  # By whether it exists.
SIZE, TIME, LINK, LISTING = "size", "time", "link", "listing"
EFFECT = "effect"  # As the step left it.
PROGRAM = "program"  # By the content of what its name leads to.
NAMED = "named"  # Under the coarse rule, a path outside the project.
PRIVATE = "private"  # Under the coarse rule, all that the steps before it wrote privately.
ENVIRONMENT = "environment"
PLACE = "place"

MAX_PATHS = 1000  # Beyond this, whole folders count, so that a record stays small.

Record = dict[str, dict[str, str]]

_PARTS = {Kind.READ: FILE, Kind.RAN_FILE: MODULE, Kind.RAN_SCRIPT: SCRIPT}
_STATUS = {SIZE: "st_size", TIME: "st_mtime_ns"}
_WORKING_FOLDER = "working folder"
_OUR_PYTHON = "this Python"  # The key has its version.


@dataclass(frozen=True)
class Project:
    """Gives the present value of each entry of a record."""

    folder: str  # Paths within it are named relative to it.
    sources: Sources
    store: Store | None = None
    env: Mapping[str, str] = field(default_factory=dict)  # Never stored. In a path, `${NAME}` stands for each value.
    root: str = ""  # That of the outputs, which are no data of the project's.
    served: Collection[str] = ()  # The folders that Pushers write to.
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ)  # Where variables are looked up.
    view: View = field(default_factory=View)  # The files as the step finds them.

    def record_of(self, reads: Reads, habits: Collection[Habit] = ()) -> Record:
        paths: dict[str, set[str]] = collections.defaultdict(set)
        for kind, path in reads.files():
            paths[FILE if kind is not Kind.READ and Habit.SOURCE in habits else _PARTS[kind]].add(path)
        answers, listings, effects = reads.answers(), reads.lasting_listings(), reads.effects()
        paths[FILE] -= {path for path in effects if is_in_home_cache(path)}
        paths[TIME] = _folded({*answers, *paths[FILE]}) if Habit.TIMES in habits else set()
        paths[LINK] = reads.links
        paths[EFFECT] = _folded(
            {path for path in effects if reads.view.resolve(path, follow=False) not in reads.view.written}
        )
        if len(paths[FILE]) > MAX_PATHS:
            paths[FILE] = _fewer(paths[FILE])
            answers, listings = _outside(answers, paths[FILE]), _outside(listings, paths[FILE])
        if len(asked := {*answers, *listings}) > MAX_PATHS:
            folders = {split_at_wildcard(folder)[0] for folder in _fewer(asked) - asked}
            paths[SIZE] = {folder + data.ALL_FILES for folder in folders}
            answers, listings = _outside(answers, folders), _outside(listings, folders)

        record: Record = collections.defaultdict(dict)
        for part in paths:
            for path in paths[part]:
                record[part][self.name_of(path)] = self._present(part, path)
        for path, version in answers.items():
            part = SIZE if path in reads.measured and fingerprints.kind_in(version) == fingerprints.FILE else PATH
            found = fingerprints.size_in(version) if part == SIZE else fingerprints.kind_in(version)
            record[part][self.name_of(path)] = self._present(part, path) if is_in_home_cache(path) else found
        own_folders = {os.path.dirname(path) for path in reads.view.written}
        for pattern, found in listings.items():
            # The step's own private files are in what it saw, and will not be there when this is checked.
            has_own = any(is_within(path, [split_at_wildcard(pattern)[0]]) for path in own_folders)
            is_as_now = has_own or is_in_home_cache(pattern)
            record[LISTING][self.name_of(pattern)] = self._present(LISTING, pattern) if is_as_now else found
        if record:  # A relative path leads elsewhere from another folder.
            record[PLACE][_WORKING_FOLDER] = self._present(PLACE, _WORKING_FOLDER)
        for name in reads.subjects(Kind.RAN_PROGRAM):
            if (found := self._present(PROGRAM, name)) != _OUR_PYTHON or "/" not in name:
                record[PROGRAM][name] = found
        for name in reads.subjects(Kind.VARIABLE):
            if not variables.never_counts(name):
                record[ENVIRONMENT][name] = self._present(ENVIRONMENT, name)
        return dict(record)

    def entries_of(self, part: str, paths: Iterable[str]) -> dict[str, str]:
        return {self.name_of(path): self._present(part, path) for path in paths}

    def scan(self) -> coarse.ProjectScan:
        """The project's files, as the coarse rule counts them."""
        location = self.store.location if self.store else None
        own = [self.root, *([str(location.path)] if location and location.kind == "sqlite" else [])]
        noted = self.store.notes([notes.logs(), notes.deployed_files()]) if self.store else [None, None]
        logs, deployed = ([self.path_of(name) for name in names or ()] for names in noted)
        return coarse.ProjectScan([self.folder, os.getcwd()], [*own, *logs], [*self.served, *deployed], self.store)

    def scanned(self, scan: coarse.ProjectScan, parts: Iterable[str]) -> Record:
        return {part: {self.name_of(top): value for top, value in scan.digests(part).items()} for part in parts}

    def contents_in(self, record: Parts, written: Iterable[str] = ()) -> Parts:
        """The files of a record that count by their content, apart from those that the code or its trial writes."""
        own = set(map(self.name_of, written))
        for name in (name for part in (FILE, MODULE, SCRIPT) for name in record.get(part, ()) if self.view):
            path = self.path_of(name)
            own.update([name] if self.view.is_private(path) or self.view.under(path) else [])
        return {
            part: {name: value for name, value in record.get(part, {}).items() if name not in own}
            for part in (FILE, MODULE, SCRIPT)
        }

    def essentials_of(self, record: Parts) -> Parts:
        """For a result that an experiment keeps to: what it read and ran, and the files that later steps may need."""
        logs = (self.store.note(notes.logs()) if self.store and record.get(EFFECT) else None) or ()
        effects = {name: was for name, was in record.get(EFFECT, {}).items() if name not in logs}
        return {part: record[part] for part in (FILE, MODULE, SCRIPT, ENVIRONMENT) if part in record} | {
            EFFECT: effects
        }

    def changes_since(self, record: Parts, folder_then: str) -> list[Change]:
        wholes = [part for part in record if part in coarse.PARTS]
        now = self.scanned(self.scan(), wholes) if wholes else {}
        for part, entries in record.items():
            if part not in wholes:
                now[part] = {name: self._value_of(part, name, was, folder_then) for name, was in entries.items()}
        changes = key.changes(record, now)
        named = functools.partial(variables.name_behind, environ=self.environ)
        return [replace(c, name=named(c.name)) if c.part == ENVIRONMENT else c for c in changes]

    def name_of(self, path: str) -> str:
        if is_in_home_cache(path) and not path.startswith(self._folders):
            name = "~" + path.removeprefix(os.path.expanduser("~").rstrip("/"))
        else:
            folder = next((folder for folder in self._folders if (path + "/").startswith(folder)), "")
            name = path[len(folder) :] or "."
        return redaction.redacted(name, {f"{{{variable}}}": value for variable, value in self._secrets.items()})

    @functools.cached_property
    def _secrets(self) -> Mapping[str, str]:
        return {**redaction.secret_variables(), **self.env}

    @functools.cached_property
    def _folders(self) -> tuple[str, ...]:
        forms = (self.folder, os.path.realpath(self.folder)) if self.folder else ()
        return tuple(form.rstrip("/") + "/" for form in forms)

    def path_of(self, name: str) -> str:
        name = re.sub(r"\$\{(\w+)\}", lambda found: self._secrets.get(found[1], found[0]), name)
        return absolute(os.path.expanduser(name) if name.startswith("~/.") else name, self.folder)

    def _value_of(self, part: str, name: str, was: str, folder_then: str) -> str:
        if part == ENVIRONMENT and variables.never_counts(variables.name_behind(name, self.environ)):
            return was
        if part in (ENVIRONMENT, PLACE, PROGRAM, PRIVATE):
            return self._present(part, name)
        path = self.path_of(name)
        place = split_at_wildcard(path)[0] if part == LISTING else path.removesuffix(data.ALL_FILES)
        if name.startswith("~/.") and Identity.from_environment().pod_name and not os.path.exists(place):
            return was  # Each pod begins with empty caches.
        value = self._present(part, path)
        if value == was and os.path.isabs(name) and folder_then != self.folder:
            # The path may have been written as `../common`. In a checkout that has moved, that is another file.
            moved = os.path.normpath(os.path.join(self.folder, os.path.relpath(path, folder_then)))
            if os.path.exists(split_at_wildcard(moved)[0] if part == LISTING else moved):
                return self._present(part, moved)
        return value

    def _present(self, part: str, subject: str) -> str:
        if part == ENVIRONMENT:
            if subject == variables.ALL:
                return digest(subject, variables.names_that_count(self.environ))
            return digest(
                subject, variables.value_that_counts(variables.name_behind(subject, self.environ), self.environ)
            )
        if part == PLACE:
            return self.name_of(os.getcwd())
        if part == PRIVATE:
            return digest(self.view.inherited)
        if part == LISTING:
            return fingerprints.of_listing(subject, self.view)
        if part == PROGRAM or not self.view:
            return self._present_at(part, subject)
        path = subject.removesuffix(data.ALL_FILES)
        found = self._present_at(part, self.view.find(path, part not in (LINK, EFFECT)) + subject[len(path) :])
        is_whole = part in (FILE, NAMED) or path != subject
        within = self.view.under(path) if is_whole else {}
        digests = {name: self._present_at(EFFECT, place) for name, place in within.items()}
        return digest(found, digests) if within else found

    def _present_at(self, part: str, place: str) -> str:
        try:
            return self._present_on_disk(part, place) if place not in ("", data.ALL_FILES) else ABSENT
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT
        except OSError:
            return "unreadable"

    def _present_on_disk(self, part: str, path: str) -> str:
        if part == PROGRAM:
            path = os.path.realpath(shutil.which(path) or "/")
            if path == os.path.realpath(sys.executable):
                return _OUR_PYTHON
            return data.content_digest(path, self.store) if os.path.isfile(path) else ABSENT
        if part in (SOURCE, MODULE, DOCSTRINGS, SCRIPT):
            source = (Sources() if part == SCRIPT else self.sources).peek(path)
            if part == SOURCE:
                return digest_bytes(source)
            syntax = Syntax.of(source)
            docstrings = digest(syntax.docstrings)
            return {MODULE: syntax.digest(), DOCSTRINGS: docstrings}.get(part) or digest(syntax.digest(), docstrings)
        if part == LINK or (part == EFFECT and os.path.islink(path)):
            return digest(os.readlink(path))
        if path.endswith(data.ALL_FILES):
            folder = path.removesuffix(data.ALL_FILES)
            return data.folder_digest(folder, self.store) if part == EFFECT else _statuses_in(folder, _STATUS[part])
        kind = fingerprints.of_path(path)
        has_no_content = kind in (ABSENT, fingerprints.PIPE) or (part in (EFFECT, SIZE) and kind == fingerprints.FOLDER)
        if part == PATH or has_no_content:
            return kind
        if part in (SIZE, TIME):
            return str(getattr(os.stat(path), _STATUS[part]))
        if part == NAMED:
            return self.scan().digest_of(path)
        return data.folder_digest(path, self.store) if os.path.isdir(path) else data.content_digest(path, self.store)


def flattened(record: Mapping[str, Mapping[str, str]]) -> dict[str, str]:
    """A record as entries of a code digest."""
    return {
        f"{'variable' if part == ENVIRONMENT else part} {name}": value
        for part, entries in record.items()
        for name, value in entries.items()
    }


def _statuses_in(folder: str, what: str) -> str:
    tree = file_system_for(folder).tree(folder)
    files = {file.removeprefix(folder): getattr(os.stat(file), what) for file in tree.files}
    return digest(files, sorted(empty.removeprefix(folder) for empty in tree.folders))


def _outside(entries: Mapping[str, str], folders: set[str]) -> dict[str, str]:
    return {path: found for path, found in entries.items() if not is_at_or_under(path, folders)}


def _folded(paths: set[str]) -> set[str]:
    """Like `_fewer`, with a mark on each folder that stands for all of its files."""
    return {path if path in paths else path + data.ALL_FILES for path in _fewer(paths)}


def _fewer(paths: set[str]) -> set[str]:
    """Put folders in the place of their files, the fullest first, until there are few enough."""
    while len(paths) > MAX_PATHS:
        counts = collections.Counter(map(os.path.dirname, paths))
        most, deepest = max(counts.values()), max(folder.count("/") for folder in counts)
        # Where each folder has just one, only the deepest go up. A lone file must not bring in the whole project.
        full = {f for f, count in counts.items() if (count > most // 2 if most > 1 else f.count("/") == deepest)}
        paths = {path for path in paths if not is_at_or_under(path, full)} | full
    return paths
