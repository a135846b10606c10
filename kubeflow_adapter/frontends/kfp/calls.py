"""The calls by which a file makes, compiles and submits KFP pipelines, as they are heard while it loads."""

import contextlib
import enum
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.cache.watching import callers
from kubeflow_adapter.frontends.stand_in import subject_of

Place = tuple[str, int]  # A file and a line.


class Verb(enum.Enum):
    """In the order in which their values count."""

    SUBMIT = enum.auto()
    RUN_LOCALLY = enum.auto()
    COMPILE = enum.auto()
    UPLOAD = enum.auto()


@dataclass(frozen=True)
class Form:
    """Where a call has its pipeline, its compiled file and its values: by keyword, and by position after `self`."""

    verb: Verb
    pipeline: tuple[str, int] | None = None
    package: tuple[str, int] | None = None
    values: tuple[str, int] | None = None

    def parts(self, arguments: Sequence[Any], keywords: Mapping[Any, Any]) -> list[Any]:
        given = {**dict(enumerate(arguments)), **keywords}
        return [part and given.get(part[0], given.get(part[1])) for part in (self.pipeline, self.package, self.values)]


FORMS = {
    "compile": Form(Verb.COMPILE, ("pipeline_func", 0), ("package_path", 1), ("pipeline_parameters", -1)),
    "create_run_from_pipeline_func": Form(Verb.SUBMIT, ("pipeline_func", 0), None, ("arguments", 1)),
    "create_run_from_pipeline_package": Form(Verb.SUBMIT, None, ("pipeline_file", 0), ("arguments", 1)),
    "run_pipeline": Form(Verb.SUBMIT, ("pipeline_id", 4), ("pipeline_package_path", 2), ("params", 3)),
    "create_recurring_run": Form(Verb.SUBMIT, ("pipeline_id", 11), ("pipeline_package_path", 10), ("params", 9)),
    "PipelineJob": Form(Verb.SUBMIT, None, ("template_path", 1), ("parameter_values", 4)),
    "from_pipeline_func": Form(Verb.SUBMIT, ("pipeline_func", 0), None, ("parameter_values", 1)),
    "upload_pipeline": Form(Verb.UPLOAD, None, ("pipeline_package_path", 0)),
    "upload_pipeline_version": Form(Verb.UPLOAD, None, ("pipeline_package_path", 0)),
    "upload_pipeline_from_pipeline_func": Form(Verb.UPLOAD, ("pipeline_func", 0)),
    "upload_pipeline_version_from_pipeline_func": Form(Verb.UPLOAD, ("pipeline_func", 0)),
}


@dataclass(frozen=True)
class Call:
    """One call that was made, or that the source shows."""

    verb: Verb
    pipeline: Any  # None if it is not known.
    package: str  # The absolute path of its compiled file, if it has one.
    values: Mapping[str, Any]
    places: Sequence[Place]  # The lines that led to it, innermost first.


@dataclass
class Heard:
    """What one load has done so far."""

    is_notebook: bool = False
    is_rehearsal: bool = False  # Whether this is the process that can change nothing.
    made: list[Any] = field(default_factory=list)  # Each that `dsl.pipeline` gave.
    calls: list[Call] = field(default_factory=list)
    written: dict[str, bytes] = field(default_factory=dict)  # The files that it has only in memory, by path.

    def add(self, verb: Verb, pipeline: Any, package: Any, values: Any) -> Call:
        path = os.path.abspath(package) if isinstance(package, str | os.PathLike) else ""
        pipeline = subject_of(pipeline) or (pipeline if hasattr(type(pipeline), "pipeline_spec") else None)
        given = dict(values) if isinstance(values, Mapping) else {} if values is None else {"": values}
        places = [(frame.f_code.co_filename, frame.f_lineno) for frame in callers.frames() if callers.is_users(frame)]
        self.calls.append(call := self.completed(Call(verb, pipeline, path, given, places)))
        return call

    def completed(self, call: Call) -> Call:
        """A compiled file stands for the pipeline that was last compiled to it, and has the values given then."""
        # A copy of it in a bucket has only its name.
        part: Callable[[str], str] = os.path.basename if ":/" in call.package else str
        compiled = [c for c in self.calls if c.verb is Verb.COMPILE and c.package]
        compiled = [c for c in compiled if part(c.package) == part(call.package)]
        if call.verb is Verb.COMPILE or not compiled:
            return call
        return Call(call.verb, compiled[-1].pipeline, call.package, {**compiled[-1].values, **call.values}, call.places)


_hearing: list[Heard] = []


@contextlib.contextmanager
def hearing(heard: Heard) -> Iterator[None]:
    _hearing.append(heard)
    try:
        yield
    finally:
        _hearing.pop()


def heard_now() -> Heard:
    """Outside of loading, nobody keeps it."""
    return _hearing[-1] if _hearing else Heard()
