"""KFP runs a copy of a component's source, in a temporary file. This finds its lines in the user's own files."""

import ast
import contextlib
import functools
import importlib.util
import linecache
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.cache.watching import events
from kubeflow_adapter.code_digest import Sources, is_source, libraries
from kubeflow_adapter.code_digest.notebooks import place_of
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.processes.debugger import ANY_STEP

COPY = "ephemeral_component.py"

_FRAME = re.compile(r'File "([^"\n]*)", line (\d+)')
_WARNING = re.compile(rf"(?<!\S)(/\S*{re.escape(COPY)}):(\d+)")

# It runs at the end of the copy. `inspect` and pdb read the lines as they are run, with a trial's values in them.
_MOVING = """
def _kubeflow_adapter_move(function, file, shift, lines):
    def moved(code):
        inner = tuple(moved(part) if hasattr(part, "co_code") else part for part in code.co_consts)
        return code.replace(co_filename=file, co_firstlineno=code.co_firstlineno + shift, co_consts=inner)
    function.__code__ = moved(function.__code__)
    __import__("linecache").cache[file] = (0, None, lines, file)
"""


@dataclass(frozen=True)
class _Original:
    """Where one function of the copy is from."""

    name: str
    copied: range  # Its line numbers in the copy.
    file: str
    shift: int  # What to add to those.
    lines: list[str]  # All of that file's.


@dataclass(frozen=True)
class Places:
    """It looks for nothing until it is asked, so a task that succeeds pays nothing."""

    component: PythonComponent
    sources: Sources

    def in_users_terms(self, text: str) -> str:
        """A traceback or a warning, or a log that has some."""

        def frame(found: re.Match[str]) -> str:
            place = self._place(found[1], int(found[2])) if found[1].endswith(COPY) else None
            return f'File "{place[0]}", {place[1]}' if place else found[0]

        def warning(found: re.Match[str]) -> str:
            file, line = self._place(found[1], int(found[2])) or found.groups()
            return f"{file}:{line.removeprefix('line ')}"

        if COPY not in text:
            return text
        with events.paused():
            return _WARNING.sub(warning, _FRAME.sub(frame, text))

    def placed(self, error: str, traceback: str) -> str:
        """The error, with the innermost line of the user's that the traceback has."""
        error += f". It reached a breakpoint. To stop there, run: {ANY_STEP}" * error.endswith("bdb.BdbQuit")
        for file, line in reversed(_FRAME.findall(traceback)):
            if place := self._place(file, int(line)):
                return f"{error} ({', '.join(place)})"
        return error

    def moving(self, copy: str) -> str:
        """Code for the end of a `copy`, after which a debugger finds its functions in the user's files.

        Any other run does without it, since a cache such as Numba's would take two trials' functions for the same.
        """
        copied, shown, calls = copy.split("\n"), dict[str, list[str]](), []
        for own in self._originals:
            lines = shown.setdefault(own.file, list(own.lines))
            indent = re.split(r"\S", lines[own.copied.start + own.shift - 1])[0]
            for number in own.copied:
                lines[number + own.shift - 1] = f"{indent}{copied[number - 1]}\n"
            calls.append(f"_kubeflow_adapter_move({own.name}, {own.file!r}, {own.shift}, {lines!r})")
        return "\n".join([_MOVING, *calls, ""])

    def _place(self, file: str, line: int) -> tuple[str, str] | None:
        if not file.endswith(COPY):
            is_users = is_source(file) and os.path.isabs(file) and libraries.is_editable(file)
            return (file, place_of(file, line)) if is_users and os.path.exists(file) else None
        for own in (own for own in self._originals if line in own.copied):
            return own.file, place_of(own.file, line + own.shift)
        # A compiled pipeline has only the copy.
        first = next((f.lineno for f in _functions(self.component.tree) if f.name == self.component.function), 1)
        return f"the source of {self.component.function}", f"line {line - first + 1 if line >= first else line}"

    @functools.cached_property
    def _originals(self) -> list[_Original]:
        copied, found = self.component.source.split("\n"), []
        for function in (part for part in self.component.tree.body if isinstance(part, ast.FunctionDef)):
            numbers = range(function.lineno, (function.end_lineno or 0) + 1)

            def likeness(own: _Original) -> int:  # Several may have one name, and a trial changes some literals.
                return sum(copied[n - 1].strip() == own.lines[n + own.shift - 1].strip() for n in own.copied)

            best = max(self._namesakes(function.name, numbers), key=likeness, default=None)
            found += [best] if best and likeness(best) else []
        return found

    def _namesakes(self, name: str, copied: range) -> Iterator[_Original]:
        """The functions of that name and length, in the files that were loaded."""
        texts = {
            file: importlib.util.decode_source(text) for file, text in self.sources.files.items() if is_source(file)
        }
        for module in list(sys.modules.values()):  # A program may have imported its components before it called us.
            made: Any = getattr(module, "__dict__", {}).get(name)
            if code := getattr(getattr(made, "python_func", None), "__code__", None):
                texts.setdefault(code.co_filename, "".join(linecache.getlines(code.co_filename)))
        for file, text in ((file, text) for file, text in texts.items() if name in text):
            with contextlib.suppress(SyntaxError):
                for found in _functions(ast.parse(text)):
                    if found.name == name and found.end_lineno == found.lineno + len(copied) - 1:
                        lines = [f"{line}\n" for line in text.split("\n")]
                        yield _Original(name, copied, file, found.lineno - copied.start, lines)


def _functions(tree: ast.AST) -> Iterator[ast.FunctionDef]:
    return (part for part in ast.walk(tree) if isinstance(part, ast.FunctionDef))
