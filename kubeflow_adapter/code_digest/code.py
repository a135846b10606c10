"""`Code`: the digests of all the user's code that a step can reach. `walk.py` collects it."""

import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kubeflow_adapter.code_digest import libraries
from kubeflow_adapter.code_digest.habits import Habit

LIBRARY = "library "
WHOLE_MODULE = "*"

# Members that Python and some libraries give every module or class, and that say nothing of what it does.
BOOKKEEPING = (
    *("__dict__", "__doc__", "__module__", "__weakref__", "__slotnames__", "__signature__", "_abc_impl"),
    *("__builtins__", "__cached__", "__file__", "__loader__", "__name__", "__package__", "__path__", "__spec__"),
    *("__warningregistry__", "__pydantic_core_schema__", "__pydantic_validator__", "__pydantic_serializer__"),
    *("__firstlineno__", "__static_attributes__"),
)


class CodeLocation(NamedTuple):
    """A name within one of the user's files."""

    file: str
    name: str

    @classmethod
    def of_function(cls, function: types.FunctionType) -> "CodeLocation":
        return cls(function.__globals__.get("__file__") or "interactive", function.__qualname__)


@dataclass(frozen=True)
class Code:
    """The digests of the code that one step can reach.

    Attributes:
        entries: The digests, under labels such as `model.py:run_fn` and `library numpy`.
        searches_folder: Whether a Python file that is added later also changes the digest.
        is_widened: Whether all that loading read counts, as when it reaches an object that could not be digested.
        names: The names in modules that the entries cover.
        functions: For each name of a function, how many functions of that name they cover.
        texts: The texts in its code and its values, any of which may be the path of a file.
        frameworks: Modules that it will import as it runs, and that a sweep may import once for all of its trials.
    """

    entries: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    files: Sequence[str] = ()
    searches_folder: bool = False
    is_widened: bool = False
    names: frozenset[CodeLocation] = frozenset()
    functions: Mapping[CodeLocation, int] = field(default_factory=dict)
    texts: frozenset[str] = frozenset()
    habits: frozenset[Habit] = frozenset()
    frameworks: Sequence[str] = ()


def has_same_libraries(entries: Mapping[str, str]) -> bool:
    """Whether the libraries that these entries name are installed at those versions."""
    versions = {label.removeprefix(LIBRARY): was for label, was in entries.items() if label.startswith(LIBRARY)}
    return all(libraries.version_of(name) == was for name, was in versions.items())
