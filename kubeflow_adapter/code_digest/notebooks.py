"""A Jupyter notebook as the source of one Python module. It has the code cells and nothing else."""

import json
import linecache
import os
import re
import warnings
from typing import Any

from kubeflow_adapter.code_digest import magics
from kubeflow_adapter.errors import BadInput

SUFFIX = ".ipynb"
MAX_BYTES = 256 * 2**20
MAX_CODE = 8 * 2**20

_HEAD = ["# -*- coding: utf-8 -*-", ""]  # A cell's own such line must not count.
_CELL = "# The notebook's code cell "
_SUBMITS_VALUES = re.compile(r"(?s)(create_r\w*un\w*|run_pipeline|PipelineJob)\(.*(arguments|params|_values) *=")
_RIGHT_FILE = "Check that it is the right file."


def is_notebook(path: str) -> bool:
    return path.lower().endswith(SUFFIX)


def source_of(path: str) -> bytes:
    """A cell that is not Python raises its SyntaxError only when it is run."""
    name = os.path.basename(path)
    cells = _code_cells(_document(path, name), name)
    lines = [
        line
        for number, cell in enumerate(cells, 1)
        for line in (f"{_CELL}{number}", *_checked(cell, f"{name}, code cell {number}"), "")
    ]
    return "\n".join([*_HEAD, *lines]).encode()


def place_of(path: str, line: int) -> str:
    """A line of a loaded file, as its author counts. Cells have the numbers that Run All gives them."""
    earlier = linecache.getlines(path)[:line] if is_notebook(path) else []
    for distance, text in enumerate(reversed(earlier)):
        if text.startswith(_CELL):
            return f"code cell {text.removeprefix(_CELL).strip()}, line {distance}"
    return f"line {line}"


def _document(path: str, name: str) -> Any:
    if os.path.getsize(path) > MAX_BYTES:
        raise BadInput(f"{name} is larger than the limit of 256 MiB", fix="Clear its outputs, and save it again.")
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except RecursionError:
        raise BadInput(f"{name} is nested too deeply to be a notebook", fix=_RIGHT_FILE) from None
    except UnicodeDecodeError:
        raise BadInput(f"{name} is not UTF-8 text", fix="Save it as UTF-8.") from None
    except ValueError as error:
        has_conflict = re.search("^<{7} ", getattr(error, "doc", ""), re.MULTILINE)
        fix = "Resolve its merge conflict." if has_conflict else "Restore it, or save it again from Jupyter."
        raise BadInput(f"{name} is not JSON, as a notebook is ({error!s:.100})", fix=fix) from None


def _code_cells(document: Any, name: str) -> list[str]:
    if _at(document, "worksheets") is not None:
        fix = f"Convert it: jupyter nbconvert --to notebook --inplace {name}"
        raise BadInput(f"{name} has the notebook format of version 3 or earlier", fix=fix)
    if not isinstance(cells := _at(document, "cells"), list):
        raise BadInput(f"{name} is no notebook, since it has no list of cells", fix=_RIGHT_FILE)
    metadata = _at(document, "metadata")
    language = str(_at(metadata, "kernelspec", "language") or _at(metadata, "language_info", "name") or "python")
    if not re.search("python|pyspark", language, re.IGNORECASE):
        raise BadInput(f"{name} is for a kernel of {language:.40}, not of Python", fix="Name a Python notebook.")
    texts = []
    for number, cell in enumerate(cells, 1):
        kind, source = _at(cell, "cell_type"), _at(cell, "source")
        parts = source if isinstance(source, list) else [source]
        if not isinstance(kind, str) or (kind == "code" and not all(isinstance(part, str) for part in parts)):
            raise BadInput(f"Cell {number} of {name} lacks its type or its text", fix="Save it again from Jupyter.")
        if kind == "code" and (text := "".join(parts)).strip():
            texts.append("" if "skip-execution" in str(_at(cell, "metadata", "tags")) else text)
    if not texts:
        raise BadInput(f"{name} has no code cell", fix="Name the notebook that defines the pipeline.")
    if sum(map(len, texts)) > MAX_CODE:
        raise BadInput(f"The code of {name} is larger than the limit of 8 MiB", fix="Move its data into files.")
    return texts


def _checked(cell: str, place: str) -> list[str]:
    lines = magics.python_of(cell)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile("\n".join(lines), "", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = getattr(error, "msg", None) or str(error) or "it is nested too deeply"
        if _SUBMITS_VALUES.search(cell):  # To pass it over would be to run with other values than its author's.
            raise BadInput(f"{place}, submits the pipeline, and is not valid Python: {cause}", fix="Mend it.") from None
        return [*[""] * ((getattr(error, "lineno", None) or 1) - 1), f"raise SyntaxError({cause!r})"]
    return lines


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
