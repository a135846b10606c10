"""The code part of a key: each function, class and value of the user's that a step can reach.

The walk follows live objects, not source text, so it sees what decorators,
factories and import-time reads made of them. Where it cannot follow, it says so.
It is only a prediction: `cache/watching/` sees what a step reaches by other ways.
"""

import ast
import contextlib
import importlib
import os
import re
import sys
import types
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from kubeflow_adapter import redaction
from kubeflow_adapter.code_digest import libraries, objects, syntax
from kubeflow_adapter.code_digest.code import BOOKKEEPING, WHOLE_MODULE, Code, CodeLocation
from kubeflow_adapter.code_digest.effects import Effects, is_graph_object
from kubeflow_adapter.code_digest.habits import Habit
from kubeflow_adapter.code_digest.modules import Namespace, file_label, file_of, files_behind, imported, namespace_of
from kubeflow_adapter.code_digest.ownership import Ownership
from kubeflow_adapter.code_digest.sources import Sources, import_root, is_source
from kubeflow_adapter.code_digest.syntax import Syntax
from kubeflow_adapter.values import digest, digest_bytes

_MAX_OBJECTS = 200_000
_MAX_TEXTS = 2000
_READS_ANY_GLOBAL = ("eval", "exec")
_NAME_THEM = "To narrow that, name what you need in the code, or keep it in a dict"
_READS_ITS_OWN_TEXT = {"__doc__", "getdoc", "getsource", "getsourcelines"}
_FINDS_ANY_CODE = {"__subclasses__", "get_type_hints"}


