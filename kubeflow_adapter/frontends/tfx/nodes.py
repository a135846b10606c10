"""Between TFX's protos and our `Node`. It imports only the protos, and so does not load TensorFlow."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf import json_format
from tfx.proto.orchestration.executable_spec_pb2 import BeamExecutableSpec, PythonClassExecutableSpec
from tfx.proto.orchestration.pipeline_pb2 import InputSpec, PipelineNode

from kubeflow_adapter.code_digest import Code
from kubeflow_adapter.frontends.tfx import strategies, variables
from kubeflow_adapter.pipeline import Channel, Declaration, Input, Keyed, Node, Output, Role
from kubeflow_adapter.pipeline.binding import ValueOf
from kubeflow_adapter.store import names
from kubeflow_adapter.values import digest_bytes

# What a node is known to read from outside. The last two are also the parameters that hold the path.
EXAMPLES, QUERY, SCHEMA_FILE, IMPORTED = "examples", "query", "schema_file", "artifact_uri"

_ROLES = {names.RESOLVER: Role.RESOLVER, names.IMPORTER: Role.IMPORTER}


@dataclass(frozen=True)
class Definition:
    """A node's `definition`. The protos are never changed once they are here."""

    ir: PipelineNode
    executor: PythonClassExecutableSpec | BeamExecutableSpec | None = None  # Importers and Resolvers have none.
    driver: PythonClassExecutableSpec | None = None
    reads: str = ""
    packages_module_file: bool = False  # Whether TFX would pack its `module_file` into a wheel, as for a Trainer.

    @property
    def executor_path(self) -> str:
        return getattr(self.executor, "python_executor_spec", self.executor).class_path  # type: ignore[union-attr]


def node_of(definition: Definition, **known: Any) -> Node:
    """`known` has the fields of `Node` that the protos do not give."""
    ir = definition.ir
    held = {name: holder.field_value for name, holder in sorted(ir.parameters.parameters.items())}
    parameters = {name: getattr(value, kind) for name, value in held.items() if (kind := value.WhichOneof("value"))}
    outputs = {key: _output(spec.artifact_spec) for key, spec in ir.outputs.outputs.items()}
    is_transform = definition.packages_module_file and any(
        o.artifact_type == "TransformGraph" for o in outputs.values()
    )
    inputs = {
        key: Input(list(map(_channel, spec.channels)), is_transform and key == names.ANALYZER_CACHE_INPUT)
        for key, spec in sorted(ir.inputs.inputs.items())
    }
    role = _ROLES.get(ir.node_info.type.name, Role.COMPONENT)
    return Node(
        id=ir.node_info.id,
        role=role,
        type_name=ir.node_info.type.name,
        base_type=ir.node_info.type.base_type,
        upstream=list(ir.upstream_nodes),
        inputs=strategies.narrowed(inputs, ir.inputs),
        outputs=dict(sorted(outputs.items())),
        parameters=parameters,
        open_parameters=[name for name in held if name not in parameters],
        keyed=_keyed(definition, role, parameters),
        variables=variables.used_by(ir),
        cache=ir.execution_options.caching_options.enable_cache,
        retries=ir.execution_options.max_execution_retries,
        reads_data=definition.reads not in ("", QUERY),
        reads_query=definition.reads == QUERY,
        reads_code_from_disk=_has_workers(definition)
        or ("module_file" in held and not definition.packages_module_file),
        definition=definition,
        **known,
    )


def with_variables(node: Node, value_of: ValueOf) -> Node:
    ir = ir_of(node)
    variables.substitute(ir, value_of)
    kept = ("position", "json_parameters", "hyperparameters", "declared", "code")
    bound = node_of(dataclasses.replace(node.definition, ir=ir), **{name: getattr(node, name) for name in kept})
    return dataclasses.replace(bound, upstream=node.upstream)


def ir_of(node: Node) -> PipelineNode:
    """A copy of the node's proto, with the parameters that the node has now."""
    ir = PipelineNode()
    ir.CopyFrom(node.definition.ir)
    for name, value in node.parameters.items():
        variables.set_value(ir.parameters.parameters[name], value)
    return ir


def to_json(node: Node) -> dict[str, Any]:
    """The form in which a compiled task carries a node that has no values in it yet. It is part of format 1."""
    definition: Definition = node.definition
    protos = {"ir": definition.ir, "executor": definition.executor, "driver": definition.driver}
    written = {name: proto and json_format.MessageToDict(proto) for name, proto in protos.items()}
    for unused in ("contexts", "downstreamNodes"):
        written["ir"].pop(unused, None)
    code = {name: getattr(node.code, name) for name in ("entries", "notes", "files")}
    return written | {
        "declared": node.declared.stored(),
        "reads": definition.reads,
        "packages_module_file": definition.packages_module_file,
        "json_parameters": node.json_parameters,
        "hyperparameters": node.hyperparameters,
        "code": code,
    }


def from_json(written: Mapping[str, Any]) -> Node:
    def parsed(name: str, kind: Any) -> Any:
        return written[name] and json_format.ParseDict(written[name], kind(), ignore_unknown_fields=True)

    is_beam = "pythonExecutorSpec" in (written["executor"] or ())
    definition = Definition(
        parsed("ir", PipelineNode),
        parsed("executor", BeamExecutableSpec if is_beam else PythonClassExecutableSpec),
        parsed("driver", PythonClassExecutableSpec),
        written["reads"],
        written["packages_module_file"],
    )
    return node_of(
        definition,
        declared=Declaration(**written["declared"]),
        json_parameters=written["json_parameters"],
        hyperparameters=written["hyperparameters"],
        code=Code(**written["code"]),
    )


def _channel(channel: InputSpec.Channel) -> Channel:
    contexts = {query.type.name: query.name.field_value.string_value for query in channel.context_queries}
    return Channel(
        artifact_type=channel.artifact_query.type.name,
        producer=channel.producer_node_query.id,
        output=channel.output_key,
        searches_history=names.RUN not in contexts,
        pipeline=contexts.get(names.PIPELINE, ""),
    )


def _output(spec: Any) -> Output:
    return Output(spec.type.name, digest_bytes(spec.SerializeToString(deterministic=True))[:16])


def names_python_file(value: object) -> bool:
    """Whether the `module_file` of a component of the user's is what it would be for one of TFX's."""
    return isinstance(value, str) and value.endswith(".py")


def _keyed(definition: Definition, role: Role, parameters: Mapping[str, object]) -> dict[str, Keyed]:
    """Files count by their content, so the place of the checkout need not."""
    keyed = {}
    if definition.packages_module_file:
        keyed["module_file"] = Keyed.BY_FILE_NAME
    elif "module_file" not in parameters or names_python_file(parameters["module_file"]):
        keyed["module_file"] = Keyed.BY_RELATIVE_PATH
    if definition.reads == EXAMPLES:
        keyed["input_base"] = Keyed.BY_RELATIVE_PATH
    elif definition.reads == SCHEMA_FILE:
        keyed[SCHEMA_FILE] = Keyed.BY_RELATIVE_PATH
    elif role is Role.IMPORTER:
        keyed["reimport"] = Keyed.NOT_AT_ALL
    return keyed


def _has_workers(definition: Definition) -> bool:
    """Whether Beam runs the step's code in other processes, which import it from disk."""
    flags = " ".join(getattr(definition.executor, "beam_pipeline_args", ())).lower()
    return "multi_processing" in flags or ("runner" in flags and "direct" not in flags)
