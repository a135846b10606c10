"""Turn an error in the user's code into one line that names the place in their files."""

import contextlib
import os
import traceback
from collections.abc import Iterator

from kubeflow_adapter.code_digest import is_source
from kubeflow_adapter.code_digest.libraries import is_editable
from kubeflow_adapter.code_digest.notebooks import place_of
from kubeflow_adapter.errors import AdapterError, BadInput


@contextlib.contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Report an error within the block as bad input. `doing` opens the message: "Importing model.py"."""
    try:
        yield
    except AdapterError:
        raise
    except (Exception, SystemExit) as error:
        raise BadInput(f"{doing} failed: {describe(error)}") from error


def describe(error: BaseException) -> str:
    if isinstance(error, AdapterError):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_source(frame.filename)]
    theirs = [frame for frame in frames if is_editable(os.path.abspath(frame.filename))]
    place = f" ({theirs[-1].filename}, {place_of(theirs[-1].filename, theirs[-1].lineno or 0)})" if theirs else ""
    return f"{type(error).__name__}: {error}".removesuffix(": ") + place
