"""The files that an ExampleGen reads, and the span that it takes if its patterns have one."""

import json
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kubeflow_adapter.cache.external_data import DataSource
from kubeflow_adapter.files import absolute, is_staged, is_within, matching, split_at_wildcard
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.facts import Facts

_SPAN_SPEC = re.compile(r"\{(SPAN|VERSION|YYYY|MM|DD)(:\w*)?\}")


def at_frozen_span(node: Node, facts: Facts) -> Node:
    """In an experiment, an ExampleGen that would take the latest span takes the one that the experiment began with."""
    if not (facts.freezes and re.search("{SPAN|{YYYY", str(node.parameters["input_config"]))):
        return node
    span = facts.frozen(notes.span(_query(node)), lambda: _latest(node, facts)["span"])
    fixed = {"static_range": {"start_span_number": span, "end_span_number": span}}
    return node.with_parameters({"range_config": json.dumps(fixed)})


def source_of(node: Node, facts: Facts) -> DataSource:
    patterns = _written_patterns(node)
    if any(map(_SPAN_SPEC.search, patterns)):
        patterns = facts.frozen(notes.span_version(_query(node)), lambda: _latest(node, facts))["patterns"]
    return DataSource(_base(node), patterns)


def present_patterns(node: Node) -> list[str]:
    """The patterns that an ExampleGen would read now, with its span and its version filled in."""
    patterns = _written_patterns(node)
    return _chosen(node, _candidates(node))["patterns"] if any(map(_SPAN_SPEC.search, patterns)) else patterns


def _latest(node: Node, facts: Facts) -> dict[str, Any]:
    """The span that TFX chooses now, and its patterns. That holds until a file comes or goes, so it is remembered."""
    files = _candidates(node)
    return facts.remembered(notes.span_among(_query(node), files), lambda: _chosen(node, files))


def _candidates(node: Node) -> list[str]:
    any_span = [re.sub(r"\*+", "*", _SPAN_SPEC.sub("*", pattern)) for pattern in _written_patterns(node)]
    return matching(_base(node), any_span)


def _chosen(node: Node, files: Sequence[str]) -> dict[str, Any]:
    """TFX cannot list a bucket. It chooses by names alone, so it is shown empty local files that have those names."""
    from kubeflow_adapter.frontends.tfx import launcher

    base, input_config, range_config = _query(node)
    if not is_staged(base):
        return launcher.find_span(base, input_config, range_config)
    fixed = split_at_wildcard(base)[0].rstrip("/")
    with tempfile.TemporaryDirectory() as folder:
        for path in (Path(folder + file.removeprefix(fixed)) for file in files):
            if is_within(str(path), [folder]):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        try:
            return launcher.find_span(folder + base.removeprefix(fixed), input_config, range_config)
        except ValueError as error:
            raise ValueError(str(error).replace(folder, fixed)) from None


def _query(node: Node) -> tuple[str, str, str | None]:
    parameters = node.stored_parameters()
    return _base(node), parameters["input_config"], parameters.get("range_config")


def _written_patterns(node: Node) -> list[str]:
    return [split.get("pattern", "") for split in json.loads(str(node.parameters["input_config"]))["splits"]]


def _base(node: Node) -> str:
    return absolute(str(node.parameters["input_base"]))
