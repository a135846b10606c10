"""The values that a file submits its pipeline with, as defaults for its inputs, and what the user is told."""

import enum
import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.frontends.kfp import flattening
from kubeflow_adapter.frontends.kfp.spec import PipelineSpec
from kubeflow_adapter.frontends.stand_in import UNKNOWN
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.pipeline.arguments import converted
from kubeflow_adapter.pipeline.binding import TYPES
from kubeflow_adapter.runtime.front_end import OwnValues
from kubeflow_adapter.values import as_text, texts_in


@dataclass(frozen=True)
class Launch:
    """A pipeline, with what its file gives it."""

    spec: PipelineSpec
    label: str
    values: Mapping[str, Any] = field(default_factory=dict, repr=False)
    unknown: Sequence[str] = ()  # The inputs whose values could not be learned. An empty name stands for any.
    why_unknown: str = ""
    doubts: Sequence[str] = ()
    read: Sequence[str] = ()  # The files that went into it, and that loading itself did not read.
    modules: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    written: Mapping[str, bytes] = field(default_factory=dict, repr=False)  # By a notebook, and only in memory.

    def own_values(self, given: Collection[str]) -> OwnValues:
        """`given` are the inputs that the user has other values for."""
        accepted = self.spec.pipeline["root"].get("inputDefinitions", {}).get("parameters", {})
        values, doubts = {}, list(self.doubts)
        for name, value in self.values.items():
            kind = flattening.TYPES.get(accepted.get(name, {}).get("parameterType", ""), "any")
            if name not in accepted:
                doubts.append(f"{self.label} gives a value for {name}, which is no input of its pipeline")
            elif _fits(value, kind):
                values[name] = value
            elif name not in given:
                doubts.append(f"the value that {self.label} gives for {name} is no {kind}, so it is not used")
        lacking = [n for n in accepted if n not in {*given, *values} and (n in self.unknown or "" in self.unknown)]
        if lacking:
            doubts.append(
                f"what {self.label} gives its pipeline for {listing(lacking)} is not known, since {self.why_unknown}. "
                "Defaults stand in, unless you give --param"
            )
        if UNKNOWN in str(self.spec.pipeline):
            doubts.append(f"the pipeline has {UNKNOWN} in place of what a command or a service would give {self.label}")
        self._check_written(values)
        redaction.learn(texts_in(values))
        used = [f"{n}={as_text(v)}" if isinstance(v, int | float) else n for n, v in values.items() if n not in given]
        notes = [f"the values that {self.label} gives its own run are used: {listing(used)}"] if used else []
        return OwnValues(values, notes, doubts, dict(env.secrets_in(values)), self.read)

    def _check_written(self, values: Mapping[str, Any]) -> None:
        """A step reads the disk."""
        texts = " ".join(texts_in([dict(self.spec.pipeline), dict(values)]))
        for path, content in ((Path(path), content) for path, content in self.written.items()):
            is_named = path.suffix != ".py" and re.search(rf"(?<![\w.-]){re.escape(path.name)}(?![\w.-])", texts)
            if is_named and path.is_file() and path.read_bytes().rstrip() != content.rstrip():
                cause = f"A step names {path.name}, which is not as a %%writefile cell of {self.label} has it"
                raise BadInput(cause, fix="Run that cell in Jupyter, since loading overwrites no file.")


def plain(values: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Those that are known, as JSON has them, and the names of the others. None leaves an input at its default."""
    known, unknown = {}, []
    for name, value in values.items():
        try:
            text = json.dumps(value, default=_as_json)
        except (TypeError, ValueError, RecursionError):
            text = UNKNOWN
        if UNKNOWN in text or name in ("", UNKNOWN):
            unknown.append("" if name == UNKNOWN else str(name))
        elif value is not None:
            known[str(name)] = json.loads(text)
    return known, unknown


def _as_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, enum.Enum | Mapping):
        return value.value if isinstance(value, enum.Enum) else dict(value)
    return value.tolist() if hasattr(type(value), "tolist") else UNKNOWN


def _fits(value: Any, kind: str) -> bool:
    try:
        converted(value, TYPES[kind], "")
    except BadInput:
        return False
    return True
