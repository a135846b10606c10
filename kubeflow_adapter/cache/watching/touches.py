"""Notice when loading touches a library in a way that is not known to be harmless.

A library's state, such as a default precision, can reach any step, and we cannot digest it. To get at a library, code
must name it. So we note which of the user's functions run, and look at the names in them.
"""

import ast
import builtins
import contextlib
import enum
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType, ModuleType
from typing import Any

from kubeflow_adapter.cache.watching import callers, harmless
from kubeflow_adapter.code_digest import Sources, Syntax, libraries, syntax
from kubeflow_adapter.code_digest.modules import Namespace, namespace_of

_LOOKS = {"exists", "lexists", "isfile", "isdir", "is_file", "is_dir", "stat", "getsize", "getmtime", "read_parquet"}
_CONSTANT = type | str | bytes | int | float | tuple | frozenset | enum.Enum | None
_IN_PASSING = ("__getattr__", "__getattribute__", "__del__", "__repr__", "__str__", "__eq__", "__hash__")
# Tracing makes Python several times slower. KFP has the second go through all modules, for each task.
_UNTRACED = ((builtins, "__import__"), (inspect, "getmodule"))
_UNKNOWN = object()


@dataclass(frozen=True, eq=False)
class Touch:
    """One call or assignment into a library while the pipeline loaded."""

    name: str  # What was touched, as `torch.set_num_threads`.
    home: Namespace  # The namespace of the user's module that was being imported, if one was.
    statement: ast.stmt | None  # The top-level statement of that module which was running.

    @property
    def is_literal(self) -> bool:
        """Whether the statement's text says all that the library was given, and nothing came back to be used later."""
        call = getattr(self.statement, "value", None)
        if isinstance(self.statement, ast.Assign) and "flags.DEFINE" not in ast.unparse(self.statement.value):
            return _is_constant(call) and all(_dotted(target) for target in self.statement.targets)
        if not (isinstance(self.statement, ast.Expr | ast.Assign) and isinstance(call, ast.Call)):
            return False
        is_direct = _resolve(_dotted(call.func) or [""], self.home, {})[0]
        return bool(is_direct) and all(map(_is_constant, [*call.args, *(word.value for word in call.keywords)]))


