"""YAML and JSON documents, read within limits and without guessing."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files.text import read_text
from kubeflow_adapter.values import natural

MAX_NESTING = 64
MAX_VALUES = 100_000

_TAG = "tag:yaml.org,2002:"
# What pasting brings along, and the parser's own words do not name.
_SLIPS = {
    r"^ *\t": "Indent with spaces, not tabs.",
    "\xa0": "Replace the no-break space there with a plain one.",
    "^```": "Remove the Markdown fence.",
}


class Number(str):
    """A number that was written without quotes, kept as written: `1.10` may be a version."""


def parse(text: str, source: str | Path) -> list[Any]:
    """The non-empty documents of a text. Unquoted numbers come back as `Number`."""
    try:
        # JSON may be indented with tabs and may escape surrogate pairs. YAML allows neither.
        text = _json_as_yaml(text)
        _check_size(text, source)
        nodes = list(yaml.compose_all(text, yaml.CSafeLoader))
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        near = text.split("\n")[max(mark.line - 1, 0) : mark.line + 1] if mark else []
        fixes = (fix for slip, fix in _SLIPS.items() if any(re.search(slip, line) for line in near))
        raise BadInput(
            f"{where} is not valid YAML: {problem}. {next(fixes, 'Check its indentation and quotes.')}"
        ) from None
    documents = (_build(node, source, "") for node in nodes)
    return [document for document in documents if document is not None]


def read_mapping(path: str | Path) -> dict[str, Any]:
    documents = parse(read_text(path), path)
    if len(documents) > 1 or not isinstance(mapping := documents[0] if documents else {}, dict):
        raise BadInput(f"{path} must hold one mapping, with a `name: value` on each line.")
    return mapping


def plain(value: Any) -> Any:
    """The same document, with each `Number` turned into an int or a float."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    return natural(str(value)) if isinstance(value, Number) else value


def dump(*documents: object) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**20)


def _json_as_yaml(text: str) -> str:
    if not text.lstrip().startswith("{"):
        return text
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text  # YAML's flow style starts the same way.
    text = re.sub(r'"(?:[^"\\]|\\.)*"', lambda s: json.dumps(json.loads(s[0]), ensure_ascii=False), text)
    return text.replace("\t", " ")


def _check_size(text: str, source: str | Path) -> None:
    """Count values as if aliases were expanded, without expanding them."""
    total = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # How many values each holds, and how deep.
    open_collections: list[list[Any]] = []  # Anchor, values before it, depth within it.
    for event in yaml.parse(text, yaml.CSafeLoader):
        depth = 0
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append([event.anchor, total, 0])
            anchors[event.anchor] = (MAX_VALUES, 0)  # An alias inside its own anchor never ends.
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, depth = open_collections.pop()
            depth += 1
            anchors[anchor] = (total - before, depth)
        elif isinstance(event, yaml.AliasEvent):
            size, depth = anchors.get(event.anchor, (1, 0))
            total += size
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (size := 1 + len(event.value) // 100, 0)
            total += size
        if open_collections:
            open_collections[-1][2] = max(open_collections[-1][2], depth)
        if len(open_collections) + depth > MAX_NESTING:
            raise BadInput(f"{source} nests deeper than the limit of {MAX_NESTING} levels. Flatten it.")
        if total > MAX_VALUES:
            raise BadInput(
                f"{source} holds more than the limit of {MAX_VALUES:,} values, aliases expanded. Shorten it."
            )


def _build(node: yaml.Node, source: str | Path, path: str) -> Any:
    where = f"{source}, line {node.start_mark.line + 1}: {path or 'the document'}"
    if not node.tag.startswith(_TAG):
        raise BadInput(f"{where} has the tag {node.tag}. Put the value in quotes.")
    if isinstance(node, yaml.SequenceNode):
        return [_build(item, source, f"{path}[{index}]") for index, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        return _build_mapping(node, source, path)
    if node.tag == _TAG + "null":
        return None
    if node.tag == _TAG + "bool" and node.value.lower() in ("true", "false"):
        return node.value.lower() == "true"
    unquoted = not getattr(node, "style", None)
    return Number(node.value) if unquoted and natural(node.value) != node.value else node.value


def _build_mapping(node: yaml.MappingNode, source: str | Path, path: str) -> dict[str, Any]:
    own: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key, value in node.value:
        where = f"{source}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise BadInput(f"{where}: {path} holds a `{{{{...}}}}` template or a list as a key. Fill it in.")
        field = f"{path}.{key.value}".lstrip(".")
        built = _build(value, source, field)
        if key.tag == _TAG + "merge":
            for base in built if isinstance(built, list) else [built]:
                if not isinstance(base, dict):
                    raise BadInput(f"{where}: {field} must name a mapping.")
                merged = base | merged
        elif key.value in own:
            raise BadInput(f"{where}: {field} is a duplicate key. Keep one of the two.")
        else:
            own[key.value] = built
    return merged | own


def needs_quotes(text: str) -> bool:
    """Whether Kubernetes' YAML reader, which is not Python's, might take this text for something else."""
    return bool(re.fullmatch(r"[-+.0-9].*|y|n|yes|no|on|off|true|false|null|~|", text, re.IGNORECASE))


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        flag = re.match(r"--?[a-z]{2}", text)
        style = '"' if not text.isprintable() or (needs_quotes(text) and not flag) else None
        return self.represent_scalar(_TAG + "str", str(text), style)


_Dumper.add_multi_representer(str, _Dumper.represent_text)
_Dumper.add_representer(str, _Dumper.represent_text)
