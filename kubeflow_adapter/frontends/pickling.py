"""Carry a pipeline that no file defines, such as one from a notebook's cell, to another process."""

import copyreg
import io
import linecache
import pickle
import sys
import types
from typing import Any

import cloudpickle

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.pipeline.reference import Pickled

MAX_BYTES = 256 * 2**20

_MADE_WITH_A_CLASS = ("__dict__", "__weakref__", "__abstractmethods__", "_abc_impl")


def pickled(value: Any, folder: str) -> Pickled:
    """What a notebook or a script defines is copied, with the values that it uses. Modules are imported again."""
    label, written = getattr(value, "__name__", "the pipeline"), io.BytesIO()
    pickler = _Pickler(written)
    try:
        pickler.dump(value)
        files = {definition.__code__.co_filename for definition in pickler.own if hasattr(definition, "__code__")}
        pickler.dump((list(pickler.own), {file: linecache.getlines(file) for file in sorted(files)}))
    except Exception as error:
        raise BadInput(
            f"Trials are other processes, and {label} uses something that cannot be sent to them ({error}). "
            "Make that object inside the step that needs it."
        ) from None
    if written.tell() > MAX_BYTES:
        raise BadInput(
            f"The values that {label} uses are over the limit of 256 MiB. Have its steps read them from files."
        )
    return Pickled(label, folder, written.getvalue())


def restored(snapshot: Pickled) -> Any:
    reader = pickle.Unpickler(io.BytesIO(snapshot.content))
    value, (definitions, sources) = reader.load(), reader.load()
    for definition in definitions:  # TFX finds an executor or a strategy by its module and its name.
        if definition.__qualname__.isidentifier():
            setattr(sys.modules["__main__"], definition.__qualname__, definition)
    for file, lines in sources.items():  # AutoGraph and tracebacks read a cell's text from here.
        linecache.cache[file] = (sum(map(len, lines)), None, lines, file)
    return value


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.own: list[Any] = []  # The classes and functions of the notebook or the script.

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | types.FunctionType) and value.__module__ == "__main__":
            self.own.append(value)
        if any(kind.__name__ == "ExecutorClassSpec" for kind in type(value).__mro__):
            # It would pickle as its executor's name, which the other process does not know yet.
            return copyreg.__newobj__, (type(value),), vars(value)  # type: ignore[attr-defined]
        if isinstance(value, type) and _is_copied_spec(value):
            # cloudpickle would first make the class without its members, and TFX refuses such a one.
            members = {name: member for name, member in vars(value).items() if name not in _MADE_WITH_A_CLASS}
            return type(value), (value.__name__, value.__bases__, members)
        return super().reducer_override(value)


def _is_copied_spec(kind: type) -> bool:
    is_importable = kind.__module__ != "__main__" and hasattr(sys.modules.get(kind.__module__), kind.__name__)
    return not is_importable and any(base.__name__ == "ComponentSpec" for base in kind.__bases__)
