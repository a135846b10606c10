"""Values as KFP's backend writes them into a text, which is Go's way and not Python's."""

import decimal
import json
import math
import re
from collections.abc import Mapping
from typing import Any

_ESCAPED_BY_GO = re.compile("[<>&\u2028\u2029]")


def as_text(value: Any) -> str:
    """A number has no exponent and no `.0`, and JSON has no spaces."""
    if isinstance(value, str):
        return value
    return _plain(value) if isinstance(value, float) else _as_json(value)


def filled(template: Any, values: Mapping[str, Any]) -> Any:
    """In one pass, so that a value which looks like a placeholder stays as it is."""
    if isinstance(template, dict):
        return {key: filled(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [filled(item, values) for item in template]
    if not (isinstance(template, str) and values):
        return template
    return re.sub("|".join(map(re.escape, values)), lambda found: as_text(values[found[0]]), template)


def placeholders_of(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{{{{$.inputs.parameters['{name}']}}}}": value for name, value in parameters.items()}


def _as_json(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{_as_json(key)}:{_as_json(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_as_json, value)) + "]"
    if isinstance(value, float):
        return _plain(value) if not value or 1e-6 <= abs(value) < 1e21 else repr(value).replace("e-0", "e-")
    return _ESCAPED_BY_GO.sub(lambda found: f"\\u{ord(found[0]):04x}", json.dumps(value, ensure_ascii=False))


def _plain(number: float) -> str:
    return f"{decimal.Decimal(repr(number)):f}".removesuffix(".0") if math.isfinite(number) else json.dumps(number)
