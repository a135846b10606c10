"""What source and bytecode say, apart from comments, docstrings and layout."""

import ast
import dis
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import Any

from kubeflow_adapter.code_digest import habits
from kubeflow_adapter.code_digest.habits import Habit
from kubeflow_adapter.values import digest, digest_bytes

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_LOADS = (*_GLOBAL_LOADS, "LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_WITHOUT_MEANING = ("EXTENDED_ARG", "PRECALL", "PUSH_NULL")
_FUSED = re.compile(r"(\w+_FAST)_(\w+_FAST)")  # From Python 3.13, one instruction may do the work of two.


@dataclass(frozen=True)
class Reference:
    """A name that code reads, the attributes that it takes from it, and then the keys: `settings.CONFIG["rate"]`."""

    name: str
    attributes: tuple[str, ...]
    is_global: bool
    keys: tuple[str | int, ...] = ()


@dataclass(frozen=True)
class Import:
    """An import inside a function. It binds `alias` to `member` of the module, or to the module."""

    module: str
    level: int
    member: str | None
    alias: str
    binds_top_package: bool
    is_global: bool


class Syntax:
    """One source file. A file that does not parse is treated as empty, and digested by its bytes."""

    def __init__(self, source: bytes) -> None:
        try:
            self.tree = ast.parse(source)
            self._compiled = set(nested(compile(self.tree, "", "exec", dont_inherit=True)))
            self._unparsed = b""
        except (SyntaxError, ValueError):
            self.tree, self._compiled, self._unparsed = ast.parse(""), set(), source
        self._functions: dict[int, list[ast.AST]] = defaultdict(list)
        self._habits: dict[CodeType, frozenset[Habit]] = {}
        self.docstrings: list[tuple[str, str]] = []
        for node in ast.walk(self.tree):
            has_block = isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Module)) and isinstance(node.body, list)
            if has_block and (docstring := ast.get_docstring(node, clean=False)) is not None:  # type: ignore[arg-type]
                self.docstrings.append((getattr(node, "name", ""), docstring))
                del node.body[0]  # type: ignore[attr-defined]
            if isinstance(node, _FUNCTIONS):
                self._functions[min(n.lineno for n in [node, *getattr(node, "decorator_list", [])])].append(node)
            if isinstance(node, ast.Constant):
                node.kind = None  # The u of u"text".

    @staticmethod
    @functools.lru_cache(maxsize=512)
    def of(source: bytes) -> "Syntax":
        return Syntax(source)

    def digest(self) -> str:
        return digest_bytes(ast.dump(self.tree).encode() + self._unparsed)

    def definitions_of(self, code: CodeType) -> list[ast.AST]:
        return self._functions.get(code.co_firstlineno, [])

    def decorators_around(self, code: CodeType) -> list[ast.stmt]:
        """The decorators of a function, and of the classes and functions that it is inside, as statements."""
        found: list[ast.stmt] = []
        for node in ast.walk(self.tree):
            decorators = getattr(node, "decorator_list", None)
            if decorators and decorators[0].lineno <= code.co_firstlineno <= getattr(node, "end_lineno", 0):
                found += [ast.copy_location(ast.Expr(decorator), decorator) for decorator in decorators]
        return found

    def digest_of(self, code: CodeType) -> str:
        """By syntax if this file is what the code came from. Otherwise, as in a notebook, by bytecode."""
        functions = self.definitions_of(code)
        if code in self._compiled and len(functions) == 1:
            return digest(ast.dump(functions[0]))
        return digest(_bytecode(code))

    def habits_of(self, code: CodeType) -> frozenset[Habit]:
        if code not in self._habits:
            texts = [ast.unparse(function) for function in self.definitions_of(code)] or [
                *(f"{'.'.join([found.name, *found.attributes])}()" for found in references(code, with_keys=False)),
                *(f".{word} {word!r}" for inner in nested(code) for word in (*inner.co_names, *inner.co_consts)),
            ]
            self._habits[code] = habits.of_python("\n".join(texts))
        return self._habits[code]

    @functools.cached_property
    def habits(self) -> frozenset[Habit]:
        return habits.of_python(ast.unparse(self.tree))

    @functools.cached_property
    def imports(self) -> list[str]:
        return [name for node in ast.walk(self.tree) for name in modules_named(node)]

    @functools.cached_property
    def aliases(self) -> dict[str, str]:
        """For each name that an import binds anywhere in the file, the dotted name that it stands for."""
        found: dict[str, str] = {}
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                tops = ((alias, alias.name.partition(".")[0]) for alias in node.names)
                found |= {alias.asname or top: alias.name if alias.asname else top for alias, top in tops}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                found |= {alias.asname or alias.name: f"{node.module}.{alias.name}" for alias in node.names}
        return found

    @functools.cached_property
    def statements(self) -> list[tuple[ast.stmt, list[ast.AST]]]:
        """Each top-level statement, with all that it runs on import. The `__main__` block is left out."""
        return [(node, list(_run_on_import(node))) for node in self.tree.body if not is_main_block(node)]

    def assignments(self, name: str) -> list[ast.stmt]:
        """The top-level statements that assign to a name."""
        return [statement for statement, nodes in self.statements if any(name in assigned_by(n) for n in nodes)]

    def imported_from(self, alias: str) -> tuple[str, str] | None:
        """The module and name behind `from module import name as alias`."""
        for node in self.tree.body:
            for imported in node.names if isinstance(node, ast.ImportFrom) else ():
                if (imported.asname or imported.name) == alias:
                    return modules_named(node)[0], imported.name
        return None


