"""See which of the user's code a step uses beyond what reading its code predicted.

There are two ways to get at such code. One is through a module, as by an import by name or by unpickling, so the
user's modules report each name that is taken from them. The other is through a library that holds on to a function,
so each of the user's functions reports its first call. Neither is left in place for code that was predicted.
"""

import collections
import contextlib
import functools
import gc
import importlib
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import Any

from kubeflow_adapter.cache.watching import callers, events
from kubeflow_adapter.cache.watching.events import Kind
from kubeflow_adapter.code_digest import BOOKKEEPING, WHOLE_MODULE, CodeLocation, Sources, libraries


@contextlib.contextmanager
def watching(
    modules: Mapping[str, ModuleType],
    functions: Mapping[CodeLocation, Sequence[FunctionType]],
    predicted: Collection[CodeLocation],
) -> Iterator[None]:
    """Within the block, tell of each name and function of the user's that is used beyond the key.

    Args:
        modules: The user's modules that are loaded, by file.
        functions: The user's functions that the step's key does not cover.
        predicted: The names in modules that it does cover.
    """
    tripwires = _Tripwires(functions)
    with _watched(modules.values(), set(predicted)), events.auditing({"object.__getattr__": tripwires.inspected}):
        try:
            yield
        finally:
            tripwires.remove_all()


@contextlib.contextmanager
def _watched(modules: Iterable[ModuleType], known: set[CodeLocation]) -> Iterator[None]:
    def note(namespace: Mapping[str, Any], name: str) -> None:
        if name == "__dict__" and _is_asked_for_by_user():
            name = WHOLE_MODULE
        is_bookkeeping = name in BOOKKEEPING or (name.startswith("__") and name not in namespace)
        place = CodeLocation(namespace["__file__"], name)
        if not is_bookkeeping and place not in known:
            known.add(place)
            events.tell(Kind.NAME, *place)

    class Watched(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            note(ModuleType.__getattribute__(self, "__dict__"), name)
            return ModuleType.__getattribute__(self, name)

        def __reduce_ex__(self, _: object) -> tuple[Any, ...]:  # Picklers know only the plain type.
            return importlib.import_module, (self.__name__,)

    # Beam's `save_main_session` pickles `__main__` by its content, and knows it only by the plain type too.
    plain = [module for module in modules if type(module) is ModuleType and module.__name__ != "__main__"]
    for module in plain:
        module.__class__ = Watched
    try:
        yield
    finally:
        for module in plain:
            module.__class__ = ModuleType


def _is_asked_for_by_user() -> bool:
    """As by `vars` or `dir`. Picklers go through the namespace of every module, and depend on none of them."""
    frame = next(callers.frames())
    return callers.is_users(frame) or "getmembers" in frame.f_code.co_name


class _Tripwires:
    """Each function gets a stand-in for its code, which reports, puts the real code back, and calls it.

    Tracing would slow down every library, and a call that is compiled into each function would break Numba.
    Whatever looks at a function's code, as AutoGraph and the picklers do, counts as a call, and sees the real code.
    """

    def __init__(self, functions: Mapping[CodeLocation, Sequence[FunctionType]]) -> None:
        self._set: dict[FunctionType, tuple[CodeLocation, CodeType]] = {}
        self._swapping: set[int] = set()
        for place, namesakes in functions.items():
            for function in namesakes:
                self._set[function] = place, function.__code__
                function.__code__ = _calling(functools.partial(self._called, function), function.__closure__ or ())

    def inspected(self, owner: object, attribute: str) -> None:
        if attribute == "__code__" and type(owner) is FunctionType:
            self._trip(owner)

    def remove_all(self) -> None:
        for function in list(self._set):
            self._trip(function)  # Nobody is listening any more.

    def _called(self, function: FunctionType, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if threading.get_ident() in self._swapping:
            return None  # The function is an audit hook, and is being told that we are replacing its code.
        self._trip(function)
        return function(*arguments, **keywords)

    def _trip(self, function: FunctionType) -> None:
        # The entry goes last, so that a second thread never finds it gone while the stand-in is still there.
        if tripwire := self._set.get(function):
            self._swapping.add(threading.get_ident())
            try:
                place, function.__code__ = tripwire
            finally:
                self._swapping.discard(threading.get_ident())
            self._set.pop(function, None)
            events.tell(Kind.FUNCTION, *place)


def _calling(target: object, closure: Sequence[object]) -> CodeType:
    """Code that hands its arguments to `target`. It may replace that of a function with this closure."""
    code = _template(len(closure))
    return code.replace(co_consts=tuple(target if constant == "target" else constant for constant in code.co_consts))


@functools.cache
def _template(free_variables: int) -> CodeType:
    names = ", ".join(f"v{number}" for number in range(free_variables))
    source = (
        f"lambda {names}: lambda *arguments, **keywords: 'target'.__call__(arguments, keywords) if 1 else [{names}]"
    )
    return eval(source, {"__name__": __name__})(*range(free_variables)).__code__


@dataclass(frozen=True)
class LoadedCode:
    modules: Mapping[str, ModuleType]  # By file.
    functions: Mapping[CodeLocation, Sequence[FunctionType]]  # Closures and lambdas can share a name.

    @classmethod
    def take(cls, sources: Sources) -> "LoadedCode":
        """Call this before `gc.freeze`, which hides objects. Only the garbage collector knows of every function."""
        modules = dict(sources.modules)  # Two steps' modules may have one name, and then `sys.modules` has only one.
        for file, module in libraries.users_modules():
            modules.setdefault(file, module)
        namespaces = {id(vars(module)) for module in modules.values()}
        functions = collections.defaultdict(list)
        for thing in gc.get_objects():
            if type(thing) is FunctionType and id(thing.__globals__) in namespaces:
                functions[CodeLocation.of_function(thing)].append(thing)
        return cls(modules, dict(functions))
