"""`declare`: what a step depends on, or does, that its code does not show."""

import functools
import json
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from kubeflow_adapter import identity
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.pipeline.plan import Declaration
from kubeflow_adapter.values import Duration, seconds_in, to_json

Component = TypeVar("Component")

_ATTRIBUTE = "kubeflow_adapter_declaration"
_VARIABLE = "KUBEFLOW_ADAPTER_DECLARATION"
_DEPLOYS_VARIABLE = "KUBEFLOW_ADAPTER_DEPLOY"  # For a KFP pipeline that imports nothing of ours.


def declare(
    component: Component,
    *,
    env: str | Iterable[str] = (),
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    reuse: bool | None = None,
    side_effects: bool = False,
    max_age: Duration | None = None,
) -> Component:
    """Describe a step, or every step of one component, and return it. Stock TFX and KFP ignore this.

    Args:
        component: In TFX, a component or its class. In KFP, a task or its component.
        env: Variables that the step reads. Their digests join its key.
        files: Files, folders or globs that it reads. Their contents join its key.
        reuse: False runs it in every run. True trusts its stored result for good, even if it is a source.
        side_effects: True keeps it, and all that follows it, out of trials, until `promote`.
        max_age: Such as `12h`. Its stored result is trusted for that long, and no longer.
    """
    variables = (env,) if isinstance(env, str) else tuple(env)
    paths = tuple(os.fspath(path) for path in ([files] if isinstance(files, str | os.PathLike) else files))
    if reserved := sorted(set(variables) & set(identity.VARIABLES)):
        raise BadInput(f"{reserved[0]} is identity, which is in no key. Take TrialContext's output as an input.")
    seconds = seconds_in(max_age) if max_age is not None else math.inf if reuse else None
    if seconds is not None and not (seconds >= 0 and reuse is not False):
        raise BadInput("max_age must not be negative, and cannot go with reuse=False. Change one of them.")
    declared = Declaration(variables, paths, reuse is None or bool(reuse), side_effects, seconds)
    if hasattr(component, "component_spec") and type(component).__module__.startswith("kfp."):
        _declare_in_variable(component, declared)
    else:
        setattr(component, _ATTRIBUTE, _merged(vars(component).get(_ATTRIBUTE, Declaration()), declared))
    return component


def declaration_in(variables: Mapping[str, str]) -> tuple[Declaration, dict[str, str]]:
    """What the variables of a KFP task declare, and the rest of them."""
    rest = dict(variables)
    fields = {n: tuple(v) if isinstance(v, list) else v for n, v in json.loads(rest.pop(_VARIABLE, "{}")).items()}
    deploys = rest.pop(_DEPLOYS_VARIABLE, "false").lower() not in ("false", "0", "no")
    return _merged(Declaration(**fields), Declaration(side_effects=deploys)), rest  # type: ignore[arg-type]


def _declare_in_variable(given: Any, declared: Declaration) -> None:
    """A variable is all that KFP carries into the compiled YAML for us."""
    is_task = hasattr(given, "set_env_variable")
    container = given.container_spec if is_task else given.component_spec.implementation.container
    if container is None:
        raise BadInput(f"{given.name} is a pipeline or an importer, which cannot be declared. Declare its tasks.")
    before, _ = declaration_in(container.env or {})
    container.env = {**(container.env or {}), _VARIABLE: to_json(_merged(before, declared).stored())}


def declaration_of(component: object) -> Declaration:
    """All that was declared of a component and of its classes, in whatever order."""
    holders = [*reversed(type(component).__mro__), component]
    return functools.reduce(_merged, (vars(holder).get(_ATTRIBUTE, Declaration()) for holder in holders))


def _merged(first: Declaration, second: Declaration) -> Declaration:
    reuse, side_effects = first.reuse and second.reuse, first.side_effects or second.side_effects
    max_age = min((age for age in (first.max_age, second.max_age) if age is not None), default=None)
    return Declaration(first.env + second.env, first.files + second.files, reuse, side_effects, max_age)
