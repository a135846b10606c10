"""Run a notebook's statements so that one can be left out, or can fail, and the next still runs."""

import ast
import contextlib
import getpass
import os
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from kubeflow_adapter.code_digest import EndEarly
from kubeflow_adapter.code_digest.syntax import changed_by
from kubeflow_adapter.files.in_memory import replaced
from kubeflow_adapter.frontends.handover import name_bound_by, within
from kubeflow_adapter.frontends.stand_in import StandIn

_AROUND, _SHELL = "__statement__", "get_ipython"


@dataclass(frozen=True)
class Mishap:
    """A statement that did not run to its end."""

    statement: ast.stmt
    error: BaseException
    names: Sequence[str]  # Those that it would still have set, or have added to.

    @property
    def is_left_out(self) -> bool:
        """Whether it was stopped on purpose, or is only for Colab."""
        is_for_colab = isinstance(self.error, ImportError) and "google.colab" in ast.unparse(self.statement)
        return is_for_colab or not isinstance(self.error, Exception)

    @property
    def is_lacking_library(self) -> bool:
        """One that a skipped line installs, perhaps for plots. It matters only if one of its names is used."""
        is_import = isinstance(self.statement, ast.Import | ast.ImportFrom) and "*" not in self.names
        return is_import and isinstance(self.error, ModuleNotFoundError)


def leave_out(*_: object, **__: object) -> NoReturn:
    raise EndEarly


def run(
    statements: Sequence[ast.stmt],
    file: str,
    home: dict[str, Any],
    before: Callable[[ast.stmt], None],
    after: Callable[[Mishap], None],
) -> None:
    """Either function may end it by raising. A name that a statement failed to set does not keep an older value."""

    @contextlib.contextmanager
    def around(position: int) -> Iterator[None]:
        before(statement := statements[position])
        try:
            yield
        except (Exception, SystemExit, EndEarly) as error:
            line = next(n for frame, n in traceback.walk_tb(error.__traceback__) if frame.f_globals is home)
            mishap = Mishap(statement, error, _set_from(line, statement, home))
            for name in mishap.names:
                home.pop(name, None)
            home.update({name: StandIn() for name in mishap.names if mishap.is_left_out})
            after(mishap)

    body: list[ast.stmt] = []
    for position, statement in enumerate(statements):
        call = ast.Call(ast.Name(_AROUND, ast.Load()), [ast.Constant(position)], [])
        body.append(ast.copy_location(ast.With([ast.withitem(call)], [_WithoutIPython().visit(statement)]), statement))
    home[_AROUND] = around
    # A notebook may ask for a password, or end its own kernel to have it started again.
    with replaced(getpass, "getpass", leave_out), replaced(os, "_exit", leave_out), replaced(os, "kill", leave_out):
        exec(compile(ast.fix_missing_locations(ast.Module(body, [])), file, "exec", dont_inherit=True), home)


def _set_from(line: int, statement: ast.stmt, home: dict[str, Any]) -> list[str]:
    parts = [part for part in (statement, *within(statement)) if isinstance(part, ast.stmt)]
    undone = [part for part in parts if (part.end_lineno or 0) >= line]
    definitions = [part for part in undone if name_bound_by(part)]
    simple = [node for part in undone if not hasattr(part, "body") for node in _outside_comprehensions(part)]
    filled = [name for part in undone for name in changed_by(part) if isinstance(home.get(name), dict | list)]
    return filled + [name.partition(".")[0] for node in (*definitions, *simple) if (name := name_bound_by(node))]


def _outside_comprehensions(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.comprehension):
            yield from (child, *_outside_comprehensions(child))


class _WithoutIPython(ast.NodeTransformer):
    """It may not be installed. Where it is, it could reach the kernel of a notebook that is calling us."""

    def visit_Import(self, node: ast.Import) -> Any:
        own = [alias for alias in node.names if alias.name.partition(".")[0] == "IPython"]
        others = [alias for alias in node.names if alias not in own]
        kept = [ast.copy_location(ast.Import(others), node)] if others else []
        return self._binding([alias.asname or "IPython" for alias in own], node, kept) if own else node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        is_own = (node.module or "").partition(".")[0] == "IPython"
        return self._binding([alias.asname or alias.name for alias in node.names], node, []) if is_own else node

    def _binding(self, names: Sequence[str], node: ast.stmt, kept: Sequence[ast.stmt]) -> ast.stmt:
        targets: list[ast.expr] = [ast.Name(name, ast.Store()) for name in names]
        binding = ast.copy_location(ast.Assign(targets, ast.Name(_SHELL, ast.Load())), node)
        return ast.copy_location(ast.If(ast.Constant(True), [*kept, binding], []), node)