class Touches:
    """Collects each `Touch` of one load.

    Attributes:
        is_blind: Whether a debugger or a coverage tool had the use of Python's one tracing hook.
        may_have_read_unseen: Whether the code that ran may have read or looked for files without an audit event.
        seeded_by_chance: The generators that were seeded with nothing, by their libraries' names.
        texts: Those in the code that ran.
    """

    def __init__(self, sources: Sources, found: Callable[[Touch], None]) -> None:
        self._sources, self._found, self._hook = sources, found, self._entered
        self._ran: dict[tuple[CodeType, int], tuple[Namespace, Namespace, int]] = {}
        self._called: dict[tuple[CodeType, int, int], tuple[str, Namespace, int]] = {}
        self._of_libraries: set[object] = set()
        self._importing: list[FrameType] = []
        self._is_paused = self._is_on = self.is_blind = self.may_have_read_unseen = False
        self.seeded_by_chance: set[str] = set()
        self.texts: set[str] = set()

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Only calls are traced."""
        of_threads, plain = threading.gettrace(), [(owner, name, getattr(owner, name)) for owner, name in _UNTRACED]
        self.is_blind |= sys.gettrace() is not None
        if not self.is_blind:
            sys.settrace(self._hook)
            threading.settrace(self._hook)
        for owner, name, function in plain:
            setattr(owner, name, self._untraced(function))
        self._is_on = True
        try:
            yield
        finally:
            for owner, name, function in plain:
                setattr(owner, name, function)
            self._is_paused = self._is_on = False
            self.is_blind |= sys.gettrace() is not self._hook
            if sys.gettrace() is self._hook:
                sys.settrace(None)
            threading.settrace(of_threads)
        self._look_at_what_ran()

    def resume(self) -> None:
        """Call this when an import turns out to be of one of the user's modules."""
        if self._is_paused and sys.gettrace() is None:
            sys.settrace(self._hook)
        self._is_paused = False

    def _untraced(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def untraced(*arguments: Any, **keywords: Any) -> Any:
            if sys.gettrace() is not self._hook:
                return function(*arguments, **keywords)
            sys.settrace(None)
            self._is_paused = True
            try:
                return function(*arguments, **keywords)
            finally:
                self._is_paused = True
                self.resume()

        return untraced

    def _entered(self, frame: FrameType, _event: str, _argument: object) -> None:
        """Nearly all calls are among libraries. Even `id` or `f_code` would be slow here, since they are audited."""
        caller, known = frame.f_back, self._of_libraries
        if frame.f_globals.get("__file__") in known and (caller is None or caller.f_globals.get("__file__") in known):
            return
        if not self._is_on:
            return
        known.update(found.f_globals.get("__file__") for found in (frame, caller) if found and not _is_users(found))
        code = frame.f_code
        if _is_users(frame):
            if code.co_name == "<module>" and code.co_filename == frame.f_globals["__file__"]:
                self._importing.append(frame)
            if (code, len(self._importing)) not in self._ran:
                self._ran[code, len(self._importing)] = frame.f_globals, *self._top_level()
        elif caller and _is_users(caller) and (code, caller.f_lineno, len(self._importing)) not in self._called:
            # This shows a library that was got at without its name, as by `importlib`, or by a base class.
            name = f"{frame.f_globals.get('__name__')}.{code.co_name}"
            if name == "random.seed" and frame.f_locals.get("a") is None:
                self.seeded_by_chance.add("python")
            is_method = code.co_name not in frame.f_globals and code.co_name != "__setattr__"
            is_idle = (
                code.co_name in _IN_PASSING or callers.is_standard(name) or (is_method and harmless.is_known(name))
            )
            self._called[code, caller.f_lineno, len(self._importing)] = "" if is_idle else name, *self._top_level()

    def _top_level(self) -> tuple[Namespace, int]:
        """The module that is being imported, and the line that it has come to. Another thread works for the newest."""
        frame = next((frame for frame in callers.frames() if frame in self._importing), None)
        if frame is None and self._importing and threading.current_thread() is not threading.main_thread():
            frame = self._importing[-1]
        return (frame.f_globals, frame.f_lineno) if frame else ({}, 0)

    def _look_at_what_ran(self) -> None:
        ran, called, self._ran, self._called, self._importing = self._ran, self._called, {}, {}, []
        for name, module, line in called.values():
            if name and not harmless.is_harmless(name):
                self._found(Touch(name, module, self._statement_at(module, line)))
        for (code, _), (home, module, line) in ran.items():
            source = self._syntax_of(home)
            if code.co_filename != home["__file__"]:  # It was made from a text, which may say anything.
                names = [[found.name, *found.attributes] for found in syntax.references(code, with_keys=False)]
                body: Sequence[ast.AST] = [ast.parse(f"{'.'.join(name)}()") for name in names if name[0].isidentifier()]
            elif code.co_name == "<module>":
                is_main = home.get("__name__") == "__main__"
                body = [statement for statement in source.tree.body if is_main or not syntax.is_main_block(statement)]
            else:  # The body of a class or a comprehension is looked at with the code around it.
                found = source.definitions_of(code) if code.co_flags & inspect.CO_OPTIMIZED else []
                body = [part for node in found for part in _as_list(node.body)]  # type: ignore[attr-defined]
            for node in body:
                is_top = code.co_name == "<module>" and code.co_filename == home["__file__"]
                for name in self._touched_by(node, home, source.aliases):
                    statement = node if is_top else self._statement_at(module, line)
                    self._found(Touch(name, home if is_top else module, statement))  # type: ignore[arg-type]

    def _touched_by(self, node: ast.AST, home: Namespace, aliases: Namespace) -> Iterator[str]:
        for use, parts, whole in _uses_in(node):
            self.may_have_read_unseen |= not _LOOKS.isdisjoint(parts)
            if isinstance(whole, ast.Constant):
                self.texts.add(str(whole.value))
                continue
            name, value = _resolve(parts, home, aliases)
            if not name:
                continue
            if use == "call" and isinstance(whole, ast.Call):
                self.may_have_read_unseen |= harmless.may_read_unseen(name)
                given = [*whole.args, *(word.value for word in whole.keywords)]
                if harmless.is_seeding(name) and all(_is_none(argument, home) for argument in given):
                    self.seeded_by_chance.add(name.partition(".")[0].replace("random", "python"))
            if use == "assign":
                is_harmless = harmless.is_harmless_to_assign(name)
            elif isinstance(value, ModuleType):  # Whoever is given it can do anything with it.
                is_harmless = name.startswith(("tfx", "kfp", "logging", "absl.logging"))
            else:
                is_harmless = harmless.is_harmless(name) or (use == "name" and isinstance(value, _CONSTANT))
            if not (is_harmless or _only_silences(name, whole)):
                yield name

    def _statement_at(self, home: Namespace, line: int) -> ast.stmt | None:
        statements = self._syntax_of(home).tree.body
        return next((statement for statement in statements if line <= (statement.end_lineno or 0)), None)

    def _syntax_of(self, home: Namespace) -> Syntax:
        with contextlib.suppress(KeyError, OSError):
            return Syntax.of(self._sources.read(home["__file__"]))
        return Syntax.of(b"")


def _uses_in(
    node: ast.AST, use: str = "name", whole: ast.AST | None = None
) -> Iterator[tuple[str, list[str], ast.AST]]:
    """Each dotted name that running a node comes upon, with whether it is called, assigned into, or only named."""
    is_stored = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
    if parts := _dotted(node):
        if not (is_stored and len(parts) == 1 and use != "assign"):
            yield "assign" if is_stored else use, parts, whole or node
        return
    if isinstance(node, ast.Attribute | ast.Constant):
        yield "name", ["", getattr(node, "attr", "")], node
    for field, value in ast.iter_fields(node):
        is_later = field == "body" and isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
        if is_later or field in ("annotation", "returns", "bases", "type"):
            continue
        for child in (child for child in _as_list(value) if isinstance(child, ast.AST)):
            if field in ("func", "decorator_list"):
                yield from _uses_in(child, "call", node)
            elif (field == "value" and (is_stored or use == "assign")) or isinstance(node, ast.AugAssign):
                yield from _uses_in(child, "assign" if field != "value" or not isinstance(node, ast.stmt) else "name")
            else:
                yield from _uses_in(child)


def _resolve(parts: Sequence[str], home: Namespace, aliases: Namespace) -> tuple[str, Any]:
    """The name that something has in its library, and the thing itself. The name is empty for what is the user's."""
    if parts[0] in aliases and parts[0] not in home:  # A function has imported it.
        parts, home = [*aliases[parts[0]].split("."), *parts[1:]], sys.modules
    value, rest = home.get(parts[0], _UNKNOWN), list(parts[1:])
    while issubclass(type(value), ModuleType) and rest and _is_user_made(value):
        value = vars(value).get(rest.pop(0), _UNKNOWN)
    if issubclass(type(value), ModuleType):
        name = "" if _is_user_made(value) else str(vars(value).get("__name__"))
    elif (origin := aliases.get(parts[0], "")) and not _is_user_made(sys.modules.get(origin.rpartition(".")[0])):
        name = origin if len(rest) == len(parts) - 1 else ""
    elif (inspect.isroutine(value) or inspect.isclass(value)) and not _is_user_made(value):
        name = f"{getattr(value, '__module__', None) or 'builtins'}.{value.__name__}"
    else:
        name = ""
    for attribute in rest if name else ():
        value = inspect.getattr_static(value, attribute, _UNKNOWN)
    return ".".join([name.replace("posixpath", "os.path"), *rest]) if name else "", value


def _only_silences(name: str, call: ast.AST) -> bool:
    action = call.args[0] if isinstance(call, ast.Call) and call.args else None
    return name.startswith("warnings.") and getattr(action, "value", "error") in ("ignore", "once", "default", "always")


def _dotted(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Attribute):
        return [*before, node.attr] if (before := _dotted(node.value)) else []
    return [node.id] if isinstance(node, ast.Name) else []


def _is_constant(node: Any) -> bool:
    with contextlib.suppress(ValueError, TypeError):
        ast.literal_eval(node)
        return True
    return False


def _is_none(node: ast.AST, home: Namespace) -> bool:
    return (home.get(node.id, 0) if isinstance(node, ast.Name) else getattr(node, "value", 0)) is None


def _is_users(frame: FrameType) -> bool:
    file = frame.f_globals.get("__file__")
    return type(file) is str and libraries.is_users(file)


def _is_user_made(thing: object) -> bool:
    home = namespace_of(thing)
    places = [home["__file__"]] if home.get("__file__") else [f"{folder}/" for folder in home.get("__path__", ())]
    return any(map(libraries.is_users, places)) or home.get("__name__") in (None, "__main__")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
