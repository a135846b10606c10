"""What the command lines and the files of a step's child processes tell, beyond their system calls."""

import contextlib
import glob
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from kubeflow_adapter.cache.watching import callers, fingerprints, variables
from kubeflow_adapter.cache.watching.events import Event, Kind
from kubeflow_adapter.cache.watching.reads import Reads
from kubeflow_adapter.code_digest import Habit, Syntax, habits
from kubeflow_adapter.files import has_url
from kubeflow_adapter.files.overlay.view import View

_LARGEST_SCRIPT, _MOST_SCRIPTS = 2**20, 2000


def take_in(reads: Reads, lines: Sequence[str], files: Iterable[str]) -> frozenset[Habit]:
    """Add the variables and the modules that the children may have looked for. Returns their habits.

    Args:
        lines: Their command lines, and any other texts that they were given.
        files: Those of the project that they read.
    """
    texts = _texts_of(files, reads.view)
    scripts = [Syntax.of(text.encode("latin-1")) for path, text in texts.items() if path.endswith(".py")]
    of_shell = [text for path, text in texts.items() if path.endswith((".sh", ".bash")) or text.startswith("#!/bin")]
    found = frozenset[Habit]().union(*(script.habits for script in scripts))
    for text in (*words_in(lines), *lines, *of_shell):
        found |= habits.of_shell(text) | habits.of_python(text)
    if has_url(texts.values()):
        found |= {Habit.NETWORK}
    every = [variables.ALL, *variables.names_that_count(os.environ)] if Habit.ALL_VARIABLES in found else []
    for name in (*variables.mentioned_in([*lines, *texts.values()]), *every):
        reads.add(Event(Kind.VARIABLE, name))

    modules = {part for script in scripts for name in script.imports for part in name.split(".") if part}
    for folder in reads.import_folders:
        if Habit.LISTING in found and folder in reads.listed_again:
            _add_listing(reads, folder, "*")
        elif Habit.IMPORTS_BY_NAME in found:
            _add_listing(reads, folder, "*.py")
        for name in (name for name in modules if not callers.is_standard(name)):
            for path in (f"{folder}/{name}.py", f"{folder}/{name}/__init__.py"):
                reads.add(Event(Kind.LOOKED_FOR, path, fingerprints.version(reads.view.find(path))))
    return found


def words_in(lines: Iterable[str]) -> set[str]:
    """A word may itself be a line for a shell, or an option with its value."""
    words = set(lines)
    for _ in range(2):
        for text in list(words):
            with contextlib.suppress(ValueError):
                words.update(form for word in shlex.split(text) for form in (word, word.rpartition("=")[2]))
    return words


def likely_read(lines: Iterable[str], scripts: Iterable[str]) -> list[str]:
    """For children that were not watched: the scripts that their command lines name, and all that those name."""
    unread, found, pending = _texts_of(scripts), [], [*lines, *("Makefile" for line in lines if "make" in line)]
    while pending:
        words = set(re.findall(r"[\w-]+", pending.pop()))
        for path in [path for path in unread if {Path(path).stem, _package_of(path)} & words]:
            found.append(path)
            pending.append(unread.pop(path))
    return found


def paths_in(scripts: Iterable[str]) -> set[str]:
    return {path for text in _texts_of(scripts).values() for path in re.findall(r"(?<![\w/:})])[~.]*/[\w./-]+", text)}


def _package_of(path: str) -> str:
    return Path(path).parent.name if Path(path).stem in ("__init__", "__main__") else ""


def _texts_of(paths: Iterable[str], view: View | None = None) -> dict[str, str]:
    """Scripts come first, since a child may also have read a great many files of data."""
    texts = {}
    for path in sorted(paths, key=lambda path: (not path.endswith((".py", ".sh")), path.count("/")))[:_MOST_SCRIPTS]:
        with contextlib.suppress(OSError):
            if os.path.isfile(place := view.find(path) if view else path) and os.path.getsize(place) <= _LARGEST_SCRIPT:
                texts[path] = Path(place).read_text(encoding="latin-1")
    return {path: text for path, text in texts.items() if "\0" not in text}


def _add_listing(reads: Reads, folder: str, pattern: str) -> None:
    whole = os.path.join(glob.escape(folder), pattern)
    reads.add(Event(Kind.LISTED, whole, fingerprints.of_listing(whole, reads.view)))
