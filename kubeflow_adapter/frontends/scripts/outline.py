"""What a file's statements would do to KFP pipelines, as far as their source shows."""

import ast
import collections
import functools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from kubeflow_adapter.code_digest import Sources, Syntax, is_source, libraries, modules_named
from kubeflow_adapter.code_digest.modules import files_behind
from kubeflow_adapter.frontends.handover import within
from kubeflow_adapter.frontends.kfp.calls import FORMS, Call, Verb

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_OF_KFP = re.compile(r"(kfp\b.*\.|(.*\.)?dsl\.|^)pipeline")
_RUNS_ELSEWHERE = re.compile(r"[\w.]*(component|pipeline)\b")


@dataclass(frozen=True)
class Site:
    """A call in the source that compiles, uploads, submits or runs a pipeline."""

    file: str
    node: ast.Call
    verb: Verb
    pipeline: ast.expr | None
    package: ast.expr | None
    values: ast.expr | None

    def has_made(self, call: Call) -> bool:
        lines = range(self.node.lineno, (self.node.end_lineno or 0) + 1)
        return call.verb is self.verb and any(file == self.file and line in lines for file, line in call.places)


@dataclass(frozen=True)
class Reached:
    """All that some statements may run, in the functions that they name too."""

    files: dict[ast.AST, str]  # Each node, with its file.
    definitions: Sequence[ast.AST]  # The functions that `dsl.pipeline` decorates, and the other calls of it.

    @property
    def nodes(self) -> Collection[ast.AST]:
        return self.files.keys()

    def names_of_pipelines(self) -> list[str]:
        assigned = (node for node in self.nodes if isinstance(node, ast.Assign) and node.value in self.definitions)
        decorated = (node.name for node in self.definitions if isinstance(node, _FUNCTIONS))
        return [*decorated, *(ast.unparse(node.targets[0]) for node in assigned)]

    def sites(self, pipelines: Collection[str] = ()) -> list[Site]:
        """`pipelines` are the names whose call is a run with `kfp.local`."""
        found = []
        for node in (node for node in self.nodes if isinstance(node, ast.Call)):
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
            form, keywords = FORMS.get(name), {word.arg: word.value for word in node.keywords}
            if form and (isinstance(node.func, ast.Attribute) or name == "PipelineJob"):
                pipeline, package, values = form.parts(node.args, keywords)
                if None in keywords or any(isinstance(argument, ast.Starred) for argument in node.args):
                    values = values or node
                if pipeline or package or values:
                    found.append(Site(self.files[node], node, form.verb, pipeline, package, values))
            elif name in pipelines:
                values = keywords_of(node) if keywords else None
                found.append(Site(self.files[node], node, Verb.RUN_LOCALLY, node.func, None, values))
        return found


class Outline:
    """One file, and the user's modules that it may import. Functions are found by their bare names."""

    def __init__(self, file: str, sources: Sources) -> None:
        self._file, self._sources = file, sources

    def reached_by(self, statements: Iterable[ast.stmt]) -> Reached:
        files: dict[ast.AST, str] = {}
        seen: set[str] = set()
        pending = collections.deque((statement, self._file) for statement in statements)
        while pending:
            part, file = pending.popleft()
            for node in _run_with(part):
                files[node] = file
                name = getattr(node, "id", None) or getattr(node, "attr", None) or ""
                if name not in seen:
                    seen.add(name)
                    for function, home in self._functions.get(name, ()):
                        files[function.args] = home
                        pending += [(statement, home) for statement in function.body]
        return Reached(files, [node for node, file in files.items() if self._is_definition(node, file)])

    def imports(self, package: str) -> bool:
        return any(name.partition(".")[0] == package for syntax in self._modules.values() for name in syntax.imports)

    def _is_definition(self, node: ast.AST, file: str) -> bool:
        makers = node.decorator_list if isinstance(node, _FUNCTIONS) else [node] if isinstance(node, ast.Call) else []
        if isinstance(node, ast.Call) and not node.args:
            return False  # It is a decorator, or is called in its turn.
        for maker in makers:
            while isinstance(maker, ast.Call):
                maker = maker.func
            first, dot, rest = ast.unparse(maker).partition(".")
            is_own = not dot and first in self._functions
            if not is_own and _OF_KFP.fullmatch(self._modules[file].aliases.get(first, first) + dot + rest):
                return True
        return False

    @functools.cached_property
    def _modules(self) -> dict[str, Syntax]:
        found: dict[str, Syntax] = {}
        pending = [self._file]
        while pending:
            if (file := pending.pop()) not in found and is_source(file) and (libraries.is_users(file) or not found):
                found[file] = Syntax.of(self._sources.peek(file))
                names = {name for node in ast.walk(found[file].tree) for name in modules_named(node)}
                pending += sorted({behind for name in names for behind in files_behind(name, file)})
        return found

    @functools.cached_property
    def _functions(self) -> dict[str, list[tuple[ast.FunctionDef | ast.AsyncFunctionDef, str]]]:
        """A command is also found by the name of its application, and `__init__` by that of its class."""
        found: dict[str, list[tuple[ast.FunctionDef | ast.AsyncFunctionDef, str]]] = collections.defaultdict(list)
        for file, syntax in self._modules.items():
            for node in ast.walk(syntax.tree):
                if isinstance(node, ast.ClassDef):
                    special = (f for f in node.body if isinstance(f, _FUNCTIONS) and f.name.startswith("__"))
                    found[node.name] += [(function, file) for function in special]
                elif isinstance(node, _FUNCTIONS):
                    decorators = list(map(ast.unparse, node.decorator_list))
                    if not any(map(_RUNS_ELSEWHERE.match, decorators)):
                        applications = (d.partition(".")[0] for d in decorators if ".command" in d)
                        for name in (node.name, *applications):
                            found[name].append((node, file))
        return found


def keywords_of(call: ast.Call) -> ast.Dict:
    words = call.keywords
    return ast.Dict([ast.Constant(word.arg) if word.arg else None for word in words], [word.value for word in words])


def _run_with(statement: ast.stmt) -> Iterator[ast.AST]:
    yield statement
    if not isinstance(statement, (*_FUNCTIONS, ast.ClassDef)):
        yield from within(statement)
