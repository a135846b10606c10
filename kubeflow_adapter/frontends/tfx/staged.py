"""An executor is given local paths for what is in a bucket. What it returns gets the URLs back."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfx import types

from kubeflow_adapter.cache.watching.events import paused, paused_around
from kubeflow_adapter.files import file_system_for, is_staged, output_at
from kubeflow_adapter.frontends.tfx import nodes, spans
from kubeflow_adapter.frontends.tfx.launcher import TfxArtifacts
from kubeflow_adapter.pipeline import Node


class Staged:
    """The local stand-ins for one step's places in buckets. It leaves any other place as it is."""

    def __init__(self, stack: contextlib.ExitStack, keeps_urls: bool) -> None:
        self._stack, self._keeps_urls = stack, keeps_urls
        self._urls: dict[str, str] = {}  # By their local paths.

    def take_inputs(self, inputs: TfxArtifacts) -> None:
        for artifact in self._copied(inputs):
            artifact.uri = self._enter(file_system_for(artifact.uri).local_copy(artifact.uri), artifact.uri)

    def take_data(self, node: Node, parameters: dict[str, Any]) -> None:
        """Of an ExampleGen's folder, only the files of the span that it will choose are copied."""
        if (url := data_of(node)) and is_copied(url, self._keeps_urls):
            is_examples = node.definition.reads == nodes.EXAMPLES
            with paused():
                copy = file_system_for(url).local_copy(url, spans.present_patterns(node) if is_examples else ())
            parameters["input_base" if is_examples else nodes.SCHEMA_FILE] = self._enter(copy, url)

    def take_outputs(self, outputs: TfxArtifacts, root: str) -> None:
        """An output that the pipeline points outside of the root is the step's own to write."""
        for artifact in self._copied(outputs):
            if artifact.uri.startswith(root + "/"):
                artifact.uri = self._enter(output_at(artifact.uri), artifact.uri)

    def restore(self, outputs: TfxArtifacts, properties: Mapping[str, Any]) -> None:
        """Executors copy URIs into properties, as an Evaluator does with that of the model that it blesses."""
        values = list(properties.values())
        for artifact in (artifact for members in outputs.values() for artifact in members):
            artifact.uri, stored = self._with_urls(artifact.uri), artifact.mlmd_artifact
            values += [*stored.properties.values(), *stored.custom_properties.values()]
        for value in values:
            if value.string_value:
                value.string_value = self._with_urls(value.string_value)

    def _copied(self, artifacts: TfxArtifacts) -> Iterable[types.Artifact]:
        return [a for members in artifacts.values() for a in members if is_copied(a.uri, self._keeps_urls)]

    def _enter(self, stand_in: contextlib.AbstractContextManager[str], url: str) -> str:
        path = self._stack.enter_context(paused_around(stand_in))
        self._urls[path] = url
        return path

    def _with_urls(self, text: str) -> str:
        for path in sorted(self._urls, key=len, reverse=True):
            text = text.replace(path, self._urls[path])
        return text


@contextlib.contextmanager
def staged(keeps_urls: bool) -> Iterator[Staged]:
    """The outputs are uploaded when the block ends."""
    with contextlib.ExitStack() as stack:
        yield Staged(stack, keeps_urls)


def is_copied(url: str, keeps_urls: bool) -> bool:
    """A step that `keeps_urls` works with other machines, so it gets a copy only of what TensorFlow cannot open."""
    return is_staged(url) and not (keeps_urls and file_system_for(url).is_open_to_tensorflow)


def data_of(node: Node) -> str | None:
    name = {nodes.EXAMPLES: "input_base", nodes.SCHEMA_FILE: nodes.SCHEMA_FILE}.get(node.definition.reads, "")
    return str(node.parameters[name]) if name in node.parameters else None
