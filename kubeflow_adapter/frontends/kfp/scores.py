"""The numbers in a task's outputs, wherever it has put them."""

import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.cache.watching import events
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import file_system_for, is_at_hand, is_within, matching, scheme_of
from kubeflow_adapter.frontends.kfp.records import schema_of
from kubeflow_adapter.frontends.kfp.task import Task, TaskResult
from kubeflow_adapter.processes.reports import MAX_NAMES
from kubeflow_adapter.runtime.metrics import MAX_NAME_LENGTH
from kubeflow_adapter.values import natural

METRICS_TYPES = ("system.Metrics", "system.ClassificationMetrics")
MAX_FILE_BYTES = 2**20

_LABELLED = re.compile(r"(?m)^[ \t]*([A-Za-z][\w ()/@-]{0,60}?) ?[:=] *([+-]?\d*\.?\d+(?:[Ee][+-]?\d+)?)[ \t]*$")
_FOR_METRICS = re.compile(r"(?i)metric|score|accuracy|eval\w*_(report|result)")
_MOST_FILES, _DEEPEST, _MOST_FOUND = 20, 3, MAX_NAMES // 3


def outputs_for_metrics(task: Task) -> set[str]:
    return {name for name, written in task.outputs("artifacts").items() if _is_for_metrics(name, schema_of(written))}


def _is_for_metrics(output: str, schema: str) -> bool:
    """Many are of another type, and only their names tell. So it was in KFP v1, with `mlpipeline_metrics`."""
    return schema in METRICS_TYPES or (schema != "system.Model" and bool(_FOR_METRICS.search(output)))


def scores_in(result: TaskResult, returned: Mapping[str, Any], place_of: Callable[[str], str]) -> dict[str, float]:
    """Of one name, what is logged wins over what is `returned`, and that over what is only found.

    Args:
        place_of: Gives the path at which this process finds a file that the task has named.
    """
    artifacts = [(name, one) for name, some in result.values.artifacts.items() for one in some]
    logged = {name: v for _, one in artifacts if one.schema in METRICS_TYPES for name, v in one.metadata.items()}
    told = {name: value for name, value in {**returned, **logged}.items() if type(value) in (int, float)}

    documents = []
    for name, artifact in artifacts:
        if _is_for_metrics(name, artifact.schema):
            files = _files_of(place_of(artifact.uri), result.folders)
            documents += [artifact.metadata, *(_parsed(content, name) for content in files)]
    return _found_in(documents, told) | told


def incidental_in(result: TaskResult, scores: Mapping[str, float]) -> dict[str, float]:
    """The other numbers, in any metadata and in returned dicts. Most are sizes or settings, and one may be a score."""
    metadata = (one.metadata for some in result.values.artifacts.values() for one in some)
    return _found_in([*result.values.parameters.values(), *metadata], scores)


def _found_in(documents: Sequence[Any], known: Mapping[str, float]) -> dict[str, float]:
    found = {name: number for document in documents for name, number in _numbers_in(document) if name not in known}
    room = min(_MOST_FOUND, max(MAX_NAMES - len(known), 0))  # A table of numbers must not fail the step.
    return dict(itertools.islice(found.items(), room))


def _numbers_in(value: Any, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, float]]:
    """One within another mapping is named as in `test.f1`. A `metrics` around them all adds nothing to a name."""
    for key, item in value.items() if isinstance(value, dict) and depth <= _DEEPEST else ():
        name = f"{prefix}{key}"
        if name == "metrics" and isinstance(item, list):  # As KFP v1 has them.
            item = {entry.get("name"): _number_of(entry) for entry in item if isinstance(entry, dict)}
        number = natural(item) if isinstance(item, str) and redaction.hidden(item) == item else item
        if isinstance(number, int | float) and not isinstance(number, bool) and _may_be_name(name):
            yield name, number
        yield from _numbers_in(item, "" if name == "metrics" else f"{name}.", depth + 1)


def _may_be_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()


def _number_of(entry: Mapping[str, Any]) -> float | None:
    with contextlib.suppress(TypeError, ValueError):
        return float(entry.get("numberValue", entry.get("number_value")))
    return None


def labelled_in(text: str) -> dict[str, float]:
    """The lines of a report that are no more than a name and a number, as in `Test accuracy: 0.9`."""
    return {name: float(number) for name, number in _LABELLED.findall("\n".join(text.splitlines()))}


def _parsed(content: bytes, output: str) -> Any:
    """A number that stands alone has the name of its output."""
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        return labelled_in(content.decode(errors="replace"))
    return document if isinstance(document, dict) else {output: document}


def _files_of(uri: str, folders: Sequence[str]) -> list[bytes]:
    """The file at an artifact's path, or those in a folder there, or one with a suffix."""
    is_own, contents = is_within(uri, folders), []
    # A file elsewhere on this machine is read as the task would read it, so that a trial gets its own.
    watching = events.paused() if is_own or scheme_of(uri) else contextlib.nullcontext()
    with watching, contextlib.suppress(BadInput):  # A task may name a bucket that we cannot look into.
        around = uri.rpartition("/")[0] if is_own else uri
        files = [file for file in matching(around) if file.startswith(uri)] if is_at_hand(uri) else []
        for file in sorted(file for file in files if file == uri or file.endswith((".json", ".txt")))[:_MOST_FILES]:
            if file_system_for(file).version(file)[0] <= MAX_FILE_BYTES:
                with file_system_for(file).local_copy(file) as copy:
                    contents.append(Path(copy).read_bytes())
    return contents
