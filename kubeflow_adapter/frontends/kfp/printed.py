"""Metrics that a task only prints. They are read as Katib's StdOut collector reads them."""

import ast
import contextlib
import os
import re
import secrets
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence

from kubeflow_adapter.frontends.kfp.literals import name_of
from kubeflow_adapter.pipeline.plan import Printed
from kubeflow_adapter.processes.commands import pass_on
from kubeflow_adapter.processes.signals import Stopped

SAMPLE = "0.5"  # Stands for each value in `lines_of`.

_LONGEST_LINE = 2**16
_PRINTERS = ("print", "info", "warning", "write", "write_text")
_HOLE = re.compile(r"%[-+ #0-9.]*[sdfgre]|\{[^{}]*\}")


def metrics_in(line: str, formats: Sequence[str]) -> dict[str, float]:
    """Each format has two groups: a name and a value."""
    found = {}
    for match in (match for pattern in formats for match in re.finditer(pattern, line[:_LONGEST_LINE], re.ASCII)):
        with contextlib.suppress(ValueError, TypeError, AttributeError):
            found[match[1].strip()] = float(match[2])
    return found


def wanted_in(line: str, printed: Printed) -> dict[str, float]:
    """Katib too looks only at lines that have one of the names, which spares a pattern the long ones."""
    found = metrics_in(line, printed.formats) if any(name in line for name in printed.names) else {}
    return {name: value for name, value in found.items() if name in printed.names}


def lines_of(tree: ast.AST, to_files: bool = False) -> Iterator[tuple[str, list[ast.expr]]]:
    """What a source visibly prints or logs, or else writes to files, with the values that go into each line."""
    for call in (part for part in ast.walk(tree) if isinstance(part, ast.Call)):
        name = name_of(call)
        files = [keyword.value for keyword in call.keywords if keyword.arg == "file"] + [call.func] * ("write" in name)
        is_to_file = any("sys.std" not in ast.unparse(file) for file in files)
        if name in _PRINTERS and call.args and is_to_file == to_files:
            values: list[ast.expr] = []
            texts = [_text_of(given, values) for given in call.args]
            text = " ".join(texts) if name == "print" else _HOLE.sub(SAMPLE, texts[0])
            yield from ((line, values) for line in text.splitlines())


def _text_of(part: ast.expr, values: list[ast.expr]) -> str:
    match part:
        case ast.Constant(value=str(text)):
            return text
        case ast.JoinedStr(values=pieces):
            return "".join(_text_of(piece, values) for piece in pieces)
        case ast.BinOp(op=ast.Add()):
            return _text_of(part.left, values) + _text_of(part.right, values)
        case ast.BinOp(op=ast.Mod(), left=ast.Constant(value=str(text))):
            values.extend(part.right.elts if isinstance(part.right, ast.Tuple) else [part.right])
            return _HOLE.sub(SAMPLE, text)
        case ast.Call(func=ast.Attribute(value=ast.Constant(value=str(text)), attr="format")):
            values.extend([*part.args, *(keyword.value for keyword in part.keywords)])
            return _HOLE.sub(SAMPLE, text)
    if isinstance(part, ast.Call) and ast.unparse(part.func) == "str" and part.args:
        part = part.args[0]
    values.append(part.value if isinstance(part, ast.FormattedValue) else part)
    return SAMPLE


@contextlib.contextmanager
def listening(printed: Printed, hear: Callable[[Mapping[str, float]], None]) -> Iterator[None]:
    """Within the block, `hear` gets the metrics of each line that this process or its children print."""
    with _Tap(1, printed, hear), _Tap(2, printed, hear):
        with contextlib.suppress(AttributeError):
            sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
        yield


class _Tap:
    """Passes all on to where it went before."""

    def __init__(self, descriptor: int, printed: Printed, hear: Callable[[Mapping[str, float]], None]) -> None:
        self._descriptor, self._printed, self._hear = descriptor, printed, hear
        self._end = secrets.token_hex(8).encode() + b"\n"  # A server that the task leaves behind keeps the pipe open.
        self._error: BaseException | None = None

    def __enter__(self) -> None:
        _flush()
        self._before, (self._output, self._input) = os.dup(self._descriptor), os.pipe()
        os.dup2(self._input, self._descriptor)
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        _flush()
        os.dup2(self._before, self._descriptor)
        os.write(self._input, self._end)
        self._thread.join()
        for descriptor in (self._before, self._input):
            os.close(descriptor)
        if self._error:
            raise self._error

    def _follow(self) -> None:
        with open(self._output, "rb") as lines:
            for line in lines:
                with contextlib.suppress(OSError):
                    pass_on(self._before, line.removesuffix(self._end))
                for part in () if self._error else line.removesuffix(self._end).decode(errors="replace").splitlines():
                    self._tell(part)
                if line.endswith(self._end):
                    return

    def _tell(self, line: str) -> None:
        try:
            if not self._error and (found := wanted_in(line, self._printed)):
                self._hear(found)
        except (Stopped, Exception) as error:  # As when the trial is stopped early. The task must end too.
            self._error = error
            if isinstance(error, Stopped):
                os.kill(os.getpid(), signal.SIGTERM)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
