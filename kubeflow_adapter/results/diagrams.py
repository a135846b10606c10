"""Boxes and arrows as Mermaid or as DOT. The user's text stays text."""

import re
from collections.abc import Iterable

from kubeflow_adapter.values import printable

Box = tuple[str, list[str], bool]
"""Its id, its lines, and whether it stands for data."""

Arrow = tuple[str, str, str]
"""The ids of its start and its end, and its label."""


def to_mermaid(nodes: Iterable[Box], edges: Iterable[Arrow]) -> str:
    def quoted(*lines: str) -> str:
        return "<br>".join(re.sub(r"[^\w ./,=-]", lambda c: f"#{ord(c[0])};", printable(line)) for line in lines)

    boxes = [f'  {n}[("{quoted(*lines)}")]' if is_data else f'  {n}["{quoted(*lines)}"]' for n, lines, is_data in nodes]
    arrows = [f'  {start} -->|"{quoted(key)}"| {end}' if key else f"  {start} --> {end}" for start, end, key in edges]
    return "\n".join(["flowchart TD", *boxes, *arrows, ""])


def to_dot(nodes: Iterable[Box], edges: Iterable[Arrow]) -> str:
    def quoted(*lines: str) -> str:
        return "\\n".join(re.sub(r'(["\\])', r"\\\1", printable(line).replace("&", "&amp;")) for line in lines)

    shapes = {False: "box", True: "cylinder"}
    boxes = [f'  {n} [label="{quoted(*lines)}", shape={shapes[is_data]}]' for n, lines, is_data in nodes]
    arrows = [f'  {start} -> {end} [label="{quoted(key)}"]' for start, end, key in edges]
    return "\n".join(["digraph trace {", *boxes, *arrows, "}", ""])
