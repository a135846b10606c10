"""Everything that can change a step's result, under names that a person would recognise."""

import json
import os
from collections.abc import Iterator
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.cache import contents
from kubeflow_adapter.cache.external_data import ExternalData
from kubeflow_adapter.code_digest import libraries
from kubeflow_adapter.pipeline import Keyed, Node, Plan, env
from kubeflow_adapter.pipeline.binding import HYPERPARAMETERS
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.store import Artifacts, Parts, names
from kubeflow_adapter.values import digest, to_json

_LONGEST_SHOWN = 1000


def parts_of(plan: Plan, setup: Setup, node: Node, inputs: Artifacts, data: ExternalData) -> Parts:
    variables = {name: os.environ.get(name) for name in node.declared.env} | dict(setup.env)
    # The key has only a mark for a secret among the parameters, so its digest has to count here.
    secrets = redaction.given_variables().items()
    given = {name: value for name, value in secrets if any(value in str(text) for text in node.parameters.values())}
    variables = env.without_credentials({**given, **variables})
    return {
        "parameters": dict(parameters_of(plan, node)),
        "code": {**node.code.entries, **node.late_code},
        "data": data.digests,
        "environment": {} if node.is_resolver else {name: digest(name, value) for name, value in variables.items()},
        "inputs": dict(_inputs_of(plan, node, inputs)),
        "outputs": {key: f"{output.artifact_type} {output.signature}" for key, output in node.outputs.items()}
        | ({"printed metrics": digest(node.printed.names, node.printed.formats)} if node.printed else {}),
        "tfx": libraries.platform(),
        "pipeline": {"name": plan.name, "root": plan.root, "node": plan.node_id_of(node.id)},
    }


def parameters_of(plan: Plan, node: Node) -> Iterator[tuple[str, str]]:
    for name, value in redaction.hidden(node.stored_parameters()).items():
        keyed = node.keyed.get(name)
        if keyed is Keyed.BY_FILE_NAME:
            yield name, _shown(os.path.basename(value))
        elif keyed is Keyed.BY_RELATIVE_PATH:
            yield name, _shown(plan.relative(value))
        elif keyed is Keyed.NOT_AT_ALL:
            continue
        elif name in node.json_parameters and isinstance(value, str) and value:
            yield from _flattened(name, json.loads(value))
        else:
            yield name, _shown(value)
    for name, value in redaction.hidden(node.hyperparameters).items():
        yield f"{HYPERPARAMETERS}.{name}", _shown(value)


def _flattened(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Give each leaf an entry of its own, so that `why` can name `train_args.num_steps`."""
    if not (value and isinstance(value, dict)) or list(value) != sorted(value):  # A step can see the order.
        yield name, _shown(value)
        return
    for key, item in value.items():
        yield from _flattened(f"{name}.{key if key.isidentifier() else to_json(key)}", item)


def _shown(value: Any) -> str:
    """Text has no quotes, unless it would then read as another value. So no two values look alike."""
    is_bare = isinstance(value, str) and (value[:1].isalpha() or value[:1] == "/") and value.isprintable()
    text = value if is_bare and value not in ("true", "false", "null", "NaN", "Infinity") else json.dumps(value)
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:100]}... {digest(text)}"


def _inputs_of(plan: Plan, node: Node, inputs: Artifacts) -> Iterator[tuple[str, str]]:
    """A Resolver hands on the very artifacts that it is given, and lineage must show which very model is served."""
    by_id = node.is_resolver or node.touches_production
    for key, members in inputs.items():
        counted = [a for a in members if by_id or a.type != names.PARAMETER]  # Its value is among the parameters.
        if counted and not node.inputs[key].only_for_speed:
            producers = " and ".join(sorted(set(map(plan.node_id_of, node.inputs[key].producers))))
            values = (str(artifact.id) if by_id else contents.of_artifact(artifact) for artifact in counted)
            yield f"{key} from {producers}" if producers else key, ",".join(values)
