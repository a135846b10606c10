"""What artifacts, executions and contexts have in common, and how an attribute stands for a stored property."""

import dataclasses
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, TypeVar

from kubeflow_adapter.values import to_json, with_texts

Held = TypeVar("Held")
Kind = TypeVar("Kind", bound="Record")

Family = Literal["artifact", "execution", "context"]


@dataclass(frozen=True)
class Packed:
    """A property that holds some other proto. We only hand it on."""

    type_url: str
    content: bytes


Value = str | int | float | bool | dict[str, Any] | Packed | None


@dataclass(frozen=True)
class RecordType:
    """The type of an artifact, an execution or a context."""

    name: str
    properties: Mapping[str, int] = field(default_factory=dict)  # Each with ML Metadata's number for its type.
    base_type: int = 0  # ML Metadata's number for the kind of thing or of work. 0 stands for none.
    version: str = ""
    id: int = 0


@dataclass
class Record:
    """One row of the store. Its `id` is 0 until it is stored. Only the store and TFX look into its properties."""

    family: ClassVar[Family]

    id: int = 0
    type_id: int = 0
    name: str = ""
    external_id: str = ""
    properties: dict[str, Value] = field(default_factory=dict)
    custom_properties: dict[str, Value] = field(default_factory=dict)
    created_ms: int = 0
    updated_ms: int = 0

    @property
    def created(self) -> float:
        """In seconds since the epoch, as is `updated`."""
        return self.created_ms / 1000

    @property
    def updated(self) -> float:
        return self.updated_ms / 1000

    def text(self, name: str) -> str:
        """A text property. It is empty if there is none."""
        value = self.custom_properties.get(name, self.properties.get(name))
        return value if isinstance(value, str) else ""

    def set_texts(self, texts: Mapping[str, str]) -> None:
        self.custom_properties |= {name: text.encode(errors="replace").decode() for name, text in texts.items()}

    def with_texts(self: Kind, change: Callable[[str], str]) -> Kind:
        """A copy in which its name, its URI and the texts in its properties are changed."""
        parts = {"name", "uri", "properties", "custom_properties"}.intersection(vars(self))
        return dataclasses.replace(self, **{part: with_texts(getattr(self, part), change) for part in parts})


@dataclass(frozen=True)
class Stored(Generic[Held]):
    """An attribute that is kept as a text property. `read` is given an empty text where the record has none."""

    name: str
    read: Callable[[str], Held]
    write: Callable[[Held], str]

    def __get__(self, record: Record | None, _: type) -> Held:
        return self if record is None else self.read(record.text(self.name))  # type: ignore[return-value]

    def __set__(self, record: Record, value: Held) -> None:
        record.set_texts({self.name: self.write(value)})


def text(name: str) -> Stored[str]:
    return Stored(name, str, str)


def flag(name: str) -> Stored[bool]:
    return Stored(name, bool, lambda is_set: "true" if is_set else "")


def as_json(name: str) -> Stored[Any]:
    return Stored(name, lambda written: json.loads(written or "null"), to_json)


def as_mapping(name: str) -> Stored[Mapping[str, Any]]:
    return Stored(name, lambda written: json.loads(written or "{}"), to_json)


def as_fields(name: str, decode: Callable[[dict[str, Any]], Held]) -> Stored[Held]:
    """For a dataclass, which is kept as JSON."""
    return Stored(name, lambda written: decode(json.loads(written or "{}")), fields_of)


def fields_of(value: Any) -> str:
    return to_json(dataclasses.asdict(value))