class Walk:
    """Collects one step's `Code`.

    Args:
        traced: The files whose import was watched. What any other does to libraries is guessed from its text.
        hidden: Variables whose values must not count, even where a text holds one.
        imports: Whether to import what functions import inside them, and to follow that too.
        by_key: Whether only one item of a plain dict counts, where code takes it by a constant key.
    """

    def __init__(
        self,
        sources: Sources,
        *,
        traced: Collection[str] = (),
        hidden: Mapping[str, str] = types.MappingProxyType({}),
        imports: bool = True,
        by_key: bool = True,
    ) -> None:
        self._sources, self._traced, self._hidden = sources, traced, hidden
        self._imports, self._by_key = imports, by_key
        self._names: set[CodeLocation] = set()
        self._texts: set[str] = set()
        self._habits: set[Habit] = set()
        self._functions: Counter[CodeLocation] = Counter()
        self._entries: dict[str, str] = {}
        self._notes: list[str] = []
        self._files: set[str] = set()
        self._owners = Ownership()
        self._labels: dict[Any, tuple[str, Any]] = {}  # Holds each object too, so that its id stays its own.
        self._open: list[int] = []
        self._pending: list[tuple[str, Any, Namespace]] = []
        self._home: Namespace = {}
        self._label, self._objects = "", 0
        self._reads_docstrings = self._searches_folder = self._is_widened = False

    def add_executor(self, executor: type) -> None:
        file = namespace_of(executor).get("__file__")
        if file and executor.__module__.partition(".")[0] not in ("tfx", "kubeflow_adapter"):
            self._owners.claim(file)
        self._names.add(CodeLocation(file or "", executor.__name__))
        self._entries[self._free("executor")] = digest(self._describe(executor))

    def add_module(self, module: types.ModuleType, names: Sequence[str]) -> None:
        """The functions of a module that TFX will call."""
        if file := getattr(module, "__file__", None):
            self._owners.claim(file)
        self._on_import(vars(module))
        self._names.update(CodeLocation(file or "", name) for name in names)
        found = [self._global(vars(module), name, ()) for name in names if hasattr(module, name)]
        self._entries[self._free("entry points")] = digest(found)

    def add_class(self, value: type) -> None:
        """A class that the step is handed an instance of. One that a library defines adds nothing."""
        if self._owners.is_user_made(value):
            self._describe(value)

    def add_name(self, home: Namespace, name: str) -> None:
        """What a step was seen to take from a module."""
        self._home, value = home, home.get(name)
        if name == WHOLE_MODULE:
            self._everything_in(home)
        elif issubclass(type(value), types.ModuleType):  # What it then took from that module was seen too.
            self.add_opaque(f"{file_label(home['__file__'])}:{name}", digest(vars(value).get("__name__")))
        else:
            found = self._global(home, name, ()) if name in home or "__getattr__" in home else None
            self.add_opaque(f"what {file_label(home['__file__'])} calls {name}", digest(found))

    def add_callbacks(self, place: CodeLocation, functions: Sequence[types.FunctionType]) -> None:
        """Functions that a library was seen to call. The classes that they belong to count too, and all decorators."""
        self.add_opaque(f"the functions called {place.name}", str(len(functions)))
        for function in functions:
            home, outermost = function.__globals__, place.name.partition(".")[0]
            self._describe(function)
            if isinstance(home.get(outermost), type):
                self._describe(home[outermost])
            decorators = self._syntax(place.file).decorators_around(function.__code__)
            self.add_opaque(f"the decorators of {place.name}", digest(self._statements(decorators, home)))

    def add_statement(self, statement: ast.stmt, home: Namespace) -> None:
        """One at the top level of a module, with all that it names."""
        self._entry(id(statement), "on import", home, lambda: self._statements([statement], home))

    def add_file(self, path: str) -> None:
        """A whole file that is not imported here, and the user's files that it imports."""
        if path in self._files and file_label(path) in self._entries:
            return
        parsed = self._syntax(path)
        self._entries[self._free(file_label(path))] = parsed.digest()
        self._habits |= parsed.habits
        for name in parsed.imports:
            for file in files_behind(name, path):
                if self._owners.is_users(file):
                    self.add_file(file)

    def add_opaque(self, name: str, content_digest: str) -> None:
        self._entries[self._free(name)] = content_digest

    def finish(self) -> Code:
        while self._pending:
            label, describe, self._home = self._pending.pop(0)
            self._label = label
            self._objects, self._open = 0, []
            try:
                self._entries[label] = digest(describe())
            except RecursionError:
                self._entries[label] = digest(self._widen(label))
        if self._reads_docstrings:
            self._notes.append("it reads docstrings or source code, so every byte of its files counts")
            self._entries["docstrings"] = digest(sorted(digest_bytes(self._sources.read(f)) for f in self._files))
        notes = list(dict.fromkeys(self._notes))
        entries, files = dict(sorted((self._entries | self._owners.libraries).items())), sorted(self._files)
        covered = frozenset(self._names), dict(self._functions), frozenset(self._texts), frozenset(self._habits)
        return Code(entries, notes, files, self._searches_folder, self._is_widened, *covered)

    def _entry(self, known_as: Any, name: str, home: Namespace, describe: Any, value: Any = None) -> str:
        """Give something an entry of its own, so that `why` can name it. Others refer to it by label."""
        if known_as not in self._labels:
            label = self._free(f"{file_label(home.get('__file__') or 'interactive')}:{name}")
            self._entries[label], self._labels[known_as] = "", (label, value)
            self._pending.append((label, describe, home))
            self._on_import(home)
        return self._labels[known_as][0]

    def _free(self, label: str) -> str:
        numbered = (f"{label}#{number}" for number in range(2, sys.maxsize))
        return label if label not in self._entries else next(n for n in numbered if n not in self._entries)

    def _describe(self, value: Any) -> Any:
        if type(value) is str:
            self._keep_text(value)
            return self._relocated(self._without_hidden(value))
        if value is None or type(value) in (bool, int, float, complex):
            return [repr(value)]
        if type(value) in (bytes, bytearray):
            return ["bytes", digest_bytes(value)]
        if id(value) in self._open:
            return ["cycle", self._open.index(id(value))]
        self._objects += 1
        if self._objects > _MAX_OBJECTS:
            raise RecursionError
        self._open.append(id(value))
        described = self._describe_object(value)
        self._open.pop()
        return described

    def _describe_object(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            return [kind.__name__, *map(self._describe, value)]
        if kind in (set, frozenset):
            return ["set", *sorted(digest(self._describe(item)) for item in sorted(value, key=repr))]
        if kind in (dict, types.MappingProxyType):
            return ["dict", *map(self._describe, list(value.items()))]
        if issubclass(kind, types.ModuleType):
            return self._module(value)
        if issubclass(kind, types.FunctionType | type):
            return self._definition(value)
        if issubclass(kind, Message):
            return [value.DESCRIPTOR.full_name, digest_bytes(value.SerializeToString(deterministic=True))]
        if issubclass(kind, os.PathLike):
            self._keep_text(os.fspath(value))
            return ["path", self._relocated(os.fspath(value))]
        if value is os.environ or is_graph_object(value):
            return [kind.__name__]
        what = f"a {kind.__name__} object in {self._label.rpartition(':')[2]}"
        try:
            state = objects.state_of(value, self._owners.is_user_made)
            if archive := objects.keras_archive_in(state):  # It has the weights, but not every attribute.
                state = archive, self._widen(what)
        except Exception:
            state = self._widen(what)
        return [self._describe(kind), self._describe(state)]

    def _definition(self, value: Any) -> Any:
        home = namespace_of(value)
        if self._owners.is_user_made(value):
            describe = self._class if isinstance(value, type) else self._function
            return self._entry(id(value), value.__qualname__, home, lambda: describe(value), value)
        name = [home.get("__name__"), value.__qualname__]
        if isinstance(value, type) or home.get(value.__name__) is value:
            return name
        return [*name, self._describe(objects.enclosed(value))]  # A library's wrapper, around the user's function.

    def _class(self, value: type) -> Any:
        members = {n: member for n, member in vars(value).items() if n not in BOOKKEEPING and member is not None}
        members = {n: member for n, member in members.items() if not (n == "__annotations__" and not member)}
        blanks = [name for name, member in vars(value).items() if member is None and name not in BOOKKEEPING]
        hinted = [self._reached(hint, namespace_of(value), {}) for hint in objects.quoted_hints(value)]
        return [self._describe([type(value), value.__bases__, members, blanks]), hinted]

    def _function(self, function: types.FunctionType) -> Any:
        home, code = function.__globals__, function.__code__
        self._functions[CodeLocation.of_function(function)] += 1
        self._habits |= self._syntax(home.get("__file__")).habits_of(code)
        for constant in (constant for inner in syntax.nested(code) for constant in inner.co_consts):
            self._keep_text(constant)
            # pandas looks up the @names of a query in its caller's globals.
            for name in re.findall(r"@(\w+)", constant) if type(constant) is str else ():
                if name in home and {"query", "eval"}.intersection(code.co_names):
                    self.add_name(home, name)
        local = self._local_imports(code, home) if self._imports else {}
        reached = self._reached(code, home, local)
        values = [function.__defaults__, function.__kwdefaults__, objects.enclosed(function), vars(function)]
        return [self._syntax(home.get("__file__")).digest_of(code), reached, self._describe(values)]

    def _reached(self, code: types.CodeType, home: Namespace, local: Mapping[str, Any]) -> list[Any]:
        reached = []
        if any(_FINDS_ANY_CODE.intersection(inner.co_names) for inner in syntax.nested(code)):
            self._add_folder(home)
        for reference in syntax.references(code, self._by_key):
            name, attributes, keys = reference.name, reference.attributes, reference.keys
            self._reads_docstrings |= bool(_READS_ITS_OWN_TEXT & {name, *attributes})
            for holder, member in local.get(name, ()):
                reached.append(self._global(holder, member, attributes, keys))
            if not reference.is_global:
                continue
            if name in home:
                reached.append(self._global(home, name, attributes, keys))
            elif name == "globals":
                reached.append(self._everything_in(home))
            elif name in _READS_ANY_GLOBAL:
                self._everything_in(home)
        return reached

    def _global(self, home: Namespace, name: str, attributes: Sequence[str], keys: Sequence[str | int] = ()) -> Any:
        value = home[name] if name in home else home["__getattr__"]
        self._names.add(CodeLocation(home.get("__file__", ""), name))
        if issubclass(type(value), types.ModuleType):
            if attributes and self._owners.is_user_made(value):
                self._on_import(vars(value))
                if attributes[0] in vars(value):
                    return self._global(vars(value), attributes[0], attributes[1:], keys)
            while attributes and isinstance(inner := vars(value).get(attributes[0]), types.ModuleType):
                self._owners.is_user_made(value)
                value, attributes = inner, attributes[1:]
            return self._describe(value)
        is_definition, source = issubclass(type(value), types.FunctionType | type), self._syntax(home.get("__file__"))
        if name == "__name__":
            return name
        if is_definition and self._owners.is_user_made(value):
            return self._describe(value)
        if origin := source.imported_from(name):
            module = imported(origin[0], home)
            if module is not None and vars(module).get(origin[1]) is value and vars(module) is not home:
                if self._owners.is_user_made(module):
                    return self._global(vars(module), origin[1], attributes, keys)
                if not isinstance(value, dict | list | set) and not is_definition:
                    return list(origin)  # A library's own object, such as absl's FLAGS.
        if keys and not attributes and type(value) is dict:
            path, item = objects.item_at(value, keys)
            return self._entry((id(home), name + path), name + path, home, lambda: self._describe(item))
        # What a library built, as `make_dataclass` and `tf.function` do, hides the arguments that it was given.
        built = source.assignments(name) if is_definition or objects.is_wrapper(value) else []
        if is_definition and not built:
            return self._describe(value)
        return self._entry((id(home), name), name, home, lambda: [self._describe(value), self._statements(built, home)])

    def _module(self, module: types.ModuleType) -> Any:
        return self._everything_in(vars(module)) if self._owners.is_user_made(module) else vars(module).get("__name__")

    def _everything_in(self, home: Namespace) -> str:
        file = home.get("__file__") or "interactive"
        self._notes.append(f"{file_label(file)} is used as a whole, so all of it counts. {_NAME_THEM}")
        self._names.add(CodeLocation(file, WHOLE_MODULE))
        names = [name for name in home if name not in BOOKKEEPING]
        return self._entry((id(home), "*"), "*", home, lambda: [(n, self._global(home, n, ())) for n in names])

    def _local_imports(self, code: types.CodeType, home: Namespace) -> Mapping[str, Any]:
        """What each name imported inside a function stands for, as a namespace and a name in it."""
        bound = defaultdict(list)
        for found in syntax.imports(code):
            name = "." * found.level + found.module
            # Importing a library only to learn its version would take seconds.
            if found.level == 0 and not self._owners.is_users(file_of(found.module, found.member)):
                continue
            try:
                module = importlib.import_module(name, home.get("__package__"))
                if found.member and not hasattr(module, found.member):
                    importlib.import_module(f"{module.__name__}.{found.member}")
            except Exception as error:
                self._entries[f"import {name}"] = type(error).__name__
                self._add_folder(home)
                continue
            self._on_import(vars(module))
            module = sys.modules[name.partition(".")[0]] if found.binds_top_package else module
            bound[found.alias].append((vars(module), found.member) if found.member else ({"": module}, ""))
            if found.is_global:  # Any other function may read it.
                self._module(module)
        return bound

    def _on_import(self, home: Namespace) -> None:
        """Count what importing a module does to others, such as `np.random.seed(1)`."""
        file = home.get("__file__")
        if not file or (id(home), "import") in self._labels:
            return
        self._labels[id(home), "import"] = ("", home)
        if not is_source(file):
            self._entries[self._free(file_label(file))] = digest_bytes(self._sources.read(file))
            return
        effects, judge = [], Effects(self._owners.is_user_made, self._syntax)
        for statement, nodes in self._syntax(file).statements:
            if file not in self._traced and judge.of(nodes, home):
                effects.append(statement)
            for module in (imported(name, home) for node in nodes for name in syntax.modules_named(node)):
                if module is not None and self._owners.is_user_made(module):
                    self._on_import(vars(module))
        if effects:
            self._entry((id(home), ""), "on import", home, lambda: self._statements(effects, home))

    def _statements(self, statements: list[ast.stmt], home: Namespace) -> Any:
        block = ast.Module(statements, [])
        return [ast.dump(block), self._reached(compile(block, "", "exec", dont_inherit=True), home, {})]

    def _widen(self, what: str) -> str:
        file = self._home.get("__file__")
        if file:
            self.add_file(file)
        self._is_widened = True
        self._notes.append(
            f"{what} cannot be digested, so all that loading read counts. "
            "To narrow that, make the object inside the step, or use plain data such as a dict or a dataclass"
        )
        return "unread"

    def _add_folder(self, home: Namespace) -> None:
        if not (file := home.get("__file__")):
            self._everything_in(home)
            return
        top = import_root(file) / Path(file_label(file)).parts[0]
        folder = import_root(file) if libraries.is_editable(file) or not top.is_dir() else top
        self._notes.append(
            f"{file_label(file)} finds code as it runs, so every Python file near it counts. {_NAME_THEM}"
        )
        self._searches_folder = True
        for parent, folders, names in os.walk(folder):
            skipped = (name for name in list(folders) if name[0] == "." or Path(parent, name, "pyvenv.cfg").exists())
            folders[:] = sorted(set(folders) - set(skipped))
            for name in sorted(name for name in names if name.endswith(".py")):
                self.add_file(os.path.join(parent, name))

    def _syntax(self, file: str | None) -> Syntax:
        if file and is_source(file):
            with contextlib.suppress(OSError):
                source = self._sources.read(file)
                self._files.add(file)
                return Syntax.of(source)
        return Syntax.of(b"")

    def _keep_text(self, value: object) -> None:
        if type(value) is str and len(self._texts) < _MAX_TEXTS:
            self._texts.add(value)
        for item in value if type(value) is tuple else ():  # As the keys of a literal mapping are.
            self._keep_text(item)

    def _without_hidden(self, text: str) -> str:
        return redaction.redacted(text, self._hidden) if self._hidden else text

    def _relocated(self, text: str) -> str:
        """A path built from `__file__` says where the checkout is, which changes no result."""
        if os.sep not in text or not (file := self._home.get("__file__")):
            return text
        root = str(import_root(file))
        return "\0" + text.removeprefix(root) if (text + os.sep).startswith(root + os.sep) else text
