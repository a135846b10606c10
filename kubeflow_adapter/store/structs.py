"""Between a mapping and protobuf's `Struct`, in which ML Metadata keeps one."""

from typing import Any


def plain(value: Any) -> Any:
    """Of ML Metadata's `Value`, or of protobuf's. Protobuf's own conversion refuses NaN."""
    kind = value.WhichOneof(value.DESCRIPTOR.oneofs[0].name)
    if kind == "struct_value":
        return mapping_of(value.struct_value)
    if kind == "list_value":
        return list(map(plain, value.list_value.values))
    return None if kind in (None, "null_value") else getattr(value, kind)


def mapping_of(struct: Any) -> dict[str, Any]:
    return {name: plain(item) for name, item in struct.fields.items()}
