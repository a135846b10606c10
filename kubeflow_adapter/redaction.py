"""Keep secrets out of the store and the logs: the values of `--env` and of secret variables, and passwords in URLs.

`hidden` leaves a mark that `revealed` can fill in again, if the value is given again. `scrubbed` is for good.
This file also runs as a program, which filters a step's output. So it imports only the standard library.
"""

import contextlib
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

SECRET_NAMES = "KUBEFLOW_ADAPTER_SECRETS"  # In a pod, it lists the variables that come from --secret.
CREDENTIALS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_SECURITY_TOKEN",
    "MINIO_ACCESS_KEY",
    "MINIO_SECRET_KEY",
)
"""However these are given, they count for no key and are written nowhere."""

SHORTEST = 4  # A shorter value would match by chance.

_PASSWORD = "<password>"
NAMES_A_SECRET = re.compile(r"(?i)pass|pwd|token|secret|key|cred")
_MARK = re.compile(r"<value of (\w+)>")
_IN_URL = re.compile(
    r"""(?P<before>://[^\s/:@?#\["']{0,200}(?P<mail>@[\w.-]+)?:)"""
    r"""(?P<password>[^\s/?#"'\\]{1,500}|(?(mail)(?!))(?!\d*[/?#])[^\s"'@\\]{1,500})(?=(?P<host>@(?!sha256:)[\w.\[-]*))"""
    r"""|(?P<query>://[^\s"']{1,500}?[?&;](?i:password|pwd)=)(?P<value>[^\s&;"'\\]+)"""
)

_variables: list[Mapping[str, str]] = []
_passwords: dict[str, str] = {}  # Each that this process has seen, by the rest of its login.


@contextlib.contextmanager
def hiding(variables: Mapping[str, str], texts: Iterable[str] = ()) -> Iterator[None]:
    """Within the block, these variables are secret. `texts` may have URLs with passwords."""
    learn([*texts, *variables.values(), *os.environ.values()])
    _variables.append(variables)
    try:
        yield
    finally:
        _variables.pop()


def learn(texts: Iterable[str]) -> None:
    for text in texts:
        without_passwords(text)


def secret_variables() -> dict[str, str]:
    """A short credential is spared: KFP's own key id is the word `minio`."""
    found = {name: value for name in CREDENTIALS if len(value := os.environ.get(name, "")) >= 8}
    found |= {name: os.environ.get(name, "") for name in re.split(r"[,\s]+", os.environ.get(SECRET_NAMES, ""))}
    return {name: value for name, value in {**found, **given_variables()}.items() if len(value) >= SHORTEST}


def given_variables() -> Mapping[str, str]:
    """Those of the innermost `hiding`."""
    return dict(*_variables[-1:])


def has_password(text: str) -> bool:
    return without_passwords(text) != text


def without_passwords(text: str) -> str:
    def hide(found: re.Match[str]) -> str:
        before, password = found["before"] or found["query"], found["password"] or found["value"]
        if password.startswith(("<", "$", "{", "*")) and password.endswith((">", "}", "*", "value")):
            return found[0]  # It only stands for one.
        _passwords[before + (found["host"] or "")] = password
        return before + _PASSWORD

    return _IN_URL.sub(hide, text)


def hidden(value: Any) -> Any:
    """For a JSON value, or a text that holds one."""
    variables = secret_variables()
    return _with_texts(value, lambda text: without_passwords(_replaced(text, variables, "<value of {}>", _as_is)))


def may_be_secret(name: str, value: str) -> bool:
    """Whether a variable should not be shown, by its name or by what it holds."""
    return bool(NAMES_A_SECRET.search(name)) or hidden(value) != value


def revealed(value: Any) -> Any:
    """A mark stays if its value is not known here."""

    def password(found: re.Match[str]) -> str:
        before = found["before"] or found["query"]
        is_mark = _PASSWORD in (found["password"], found["value"])
        return before + _passwords.get(before + (found["host"] or ""), _PASSWORD) if is_mark else found[0]

    def reveal(text: str) -> str:
        text = _MARK.sub(lambda found: os.environ.get(found[1], found[0]), text)
        return _IN_URL.sub(password, text) if _PASSWORD in text else text

    return _with_texts(value, reveal)


