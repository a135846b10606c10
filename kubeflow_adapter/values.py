"""Numbers as exact text, and the digests that name things."""

import datetime
import hashlib
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from kubeflow_adapter.errors import BadInput

Kind = TypeVar("Kind")
Scalar = str | int | float | bool
Duration = str | float | datetime.timedelta
"""Text such as `90m`, or a number of seconds."""

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]*)")
_DECIMAL = re.compile(r"[+-]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")


def natural(text: str) -> Scalar:
    """The value that text plainly spells: `3`, `1e-4`, `true`. The rest, `007` too, stays text."""
    if _INTEGER.fullmatch(text) and len(text) < 100:
        return int(text)
    if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def as_text(value: object) -> str:
    """Text from which the value can be read back exactly."""
    if isinstance(value, bool | list | tuple | dict) or value is None:
        return to_json(value)
    return str(value)


def printable(text: str) -> str:
    """Names and errors come from users' code. None may move the cursor or recolour the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def one_line(message: str) -> str:
    """An error's message without its line breaks and colours. Keras puts both into the error of every layer."""
    lines = _COLOUR.sub("", message).splitlines()
    return " ".join(line.strip() for line in lines if line.strip())


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def seconds_in(duration: Duration) -> float:
    if isinstance(duration, datetime.timedelta):
        return duration.total_seconds()
    if isinstance(duration, int | float):
        return duration
    if not (found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([smhd])", str(duration).strip().lower())):
        raise BadInput(f"{str(duration)[:40]!r} is no duration. Write a number and s, m, h or d, such as 30m.")
    return float(found[1]) * _SECONDS[found[2]]


def texts_in(value: object) -> Iterator[str]:
    """Of a value as JSON has it."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """A copy of a JSON value in which each text is changed."""
    if isinstance(value, Mapping):
        return {key: with_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def to_json(value: object) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def from_fields(kind: type[Kind], fields: Mapping[str, Any], **given: Any) -> Kind:
    """A dataclass from its stored fields. Any that it lacks are ignored, since a later release may have added them."""
    known: Any = kind
    return kind(**{name: value for name, value in fields.items() if name in known.__dataclass_fields__} | given)


def digest(*values: object) -> str:
    """A stable name for JSON-like values."""
    return digest_bytes(json.dumps(values, sort_keys=True).encode())


def digest_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def file_digest(path: str) -> str:
    """The same as `digest_bytes` of a local file's content, without holding all of it in memory."""
    hashed = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(2**20):
            hashed.update(block)
    return hashed.hexdigest()[:32]
