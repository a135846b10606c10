"""`--env` and `--env-file`: one meaning for every command."""

import contextlib
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from dotenv.parser import parse_stream

from kubeflow_adapter import identity
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.files import read_text
from kubeflow_adapter.redaction import CREDENTIALS, scrubbed
from kubeflow_adapter.values import texts_in

OWN_PREFIX = "KUBEFLOW_ADAPTER_"
GPUS = "CUDA_VISIBLE_DEVICES"
LOG_VARIABLE = OWN_PREFIX + "LOG"  # In a Job's pod, the file under the root that keeps its output.
MAX_VALUE_BYTES = 32 * 1024

_CREDENTIAL_FILES = (
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

Value = TypeVar("Value")
# The name has to end so: `max_tokens`, `key_column` and `secret_name` are settings.
_SECRET = re.compile(r"(?i).*(pass(word|wd|phrase)|pwd|secret|token|credentials?|(api|access|secret|private).?key)")
_SHORTEST_SECRET = 6


def parse(entries: Iterable[str] = (), files: Iterable[str | Path] = ()) -> dict[str, str]:
    """Combine env files, then `K=V` entries. The last of a name wins."""
    variables: dict[str, str] = {}
    for path in files:
        variables |= _read_file(path)
    for position, entry in enumerate(entries, 1):
        name, equals, value = entry.partition("=")
        if not equals:
            # What is not plainly a name may be a value, as in TOKEN:secret.
            shown = repr(name) if re.fullmatch(r"[A-Z_][A-Z0-9_]*", name) else f"entry {position}"
            raise BadInput(f"--env {shown} has no '='. Write NAME=VALUE, or NAME= for an empty value.")
        if not name:
            raise BadInput(f"--env entry {position} has no name before its '='. Write NAME=VALUE.")
        variables[name] = value
    return checked(variables)


def checked(variables: Mapping[str, str]) -> dict[str, str]:
    """The variables, sorted by name. A refusal names the entry, never its value."""
    for name, value in variables.items():
        if not _NAME.fullmatch(name):
            raise BadInput(f"{name!r} is not a variable name. Use letters, digits and underscores, and no digit first.")
        if name in identity.VARIABLES or name.startswith(OWN_PREFIX):
            raise BadInput(f"The variable {name} is reserved: it is set for you. Remove it, or rename it.")
        if not isinstance(value, str) or re.search("[\0\ud800-\udfff]", value):
            raise BadInput(f"The value of {name} must be UTF-8 text without NUL. Encode it, as base64 say.")
        if len(value.encode()) > MAX_VALUE_BYTES:
            raise BadInput(f"The value of {name} is over the limit of 32 KiB. Pass a file's path instead.")
    return dict(sorted(variables.items()))


@contextlib.contextmanager
def applied(variables: Mapping[str, str]) -> Iterator[None]:
    """Set variables in this process for the length of a block."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def secrets_in(values: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """By the name of the input or the key, or else by that of the variable that it came from."""
    variables = {n: v for n, v in os.environ.items() if _SECRET.fullmatch(n) and n not in ("PWD", "OLDPWD")}
    for name, value in values.items():
        if isinstance(value, dict):
            yield from ((re.sub(r"\W", "_", f"{name}_{key}"), secret) for key, secret in secrets_in(value))
            continue
        for number, text in enumerate(texts_in(value)):
            within = {n: v for n, v in variables.items() if len(v) >= _SHORTEST_SECRET and v in text}
            is_secret = _SECRET.fullmatch(name) and len(text) >= _SHORTEST_SECRET and not os.path.exists(text)
            yield from (within or ({re.sub(r"\W", "_", name) + "_" * number: text} if is_secret else {})).items()


def credential_files() -> list[str]:
    """Those that a variable names. A step's own client may read them."""
    return [os.path.abspath(path) for name in _CREDENTIAL_FILES if os.path.isfile(path := os.environ.get(name, ""))]


def without_credentials(variables: Mapping[str, Value]) -> dict[str, Value]:
    return {name: value for name, value in variables.items() if name not in CREDENTIALS}


def refuse_credentials(variables: Iterable[str]) -> None:
    """For the variables that are to be written into a manifest or a compiled pipeline."""
    if name := next((name for name in variables if name in CREDENTIALS), None):
        fix = f"Put it in a Secret, and give --secret {name}=SECRET/KEY."
        raise BadInput(f"--env {name} would be readable in the YAML", fix=fix)


def endpoint_warnings(variables: Iterable[str]) -> list[str]:
    """For the variables that every task is to get."""
    if "AWS_ENDPOINT_URL" not in variables:
        return []
    return ["AWS_ENDPOINT_URL sends the tasks' calls to every AWS service there. For S3 alone, use AWS_ENDPOINT_URL_S3"]


@contextlib.contextmanager
def kept_out_of_errors(variables: Mapping[str, str]) -> Iterator[None]:
    """An error of ours may quote one of the user's, which may quote a value."""
    try:
        yield
    except AdapterError as error:
        if (message := scrubbed(str(error), variables)) == str(error):
            raise
        error.args, error.cause = (message,), scrubbed(error.cause, variables)
        raise error from None


def _read_file(path: str | Path) -> dict[str, str]:
    variables = {}
    for line in parse_stream(io.StringIO(read_text(path))):
        written = line.original.string
        number = line.original.line + written[: len(written) - len(written.lstrip())].count("\n")
        if line.error or (line.key is not None and line.value is None):
            raise BadInput(f"{path}, line {number} is not NAME=VALUE. Check its '=' and its quotes.")
        if line.key is not None and line.value is not None:
            variables[line.key] = line.value
    try:
        return checked(variables)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
