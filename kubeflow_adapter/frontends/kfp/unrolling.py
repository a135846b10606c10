"""Turn a node into its steps, with every value in place, once the nodes before it have ended."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.files import absolute
from kubeflow_adapter.frontends.kfp import expressions as e, nodes
from kubeflow_adapter.frontends.kfp.evaluation import MAX_ITEMS, Absent, Evaluator, listed
from kubeflow_adapter.frontends.kfp.nodes import Definition
from kubeflow_adapter.pipeline import Input, Node, Role
from kubeflow_adapter.pipeline.binding import ValueOf
from kubeflow_adapter.runtime.front_end import Progress, Skip

_NOT_BEGUN = Progress("", lambda _: None, {})
_KNOWN_EARLY = (e.Constant, e.PipelineInput, e.Text, e.OneOf)
_FAULTS = (AdapterError, TypeError, ValueError)  # As from comparing a text with a number.


def with_variables(node: Node, value_of: ValueOf) -> Node:
    """The inputs that need no more than the pipeline's own get their values now, so that a dry run can show them."""
    definition: Definition = node.definition
    variables = {variable.name: value_of(variable) for variable in node.variables}
    evaluator, values = Evaluator(node.id, "", variables, _NOT_BEGUN), {}
    for name, expression in definition.parameters.items():
        if all(isinstance(part, _KNOWN_EARLY) for part in expression.parts()):
            try:
                values[name] = evaluator.value(expression)
            except Absent:
                values[name] = definition.default_of(name)
    later = {name: expression for name, expression in definition.parameters.items() if name not in values}
    definition = dataclasses.replace(definition, parameters=later, variables=variables)
    return nodes.with_values(dataclasses.replace(node, variables=(), definition=definition), values)


def steps_of(node: Node, root: str, progress: Progress) -> list[Node]:
    steps = []
    for step in _unrolled(node, node.definition.within, Evaluator(node.id, root, node.definition.variables, progress)):
        steps.append(step)
        if len(steps) > MAX_ITEMS:
            return [_held(node, node.id, AdapterError(f"Its loops have more than the limit of {MAX_ITEMS:,} items."))]
    return steps


def _unrolled(node: Node, within: Sequence[e.Condition | e.Loop], evaluator: Evaluator) -> Iterator[Node]:
    try:
        if not within:
            yield _resolved(node, evaluator)
        elif isinstance(within[0], e.Condition):
            if reason := evaluator.why_false(within[0]):
                raise Skip(reason)
            yield from _unrolled(node, within[1:], evaluator)
        elif iterations := evaluator.iterations(within[0]):
            yield from (step for inner in iterations for step in _unrolled(node, within[1:], inner))
        else:
            raise Skip("its loop has no items")
    except Absent as absent:
        yield _held(node, evaluator.step, AdapterError(f"It lacks a value, because {absent}."))
    except (Skip, *_FAULTS) as obstacle:
        yield _held(node, evaluator.step, obstacle)


def _resolved(node: Node, evaluator: Evaluator) -> Node:
    definition: Definition = node.definition
    task, values, inputs = definition.task, dict[str, Any](), dict[str, Input]()
    for name, expression in {**definition.parameters, **definition.artifacts}.items():
        own, is_artifact = dataclasses.replace(evaluator, used=[]), name in definition.artifacts
        try:
            value = own.value(expression)
        except Absent:
            if not task.inputs("artifacts" if is_artifact else "parameters").get(name, {}).get("isOptional"):
                raise
            value = [] if is_artifact else definition.default_of(name)
        if is_artifact:
            inputs[name] = Input(listed(value))
        else:
            values[name] = value
            inputs |= {name: Input(list(dict.fromkeys(own.used)))} if own.used else {}
    step = nodes.with_values(dataclasses.replace(node, id=evaluator.step, inputs=inputs), values)
    if node.role is Role.IMPORTER:
        step = step.with_parameters({nodes.URI: absolute(str(step.parameters[nodes.URI]))})
    return step


def _held(node: Node, step: str, obstacle: Exception) -> Node:
    return dataclasses.replace(
        node, id=step, inputs={}, definition=dataclasses.replace(node.definition, obstacle=obstacle)
    )