def is_main_block(statement: ast.stmt) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(statement, ast.If) and any(test in ast.unparse(statement.test) for test in tests)


def modules_named(node: ast.AST) -> list[str]:
    """The modules that an import statement may load. Relative ones keep their dots."""
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if not isinstance(node, ast.ImportFrom):
        return []
    base = "." * node.level + (node.module or "")
    return [base, *(f"{base}{'.' if node.module else ''}{alias.name}" for alias in node.names)]


def changed_by(node: ast.AST) -> list[str]:
    """The names whose objects a statement calls or assigns into: `np` for `np.random.seed(1)`."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        targets: list[Any] = [node.value.func]
    elif isinstance(node, ast.Assign | ast.AugAssign):
        targets = [t for t in getattr(node, "targets", None) or [node.target] if not isinstance(t, ast.Name)]  # type: ignore[union-attr]
    else:
        return []
    for index in range(len(targets)):
        while isinstance(targets[index], ast.Attribute | ast.Subscript | ast.Call):
            targets[index] = getattr(targets[index], "func", None) or targets[index].value
    return [target.id for target in targets if isinstance(target, ast.Name)]


def assigned_by(node: ast.AST) -> list[str]:
    targets = node.targets if isinstance(node, ast.Assign) else [node.target] if isinstance(node, ast.AnnAssign) else []
    return [target.id for target in targets if isinstance(target, ast.Name)]


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def references(code: CodeType, with_keys: bool) -> list[Reference]:
    found = []
    for steps in _instructions(code):
        for position, step in enumerate(steps):
            if step.opname in _LOADS:
                end = position + 1
                while steps[end].opname in ("LOAD_ATTR", "LOAD_METHOD"):
                    end += 1
                attributes = tuple(following.argval for following in steps[position + 1 : end])
                if with_keys and attributes[-1:] == ("get",) and _key_at(steps, end - 1):
                    attributes, end = attributes[:-1], end - 1
                keys = []
                while with_keys and (key := _key_at(steps, end)):
                    keys.append(key[0])
                    end = key[1]
                found.append(Reference(step.argval, attributes, step.opname in _GLOBAL_LOADS, tuple(keys)))
    return list(dict.fromkeys(found))


def _key_at(steps: Sequence[dis.Instruction], position: int) -> tuple[str | int, int] | None:
    """The constant key of a `["key"]` or a `.get("key")` that starts here, and the position after it."""
    is_get = steps[position].opname in ("LOAD_ATTR", "LOAD_METHOD") and steps[position].argval == "get"
    start = end = position + is_get
    while steps[end].opname == "LOAD_CONST":
        end += 1
    if end == start or type(steps[start].argval) not in (str, int):
        return None
    is_call = steps[end].opname in ("CALL", "CALL_METHOD") and steps[end].arg == end - start
    is_subscript = steps[end].opname == "BINARY_SUBSCR" and end == start + 1
    return (steps[start].argval, end + 1) if (is_call if is_get else is_subscript) else None


def imports(code: CodeType) -> Iterator[Import]:
    for steps in _instructions(code):
        for position, step in enumerate(steps):
            if step.opname != "IMPORT_NAME":
                continue
            level, members = steps[position - 2].argval, steps[position - 1].argval
            stores = (later for later in steps[position:] if later.opname.startswith("STORE_"))
            is_plain = steps[position + 1].opname.startswith("STORE_")
            for member, store in zip(members or [None], stores, strict=False):
                yield Import(step.argval, level, member, store.argval, is_plain, store.opname == "STORE_GLOBAL")


def _instructions(code: CodeType) -> Iterator[list[dis.Instruction]]:
    for inner in nested(code):
        yield [step for whole in dis.get_instructions(inner) for step in _plain_steps(whole)]


def _plain_steps(step: dis.Instruction) -> list[dis.Instruction]:
    if fused := _FUSED.fullmatch(step.opname):
        return [step._replace(opname=half, argval=name) for half, name in zip(fused.groups(), step.argval, strict=True)]
    return [] if step.opname in _WITHOUT_MEANING else [step]


def _run_on_import(node: ast.AST) -> Iterator[ast.AST]:
    if not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _run_on_import(child)


def _bytecode(value: Any) -> Any:
    if isinstance(value, frozenset):
        return sorted(map(repr, value))
    if not isinstance(value, CodeType):
        return repr(value)
    signature = (value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags)
    names = (value.co_names, value.co_varnames, value.co_freevars)
    handlers = getattr(value, "co_exceptiontable", b"").hex()
    return [value.co_code.hex(), handlers, signature, names, [_bytecode(c) for c in value.co_consts]]
