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
    """The digests of the code that one step can reach."""

    entries: Mapping[str, str] = field(default_factory=dict)  # Digests, labelled as `model.py:run_fn`, `library numpy`.
    notes: Sequence[str] = ()
    files: Sequence[str] = ()
    searches_folder: bool = False  # Whether a Python file that is added later also changes the digest.
    is_widened: bool = False  # Whether all that loading read counts, as for an object that could not be digested.
    names: frozenset[CodeLocation] = frozenset()  # The names in modules that the entries cover.
    functions: Mapping[CodeLocation, int] = field(default_factory=dict)  # How many of each name the entries cover.
    texts: frozenset[str] = frozenset()  # The texts in its code and its values, any of which may be the path of a file.
    habits: frozenset[Habit] = frozenset()
    frameworks: Sequence[str] = ()  # Modules that it imports as it runs. A sweep imports them once for all trials.


def has_same_libraries(entries: Mapping[str, str]) -> bool:
    """Whether the libraries that these entries name are installed at those versions."""
    versions = {label.removeprefix(LIBRARY): was for label, was in entries.items() if label.startswith(LIBRARY)}
    return all(libraries.version_of(name) == was for name, was in versions.items())
