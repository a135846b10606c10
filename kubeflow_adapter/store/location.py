"""Where a store is, and the URLs that say so."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, cast
from urllib.parse import quote, unquote, urlencode, urlsplit

from kubeflow_adapter.errors import BadInput, needing
from kubeflow_adapter.files import file_system_for, scheme_of, write_text
from kubeflow_adapter.store import configs
from kubeflow_adapter.store.names import STATE_FOLDER_NAME

if TYPE_CHECKING:
    from google.protobuf.message import Message

STATE_FOLDER = Path(STATE_FOLDER_NAME)
STORE_VARIABLE = "KUBEFLOW_ADAPTER_STORE"
PASSWORD_VARIABLE = "KUBEFLOW_ADAPTER_STORE_PASSWORD"
CA_VARIABLE = "KUBEFLOW_ADAPTER_STORE_CA"

StoreKind = Literal["memory", "sqlite", "mysql", "postgresql", "grpc"]

_POINTER = STATE_FOLDER / "last-store"
_DEFAULT_FILE = STATE_FOLDER / "metadata.sqlite"
_DEFAULT_PORTS = {"mysql": 3306, "postgresql": 5432, "grpc": 8080}
_ALIASES = {"postgres": "postgresql", "mariadb": "mysql", "grpcs": "grpc"}
_FORMS = "a SQLite path, sqlite:///PATH, mysql://USER@HOST/DB, postgresql://USER@HOST/DB or grpc[s]://HOST:PORT"
_FILES_WITH_ADDRESS = ("service", "read_default_file")
_SOCKET_OPTIONS = ("host", "hostaddr", "unix_socket", *_FILES_WITH_ADDRESS)  # Each can take the place of a URL's host.
_NO_PATH = re.compile(r"[^/]*:.*@|(mysql|mariadb|postgres(ql)?|grpcs?)(\+\w+)?:|(.*[\s;])?(?i:host|dbname|password) ?=")
_SECRET_OPTION = re.compile(r"passw(or)?d|pwd|secret|scram_", re.IGNORECASE)


def log_folder(root: str) -> Path:
    """Beside a run's outputs, unless those are remote."""
    return Path(root if file_system_for(root).is_local else STATE_FOLDER, "logs").absolute()


@dataclass(frozen=True, repr=False)
class Location:
    """Where a store is. It prints as a URL, never with its password."""

    kind: StoreKind
    path: Path = Path()  # The file of a SQLite store.
    host: str = ""
    port: int = 0
    user: str = ""
    password: str = ""
    database: str = ""
    options: Mapping[str, str] = field(default_factory=dict, hash=False)  # For the database's driver.
    uses_tls: bool = False  # For gRPC. A database has this among its options.
    authority: str = ""  # The certificate authority to trust, as PEM text.
    given: Any = field(default=None, compare=False)  # The ML Metadata configuration that it was made from, if any.
    known_as: str = ""  # For one that is reached through a port-forward, the URL that pods know it by.

    @classmethod
    def of(cls, store: Any = None) -> "Location":
        """From a URL, a path or an MLMD configuration. None means the store last used in this folder."""
        if isinstance(store, Location):
            return store
        if hasattr(store, "location"):  # An open `Store`, or a `KubeflowMetadataAdapter`.
            return store.location
        if store is None:
            store = os.environ.get(STORE_VARIABLE) or (_last_store() if _POINTER.exists() else _DEFAULT_FILE)
        if isinstance(store, str | os.PathLike):
            return _parse(os.fspath(store))
        fields = configs.fields_of(store)
        fields.setdefault("port", _DEFAULT_PORTS.get(fields["kind"], 0))
        return cls(**fields, given=store)

    @classmethod
    def for_pipeline(cls, given: Any, own: Any) -> "Location":
        """The store of a run: the one given, the environment's, the pipeline's own, or the default."""
        return cls.of(given or os.environ.get(STORE_VARIABLE) or own or _DEFAULT_FILE)

    @classmethod
    def named_by_environment(cls) -> "Location | None":
        """Our variable's store, or else the one that KFP names in its pods' environment."""
        host, port = os.environ.get("METADATA_GRPC_SERVICE_HOST"), os.environ.get("METADATA_GRPC_SERVICE_PORT") or 8080
        url = os.environ.get(STORE_VARIABLE) or (host and f"grpc://{host}:{port}")
        return cls.of(url) if url else None

    def remember(self) -> None:
        """Let later commands in this folder find a store that only the pipeline names."""
        is_within_folder = self.kind == "sqlite" and self.path.is_relative_to(os.getcwd())
        with contextlib.suppress(BadInput, OSError):
            if repr(self) == os.path.abspath(_DEFAULT_FILE):
                _POINTER.unlink(missing_ok=True)
            elif self.kind != "memory" and not self.known_as:  # A copy of the folder must find its own store.
                write_text(_POINTER, os.path.relpath(self.path) if is_within_folder else repr(self))

    @property
    def is_server(self) -> bool:
        return self.kind not in ("memory", "sqlite")

    @property
    def address(self) -> tuple[str, int]:
        return f"[{self.host}]" if ":" in self.host else self.host, self.port

    @property
    def has_client_key(self) -> bool:
        """One that its URL does not show: a key for gRPC, or the password of a key's file."""
        if self.kind == "grpc":
            return bool(self.given and self.given.ssl_config.client_key)
        return any(map(_SECRET_OPTION.search, self.options))

    @property
    def config(self) -> Any:
        """The same place, as ML Metadata's own client takes it."""
        with needing("mlmd", f"The store {self}"):
            return self.given or configs.config_of(self)

    def shown(self, cause: str) -> str:
        """A server's or a driver's words, as a message may quote them."""
        secrets = [self.password, *(text for name, text in self.options.items() if _SECRET_OPTION.search(name))]
        for secret in filter(None, secrets):
            cause = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", cause)
        return " ".join(cause.split())[:300]

    def __repr__(self) -> str:
        if self.known_as:
            return self.known_as
        if self.kind == "memory":
            return ":memory:"
        if self.kind == "sqlite":
            return str(self.path)
        address = ":".join(map(str, self.address)).removesuffix(":0")
        if self.kind == "grpc":
            return f"{'grpcs' if self.uses_tls else 'grpc'}://{address}"
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        options = {name: text for name, text in self.options.items() if not _SECRET_OPTION.search(name)}
        query = f"?{urlencode(options, safe='/', quote_via=quote)}" if options else ""
        return f"{self.kind}://{user}{address}/{quote(self.database, safe='')}{query}"