def lacking_in(value: Any) -> str:
    """What has to be given again for a value to be whole. It is empty if nothing has."""
    text = json.dumps(revealed(value), default=str)
    if mark := _MARK.search(text):
        return f"the variable {mark[1]}"
    return "the password of a URL" if re.search(rf":{_PASSWORD}@|={_PASSWORD}", text) else ""


def redacted(text: str, variables: Mapping[str, str]) -> str:
    """Each value gives way to its name, also where it is quoted."""
    return _replaced(text, variables, "${}", _forms_of)


def scrubbed(text: str, variables: Mapping[str, str] = {}) -> str:
    """For a log or a message."""
    return redacted(without_passwords(redacted(text, {**secret_variables(), **variables})), _bare_passwords())


def passwords_and_keys() -> dict[str, str]:
    """Of the secret variables, those that are more than settings. Only these are looked for within files."""
    given = given_variables()
    return {n: v for n, v in secret_variables().items() if len(v) >= 8 and (n not in given or NAMES_A_SECRET.search(n))}


def for_filter() -> dict[str, str]:
    """All that `scrubbed` would take out, for another process."""
    return {**_bare_passwords(), **secret_variables()}


def _bare_passwords() -> dict[str, str]:
    """One that is a word of its own login, as in postgres:postgres, is no secret."""
    found = {unquote(password) for login, password in _passwords.items() if password not in login}
    return {"PASSWORD" + "_" * number: password for number, password in enumerate(sorted(found)) if len(password) >= 6}


def _as_is(value: str) -> set[str]:
    return {value}


def _forms_of(value: str) -> set[str]:
    quoted = (
        repr(value),
        json.dumps(value),
        json.dumps(value, ensure_ascii=False),
        repr(value.encode(errors="replace"))[1:],
    )
    lines = [line for line in value.splitlines() if len(line) >= 16]  # A log is filtered line by line.
    for_urls = [quoting(value, safe=safe, errors="replace") for quoting in (quote, quote_plus) for safe in ("", "/")]
    return {
        value,
        shlex.quote(value).removeprefix("'").removesuffix("'"),
        *(q[1:-1] for q in quoted),
        *for_urls,
        *lines,
    }


def _replaced(text: str, variables: Mapping[str, str], mark: str, forms: Callable[[str], set[str]]) -> str:
    names = {form: name for name, value in variables.items() if len(value) >= SHORTEST for form in forms(value)}
    present = sorted((form for form in names if form in text), key=len, reverse=True)
    if not present:
        return text
    pattern = "|".join([_MARK.pattern, _PASSWORD, *map(re.escape, present)])
    return re.sub(pattern, lambda found: mark.format(names[found[0]]) if found[0] in names else found[0], text)


def _with_texts(value: Any, change: Callable[[str], str], in_keys: bool = False) -> Any:
    """The keys of the outermost mapping are names that we go by."""
    if isinstance(value, Mapping):
        items = ((change(key) if in_keys and len(key) >= 8 else key, item) for key, item in value.items())
        return {key: _with_texts(item, change, in_keys) for key, item in items}
    if isinstance(value, list):
        return [_with_texts(item, change, in_keys) for item in value]
    if not isinstance(value, str):
        return value
    if value.startswith(("{", "[", '"')):
        with contextlib.suppress(ValueError, RecursionError):
            changed = _with_texts(parsed := json.loads(value), change, in_keys=True)
            return value if changed == parsed else json.dumps(changed, ensure_ascii=False)
    return changed if (changed := change(value)) != value else value


def _filter() -> None:
    """The first line has the secrets. It goes on until the last process that can write to it has ended."""
    stream: Any = sys.stdin.buffer
    secrets, held = json.loads(stream.readline()), b""
    while True:
        more = stream.read1(2**16)
        held += more
        end = len(held) if not more or len(held) > 2**20 else max(held.rfind(b"\n"), held.rfind(b"\r")) + 1
        lines, held = held[:end].decode(errors="surrogateescape"), held[end:]
        with contextlib.suppress(OSError):  # A full disk must not end the step.
            os.write(1, without_passwords(redacted(lines, secrets)).encode(errors="surrogateescape"))
        if not more:
            return


if __name__ == "__main__":
    _filter()
