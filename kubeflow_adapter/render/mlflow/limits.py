"""MLflow's limits on names, lengths and batches, and how a run is made to fit them."""

import dataclasses
import json
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.render.mlflow.contents import DatasetInput, RunContents
from kubeflow_adapter.values import digest

_NAME, _PARAMETER, _TAG, _EXPERIMENT, _MODEL, _INPUT_NAME, _INPUT_DIGEST = 250, 6000, 8000, 256, 256, 500, 36
_BATCH_BYTES, _ENTRY_BYTES = 900_000, 200  # A request may have 1 MB, and each entry has some JSON around it.
PARAMETERS_PER_BATCH = TAGS_PER_BATCH = INPUTS_PER_BATCH = 100
METRICS_PER_BATCH = 1000

_REFUSED_IN_NAMES = re.compile(r"[^/\w.\- :]")
_SHOWN = 60


class Fitter:
    """Makes runs fit, and remembers what it changed.

    A text that is changed ends in a digest of the original. So two texts never become one, and a name comes out
    the same in every export, whichever other names the sweep has by then.
    """

    def __init__(self) -> None:
        self._changed: dict[str, dict[str, None]] = defaultdict(dict)

    def fitted(self, run: RunContents) -> RunContents:
        name = self._text(run.name, _NAME, f"the name of the run {_brief(run.name)}")
        tags = {key: self._text(value, _TAG, f"the tag {key}") for key, value in run.tags.items()}
        parameters = {
            self._name(key): self._text(value, _PARAMETER, f"the parameter {_brief(key)}")
            for key, value in run.parameters.items()
        }
        for key, values in run.metrics.items():
            if any(map(math.isinf, values)):
                self._note("MLflow's databases store infinity as the largest finite number, in", _brief(key))
        return dataclasses.replace(
            run,
            name=name,
            tags=tags,
            parameters=parameters,
            metrics={self._name(key): values for key, values in run.metrics.items()},
            inputs=list(map(self._input, run.inputs)),
        )

    def warnings(self) -> list[str]:
        return [f"{what}: {listing(items)}" for what, items in self._changed.items()]

    def _name(self, name: str) -> str:
        clean = _REFUSED_IN_NAMES.sub("_", name)
        if not _is_plain_path(clean):
            clean = re.sub("[/.]", "_", clean)
        if name and clean == name and len(name) <= _NAME:
            return name
        fit = _marked(clean, name, _NAME)
        self._note("renamed to suit MLflow", f"{_brief(name)} to {_brief(fit)}")
        return fit

    def _text(self, text: str, limit: int, what: str) -> str:
        clean = text.replace("\0", r"\0")  # PostgreSQL cannot store it.
        if len(clean) <= limit:
            return clean
        self._note(f"shortened to MLflow's {limit} characters", what)
        return _marked(clean, text, limit)

    def _input(self, data: DatasetInput) -> DatasetInput:
        name = self._text(data.name, _INPUT_NAME, f"the name of the input {_brief(data.name)}")
        return DatasetInput(name, data.digest if len(data.digest) <= _INPUT_DIGEST else digest(data.digest), data.uri)

    def _note(self, what: str, item: str) -> None:
        self._changed[what][item] = None


def batches(entries: Sequence[Any], most: int) -> Iterator[list[Any]]:
    """Split MLflow's metrics, parameters or tags by their count and by the size of the request."""
    batch: list[Any] = []
    size = 0
    for entry in entries:
        own = len(json.dumps([entry.key, entry.value])) + _ENTRY_BYTES
        if len(batch) == most or size + own > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(entry)
        size += own
    if batch:
        yield batch


def check_experiment_name(name: str) -> None:
    """MLflow itself lets a longer one through, which its column on PostgreSQL and MySQL cannot hold."""
    if not name.strip() or len(name) > _EXPERIMENT:
        fix = "Give another with --mlflow-experiment."
        raise BadInput(f"The name of an MLflow experiment has 1 to {_EXPERIMENT} characters", fix=fix)


def check_model_name(name: str) -> None:
    if not name.strip() or len(name) > _MODEL or re.search("[/:]", name) or not _is_plain_path(name):
        fix = f"Give --register a name of 1 to {_MODEL} characters, without / or :."
        raise BadInput(f"MLflow cannot name a model {_brief(name)!r}", fix=fix)


def _is_plain_path(name: str) -> bool:
    """MLflow may use a name as a path, so it refuses one that could lead elsewhere."""
    return posixpath.normpath(name) == name and name != "." and not name.startswith(("..", "/"))


def _marked(text: str, original: str, limit: int) -> str:
    mark = f"-{digest(original)[:8]}"
    return text[: limit - len(mark)] + mark


def _brief(text: str) -> str:
    return text if len(text) <= _SHOWN else f"{text[: _SHOWN // 2]}...{text[-_SHOWN // 3 :]}"