class _Located(Protocol):
    @property
    def location(self) -> Location: ...


StoreLike: TypeAlias = "str | os.PathLike[str] | Location | Message | _Located | None"
"""A URL, a SQLite path, an ML Metadata configuration, or a `KubeflowMetadataAdapter`."""


def _last_store() -> str:
    """The first release wrote a whole path. In a copy of the folder, that leads back into the original."""
    written = _POINTER.read_text()
    for folder in Path(written).parents if os.path.isabs(written) else ():
        if (folder / _POINTER).exists() and (own := Path(written).relative_to(folder)).exists():
            return str(own)
    return written


def _parse(url: str) -> Location:
    if url == ":memory:":
        return Location("memory")
    # The URL may hold a password, so no message repeats it.
    is_mistyped = _NO_PATH.match(url) and not os.path.exists(url)
    if url.startswith("sqlite:///") or not (scheme_of(url) or is_mistyped):
        return _sqlite(url)
    written = scheme_of(url).lower()
    kind = written.partition("+")[0]  # As for SQLAlchemy, a driver may follow. We have one for each database.
    kind = _ALIASES.get(kind, kind)
    if kind not in _DEFAULT_PORTS:
        known = re.fullmatch(r"[a-z][a-z0-9+.:-]*", written) and kind != "sqlite"
        raise BadInput(
            f"The store URL {f'has the unknown scheme {written}' if known else 'is mistyped'}. Write {_FORMS}."
        )
    return _server(cast(StoreKind, kind), url.strip())


def _server(kind: StoreKind, url: str) -> Location:
    try:
        parts = urlsplit(url)
        # Not `parse_qsl`, which takes a + in a password for a space.
        pairs = (option.split("=", 1) for option in filter(None, parts.query.split("&")))
        options = {unquote(name): unquote(text) for name, text in pairs}
        usual = 0 if any(name in options for name in _FILES_WITH_ADDRESS) else _DEFAULT_PORTS[kind]
        host, port = parts.hostname or "", int(options.pop("port", 0)) or parts.port or usual
    except ValueError:
        raise BadInput(f"The store URL is not {_FORMS}. Percent-encode any / ? # in a password.") from None
    database, authority = options.pop("dbname", unquote(parts.path.strip("/"))), os.environ.get(CA_VARIABLE, "")
    if kind == "postgresql" and options.get("ssl") == "true":  # So it is in libpq's URLs.
        options = {"sslmode": "require"} | {name: text for name, text in options.items() if name != "ssl"}
    if host.startswith("%2"):  # The folder of PostgreSQL's socket. `hostname` has lowered its case.
        host, options["host"] = "", unquote(parts.netloc.rpartition("@")[2].partition(":")[0])
    has_place = host or any(name in options for name in _SOCKET_OPTIONS)
    has_more = parts.fragment or "@" in parts.path or "@" in "".join(options) or (kind == "grpc" and options)
    if not has_place or has_more or (kind != "grpc" and not database):
        raise BadInput(f"The store URL lacks a host or a database, or has more than that. Write {_FORMS}.")
    if kind == "grpc":
        uses_tls = parts.scheme == "grpcs"
        return Location(kind, host=host, port=port, uses_tls=uses_tls, authority=authority if uses_tls else "")
    user = options.pop("user", unquote(parts.username or ""))
    passwords = [options.pop("password", ""), unquote(parts.password or ""), os.environ.get(PASSWORD_VARIABLE, "")]
    password = next(filter(None, passwords), "")
    return Location(kind, Path(), host, port, user, password, database, options, authority=authority)


def _sqlite(url: str) -> Location:
    path = url.removeprefix("sqlite:///")
    if not path:
        raise BadInput(f"The store is empty. Write {_FORMS}.")
    if path != url and not path.startswith((".", "~", "/")):
        # People write sqlite:///data/m.db for /data/m.db, and SQLAlchemy's users for data/m.db.
        top = Path("/", *Path(path).parts[:-1][:1])
        path = f"/{path}" if top != Path("/") and top.is_dir() else path
    return Location("sqlite", Path(os.path.abspath(os.path.expanduser(path))))
