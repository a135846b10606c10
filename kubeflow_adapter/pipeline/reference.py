"""A reference names a pipeline, as `file.py:name`, `module:name`, `file.py`, `file.ipynb` or `file.yaml`."""

import importlib.machinery
import importlib.util
import os
from dataclasses import dataclass, field

from kubeflow_adapter.code_digest import import_root, is_source
from kubeflow_adapter.errors import BadInput


@dataclass(frozen=True)
class Pickled:
    """Stands in for a reference, for a pipeline that no file defines. `frontends/pickling.py` makes and reads it."""

    label: str
    folder: str
    content: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.label


def reference_to(value: object) -> str | None:
    """None unless it is a function, or a `@dsl.pipeline`, at the top level of a file."""
    if function := getattr(value, "pipeline_func", None):
        return reference_to(function) if function.__globals__.get(function.__qualname__) is value else None
    code, name = getattr(value, "__code__", None), getattr(value, "__qualname__", "")
    is_in_file = code is not None and getattr(value, "__globals__", {}).get("__file__") and name.isidentifier()
    return f"{code.co_filename}:{name}" if code and is_in_file else None


def split(reference: str) -> tuple[str, str]:
    """Check what can be checked without importing. Gives the file or module, and the name, which may be empty."""
    where, name = _parts(reference)
    if not (where and (name.isidentifier() or where == reference)):
        raise BadInput(f"{reference!r} names no pipeline. Write FILE.py:NAME, MODULE:NAME, or a compiled FILE.yaml.")
    if is_file(where) and not os.path.isfile(where):
        raise BadInput(f"There is no file {where}. Check the path in {reference}.")
    return where, name


def program_name(reference: str) -> str:
    """What the pipeline's file finds in `sys.argv[0]`."""
    where, _ = _parts(reference)
    return os.path.abspath(where) if is_file(where) else where


def is_file(where: str) -> bool:
    return is_source(where) or is_compiled(where) or os.sep in where


def is_compiled(reference: object) -> bool:
    """Whether it names a file that KFP's compiler wrote."""
    return isinstance(reference, str) and reference.lower().endswith((".yaml", ".yml", ".json"))


def folder_of(reference: str | None) -> str:
    """The folder that a pod's image has the pipeline's source in."""
    where, _ = _parts(reference or "")
    if not where:
        return os.getcwd()
    file = _file_of(where)
    if file is None:
        raise BadInput(
            f"This image lacks the pipeline's code: there is no {where} in {os.getcwd()}. "
            "Copy the project into the image's working folder, as the Dockerfile from `init` does."
        )
    return str(import_root(file))


def _parts(reference: str) -> tuple[str, str]:
    where, _, name = reference.rpartition(":")
    return (reference, "") if is_source(reference) or is_compiled(reference) else (where, name)


def _file_of(where: str) -> str | None:
    if is_file(where):
        return os.path.abspath(where) if os.path.isfile(where) else None
    top = where.partition(".")[0]
    spec = importlib.machinery.PathFinder.find_spec(top, [os.getcwd()]) or importlib.util.find_spec(top)
    if spec is None:
        return None
    return spec.origin or os.path.abspath("namespace")  # A namespace package has no file of its own.
