"""What a compiled task carries: its own node, and enough to find out without TensorFlow that it can be reused."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.cluster.carried import Carried
from kubeflow_adapter.pipeline.binding import Binding

ENV_VARIABLE = "KUBEFLOW_ADAPTER_ENV"

_FOLDER = "<project>"


@dataclass(frozen=True)
class CompiledTask(Carried):
    """It travels as an argument, and not in a variable."""

    name: str  # The pipeline's.
    root: str
    store: str | None
    setup: Mapping[str, Any]
    node: Mapping[str, Any]
    bindings: Sequence[Mapping[str, Any]]
    env_digest: str
    ancestors: Sequence[str] = ()
    skipped_in_trials: str | None = None
    memo: Mapping[str, Any] | None = None  # What the node's code digest was made from.
    final_status: Mapping[str, Sequence[str]] = field(default_factory=dict)  # An exit handler's parameters and nodes.
    retries: int = 0
    position: int = 0  # The node's place in the whole pipeline.

    def encode(self) -> str:
        return to_hex(self.fields())

    @classmethod
    def decode(cls, text: str) -> "CompiledTask":
        return cls.from_fields(from_hex(text))

    def bound(self) -> list[Binding]:
        return [Binding(**binding) for binding in self.bindings]


def to_hex(value: Any) -> str:
    """Hex, because KFP, Argo, Kubernetes and `kfp.local` each rewrite some piece of other text."""
    return zlib.compress(json.dumps(value, sort_keys=True).encode(), 9).hex()


def from_hex(text: str) -> Any:
    return json.loads(zlib.decompress(bytes.fromhex(text)))


def portable(value: Any, folder: str) -> Any:
    """Paths within the pipeline's folder become relative to it, since the image keeps it somewhere else."""
    inside = rf'(?<="){re.escape(json.dumps(folder)[1:-1])}(?=[/"\\])'
    return json.loads(re.sub(inside, _FOLDER, json.dumps(value))) if folder != "/" else value


def located(value: Any, folder: str) -> Any:
    """The reverse of `portable`, in the pod."""
    return json.loads(json.dumps(value).replace(f'"{_FOLDER}', json.dumps(folder)[:-1]))
