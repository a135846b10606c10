"""Open MLflow's client so that it fails soon, prints nothing, and never shows a password."""

import contextlib
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.pipeline import env

if TYPE_CHECKING:
    from mlflow import MlflowClient

# MLflow's own defaults wait for many minutes on a server that is away. The user's variables win over these.
_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
}
_FIRST_SECONDS = 8
_FIRST_CONTACT = {"MLFLOW_HTTP_REQUEST_TIMEOUT": str(_FIRST_SECONDS), "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
# MLflow would print a link to each run, with the password in it.
_QUIET = {"MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true"}

_CREDENTIALS = re.compile(r"(?P<scheme>[\w+.-]+://)?(?P<user>[^/:]*)(:(?!//)(?P<password>.*))?@", re.DOTALL)
_SECRET_OPTION = re.compile(r"[?&;][^=&;]*(?:pass|pwd|secret|token|odbc_connect)[^=&;]*=([^&;]+)", re.IGNORECASE)
_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_TIMEOUT_OPTIONS = {  # Each driver has its own names, and refuses the others.
    "psycopg": ["connect_timeout"],
    "psycopg2": ["connect_timeout"],
    "pg8000": ["timeout"],
    "mysqldb": ["connect_timeout"],
    "pymysql": ["connect_timeout", "read_timeout"],
    "pyodbc": ["timeout"],
}
_EXAMPLE = "Give --mlflow a tracking URI, such as http://localhost:5000 or sqlite:///mlflow.db."
_AGAIN = "Check the URI and the server, and export again. What was written is kept."
# An ingress answers so for a server that is away. MLflow's error has the status only in its text.
_GATEWAY_FAILED = re.compile(r"error code 50[234]\b")
_LONGEST_CAUSE = 300


class Address:
    """A tracking URI. Only `shown` may be printed."""

    def __init__(self, uri: str) -> None:
        self.uri, found = uri, _CREDENTIALS.match(uri)
        self.scheme = re.split("[+:]", uri)[0].lower()
        self.shown = ((found["scheme"] or "") + uri[found.end() :] if found else uri).partition("?")[0]
        # A user's name with no password may be a token.
        password = (found["password"] or found["user"]) if found else ""
        secrets = filter(None, [password, *_SECRET_OPTION.findall(uri)])
        self._secrets = {form for s in secrets for form in (s, unquote(s), quote(unquote(s), safe=""))}
        if not uri.strip():
            raise BadInput("The MLflow URI is empty", fix=_EXAMPLE)
        if re.fullmatch(r"[\w.-]+:\d+/?", self.shown):
            raise BadInput(f"The MLflow URI {self.shown} has no scheme", fix="Put http:// or https:// before it.")
        if self.is_http and re.search(r"[/?#\\]", password):  # A part of it would be taken for the host.
            raise BadInput("The password in the MLflow URI has one of / ? # \\", fix="Percent-encode it.")

    @property
    def is_http(self) -> bool:
        return self.scheme in ("http", "https")

    @property
    def registers_in_unity_catalog(self) -> bool:
        """That is MLflow's choice for Databricks, unless the variable names another registry."""
        chosen = os.environ.get("MLFLOW_REGISTRY_URI")
        return chosen.startswith("databricks-uc") if chosen else self.scheme in ("databricks", "databricks-uc")

    def cause_of(self, error: BaseException) -> str:
        """An error's text as one short line, without the secrets."""
        text = str(error).replace(self.uri, self.shown)
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        text = " ".join(text.partition("Response body:")[0].split()) or type(error).__name__
        if len(text) > _LONGEST_CAUSE:  # It is cut after a whole sentence, if there is one.
            text = text[:_LONGEST_CAUSE].rsplit(". ", 1)[0]
        return text.rstrip(".")


@contextlib.contextmanager
def opened(address: Address) -> Iterator["MlflowClient"]:
    """A client whose server has answered. Whatever MLflow raises in the block becomes one of our errors."""
    first_contact = _unless_set(_FIRST_CONTACT)
    with env.applied(_unless_set(_DEFAULTS) | _QUIET):
        try:
            from mlflow import MlflowClient
        except ImportError as error:
            fix = "Install it: pip install 'kubeflow-adapter[mlflow]'"
            raise BadInput(f"Exporting needs MLflow's client ({error})", fix=fix) from None
        with _silenced(), _explained(address):
            with env.applied(first_contact):
                if address.scheme in _DATABASES:
                    _try_database(address)
                client = MlflowClient(address.uri)
                client.search_experiments(max_results=1)
            with _explained(address, has_answered=True):
                yield client


def _unless_set(variables: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if name not in os.environ}


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """MLflow's log may quote the URI, and urllib3 logs each retry at length."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("mlflow", "urllib3"))}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _try_database(address: Address) -> None:
    """MLflow tries a database that it cannot open for minutes, and has no setting for that."""
    import sqlalchemy

    url = sqlalchemy.make_url(address.uri)
    options = dict.fromkeys(_TIMEOUT_OPTIONS.get(url.get_driver_name(), ()), _FIRST_SECONDS)
    engine = sqlalchemy.create_engine(url, connect_args=options, poolclass=sqlalchemy.NullPool)
    if address.scheme == "sqlite" and url.database:
        Path(url.database).parent.mkdir(parents=True, exist_ok=True)
    try:
        sqlalchemy.inspect(engine).get_table_names()
    except sqlalchemy.exc.DBAPIError as error:
        # The drivers raise one kind of error for a wrong password and for a server that is away.
        kind = BadInput if address.scheme == "sqlite" else ServiceAway
        cause = f"Cannot open MLflow's database {address.shown}: {address.cause_of(error.orig)}"
        raise kind(cause, fix="Check the URI and the database, and export again.") from None


@contextlib.contextmanager
def _explained(address: Address, has_answered: bool = False) -> Iterator[None]:
    try:
        yield
    except AdapterError:
        raise
    except Exception as error:  # Each of MLflow's stores and plug-ins raises its own kinds, and may quote the URI.
        raise _ours(error, address, has_answered) from None


def _ours(error: Exception, address: Address, has_answered: bool) -> AdapterError:
    import requests

    chain: list[BaseException] = [error]
    while earlier := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(earlier)
    first = next((link for link in reversed(chain) if isinstance(link, OSError)), error)  # It has the plainest words.
    where = f"MLflow at {address.shown}"
    if any(isinstance(link, requests.exceptions.SSLError) for link in chain):
        fix = "Check the scheme, or name the server's CA in MLFLOW_TRACKING_SERVER_CERT_PATH."
        return BadInput(f"There is no secure connection to {where}: {address.cause_of(first)}", fix=fix)
    away = (requests.ConnectionError, requests.Timeout, requests.exceptions.RetryError)
    if any(isinstance(link, away) for link in chain) or _GATEWAY_FAILED.search(str(error)):
        return ServiceAway(f"{where} does not answer: {address.cause_of(first)}", fix=_AGAIN)
    cause = address.cause_of(error)
    if getattr(error, "error_code", None) in ("UNAUTHENTICATED", "PERMISSION_DENIED", "CUSTOMER_UNAUTHORIZED"):
        fix = "Check MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN."
        return BadInput(f"{where} refuses access: {cause}", fix=fix)
    if has_answered:
        return AdapterError(f"The export to {where} failed: {cause}", fix=_AGAIN)
    if isinstance(error, ImportError):
        return BadInput(f"{where} needs a package that is missing: {cause}", fix="Install it, and export again.")
    return BadInput(f"Cannot use {where}: {cause}", fix=_EXAMPLE)
