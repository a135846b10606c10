"""Which of a file's pipelines is meant, and which of its calls gives that pipeline its values."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.code_digest import Sources
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.frontends.kfp import spec as kfp_spec
from kubeflow_adapter.frontends.kfp.calls import Call, Heard, Verb
from kubeflow_adapter.frontends.scripts.inputs import plain


def pipeline_among(heard: Heard, home: Mapping[str, Any], name: str, known: Any, label: str) -> Any:
    """Of those that were made, the one with this name, or else the one that the file launches. It may be None.

    Args:
        known: What the reference would mean if the file launched nothing.
    """
    launched = [call.pipeline for call in heard.calls if call.pipeline in heard.made]
    if name:
        if kfp_spec.is_pipeline(named := home.get(name)):
            return named
        own = (p for p in reversed([*heard.made, *launched]) if p.pipeline_func is named or _name_of(p) == name)
        return next((p for p in own if p.pipeline_func is named or named is None), None)
    if known is not None and (not launched or known in launched):
        return known
    own = (made for made in heard.made if made.pipeline_func.__globals__ is home)
    found = {_name_of(pipeline): pipeline for pipeline in launched or own}
    if known is not None and _name_of(known) in found:  # A notebook has launched an earlier version of it.
        return known
    codes = (pipeline.pipeline_func.__code__ for pipeline in found.values())
    called = {word for code in codes for word in (*code.co_names, *code.co_freevars)}
    outermost = [word for word in found if word not in called] or list(found)
    if len(outermost) > 1 and known is None:
        raise BadInput(f"{label} has several pipelines: {listing(outermost)}", fix=f"Name one, as in {label}:NAME.")
    return found[outermost[0]] if len(outermost) == 1 else known


@dataclass(frozen=True)
class Choice:
    """The values for a pipeline. An empty name among them stands for any that are not known."""

    values: Mapping[str, Any]
    calls_before: int | None = None  # If they are those of a call that was made, how many came before it.
    is_one_of_several: bool = False
    passed_over: Call | None = None  # One that gives values, and that may be for this pipeline too.


def values_for(pipeline: Any, heard: Heard, unheard: Sequence[Call], was_stopped: bool) -> Choice:
    """A call that was made counts before one that only the source shows, and a later one before an earlier one."""
    if not was_stopped:  # A local run behind a flag is a test.
        unheard = [call for call in unheard if call.verb is not Verb.RUN_LOCALLY]
    best = foremost([call for call in (*heard.calls, *unheard) if is_for(pipeline, call)])
    positions = [number for number, call in enumerate(heard.calls) if any(call is own for own in best)]
    if positions and not was_stopped:
        best = best[: len(positions)]
    unsure = (call for call in (*heard.calls, *unheard) if call.values)
    is_settled = bool(best) and best[0].verb is Verb.SUBMIT
    other = next((call for call in unsure if not is_settled and is_for(pipeline, call) is None), None)
    if not best:
        return Choice({}, passed_over=other)
    differ = any(plain(call.values)[0] != plain(best[0].values)[0] for call in best)
    if positions and (len(best) == len(positions) or not heard.is_notebook):
        return Choice(heard.calls[positions[-1]].values, positions[-1], differ, other)
    if differ and not heard.is_notebook:  # They may be the branches of an `if`.
        return Choice({"": None}, passed_over=other)
    return Choice(best[-1].values, None, differ, other)


def is_for(pipeline: Any, call: Call) -> bool | None:
    """None if there is no telling which pipeline the call is for."""
    if call.pipeline is not None:  # A factory makes a new object at each call.
        return call.pipeline is pipeline or _origin_of(call.pipeline) == _origin_of(pipeline)
    if os.path.isfile(call.package):
        with contextlib.suppress(BadInput, LookupError):
            return kfp_spec.of_file(call.package, Sources()).name == kfp_spec.of_object(pipeline).name
    return None if set(call.values) <= {"", *(pipeline.component_spec.inputs or ())} else False


def foremost(calls: Sequence[Call]) -> list[Call]:
    """Those of the kind that counts most. A run with `kfp.local` is often only a trial of the real one."""
    verb = min((call.verb.value for call in calls if call.verb is not Verb.UPLOAD), default=None)
    return [call for call in calls if call.verb.value == verb]


def _name_of(pipeline: Any) -> str:
    return pipeline.pipeline_func.__name__


def _origin_of(pipeline: Any) -> object:
    function = getattr(pipeline, "pipeline_func", None)
    return (id(function.__code__), pipeline.name) if function else id(pipeline)
