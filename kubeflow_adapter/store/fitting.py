"""Give a record a form that its database takes, and take that form off again. Nearly all are stored as they are.

A value that a column would refuse or change is packed into a proto, whose column takes anything.
"""

import collections
import dataclasses
import json
import math
import re

from google.protobuf.wrappers_pb2 import StringValue

from kubeflow_adapter.store import Packed, Value
from kubeflow_adapter.store.records.base import Kind
from kubeflow_adapter.store.records.executions import DEPENDENCIES
from kubeflow_adapter.values import digest, to_json

# ML Metadata has PostgreSQL index every text, and an index refuses a value of over 2,704 bytes.
LONGEST_INDEXED = 2000
# ML Metadata writes broken SQL for a backslash on PostgreSQL. There a private-use character stands in for it.
BACKSLASH, STAND_IN = "\\", "\uf05c"
# It stores a mapping in the column for texts, after this.
STRUCT_PREFIX = "mlmd-struct::"
ON_MYSQL = ("mysql", "grpc")  # KFP's server is.

_TEXT = "kubeflow-adapter/text/google.protobuf.StringValue"
_JSON = "kubeflow-adapter/json/google.protobuf.StringValue"
_TOLD_APART = re.compile(r"~kubeflow_adapter_[0-9a-f]{8}$")


def fitted(record: Kind, store_kind: str) -> Kind:
    given = ((name, value) for name, value in record.custom_properties.items() if value is not None)
    values: dict[str, Value] = {n: value if _fits(n, value, store_kind) else packed(value) for n, value in given}
    if store_kind in ON_MYSQL:
        values = _told_apart(values)
    return dataclasses.replace(record, custom_properties=values)


def restore(record: Kind) -> Kind:
    record.custom_properties = {_TOLD_APART.sub("", n): unpacked(v) for n, v in record.custom_properties.items()}
    return record


def packed(value: Value) -> Packed:
    type_url, text = (_TEXT, value) if isinstance(value, str) else (_JSON, json.dumps(value))
    return Packed(type_url, StringValue(value=text).SerializeToString())


def unpacked(value: Value) -> Value:
    if not (isinstance(value, Packed) and value.type_url in (_TEXT, _JSON)):
        return value
    text = StringValue.FromString(value.content).value
    return text if value.type_url == _TEXT else json.loads(text)


def look_of(name: str) -> bytes:
    """To MySQL, `C` and `c` are one name, as are `é` and `ĩ`. All that it might confuse look the same."""
    return name.encode("ascii", "replace").lower().rstrip()


def _fits(name: str, value: Value, store_kind: str) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int):
        bits = 63 if store_kind in ("sqlite", "memory") else 31
        return -(2**bits) <= value < 2**bits
    if isinstance(value, dict):
        text = to_json(value)  # As a stored text, a mapping may be eight times as long.
        return store_kind != "postgresql" or (len(text) * 8 <= LONGEST_INDEXED and STAND_IN not in text)
    if not isinstance(value, str):
        return True
    if "\0" in value or value.startswith(STRUCT_PREFIX) or value == "__MLMD_NULL__":
        return False
    # A server is seldom on PostgreSQL, and KFP's pages show the texts. So there only the longest kind is packed.
    if store_kind == "postgresql" or (store_kind, name) == ("grpc", DEPENDENCIES):
        return len(value.encode()) <= LONGEST_INDEXED and STAND_IN not in value
    return True


def _told_apart(values: dict[str, Value]) -> dict[str, Value]:
    """Names that MySQL might confuse each get a suffix."""
    counts = collections.Counter(map(look_of, values))
    return {
        name if counts[look_of(name)] == 1 else f"{name}~kubeflow_adapter_{digest(name)[:8]}": value
        for name, value in values.items()
    }
