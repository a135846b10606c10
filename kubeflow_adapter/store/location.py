"""Store URLs, and the ML Metadata configurations that they stand for."""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote, unquote, urlsplit

from google.protobuf.message import Message
from ml_metadata.proto import metadata_store_pb2 as mlmd

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import file_system_for, scheme_of, write_text
from kubeflow_adapter.store.names import STATE_FOLDER_NAME

STATE_FOLDER = Path(STATE_FOLDER_NAME)
STORE_VARIABLE = "KUBEFLOW_ADAPTER_STORE"
PASSWORD_VARIABLE = "KUBEFLOW_ADAPTER_STORE_PASSWORD"
CA_VARIABLE = "KUBEFLOW_ADAPTER_STORE_CA"

_POINTER = STATE_FOLDER / "last-store"
_DEFAULT_FILE = STATE_FOLDER / "metadata.sqlite"
_DEFAULT_PORTS = {"mysql": 3306, "postgresql": 5432, "grpc": 8080}
_ALIASES = {"postgres": "postgresql", "mariadb": "mysql", "grpcs": "grpc"}
_FORMS = "a SQLite path, sqlite:///PATH, mysql://USER@HOST/DB, postgresql://USER@HOST/DB or grpc[s]://HOST:PORT"


def log_folder(root: str) -> Path:
    """Beside a run's outputs, unless those are remote."""
    return Path(root if file_system_for(root).is_local else STATE_FOLDER, "logs").absolute()


@dataclass(frozen=True, repr=False)
class Location:
    """Where a store is. It prints as a URL, never with its password."""

    config: mlmd.ConnectionConfig | mlmd.MetadataStoreClientConfig

    @classmethod
    def of(cls, store: Any = None) -> "Location":
        """From a URL, a path or an MLMD configuration. None means the store last used in this folder."""
        if isinstance(store, Location):
            return store
        if hasattr(store, "location"):  # An open `Store`, or a `KubeflowMetadataAdapter`.
            return store.location
        if store is None:
            store = os.environ.get(STORE_VARIABLE) or (_last_store() if _POINTER.exists() else _DEFAULT_FILE)
        return cls(_parse(os.fspath(store)) if isinstance(store, str | os.PathLike) else store)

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
            elif self.kind != "memory":  # A copy of the folder must find its own store.
                write_text(_POINTER, os.path.relpath(self.path) if is_within_folder else repr(self))

    @property
    def kind(self) -> str:
        if isinstance(self.config, mlmd.MetadataStoreClientConfig):
            return "grpc"
        kind = self.config.WhichOneof("config")
        if kind == "sqlite" and self.config.sqlite.filename_uri in ("", ":memory:"):
            return "memory"
        return "memory" if kind in (None, "fake_database") else kind

    @property
    def is_server(self) -> bool:
        return self.kind not in ("memory", "sqlite")

    @property
    def uses_tls(self) -> bool:
        return self.kind == "grpc" and self.config.HasField("ssl_config")

    @property
    def address(self) -> tuple[str, int]:
        """The host and the port of a gRPC store."""
        return self.config.host, self.config.port

    @property
    def has_client_key(self) -> bool:
        return self.uses_tls and bool(self.config.ssl_config.client_key)

    @property
    def has_own_authority(self) -> bool:
        return self.uses_tls and bool(self.config.ssl_config.custom_ca)

    @property
    def path(self) -> Path:
        """The file of a SQLite store."""
        name = self.config.sqlite.filename_uri
        return Path(unquote(urlsplit(name).path) if name.startswith("file:") else name).absolute()

    @property
    def password(self) -> str:
        return getattr(self.config, self.kind).password if self.kind in ("mysql", "postgresql") else ""

    def __repr__(self) -> str:
        if self.kind == "memory":
            return ":memory:"
        if self.kind == "sqlite":
            return str(self.path)
        server = self.config if self.kind == "grpc" else getattr(self.config, self.kind)
        host = f"[{server.host}]" if ":" in server.host.strip("[]") == server.host else server.host
        address = f"{host}:{server.port or _DEFAULT_PORTS[self.kind]}"
        if self.kind == "grpc":
            return f"{'grpcs' if self.uses_tls else 'grpc'}://{address}"
        database = server.database if self.kind == "mysql" else server.dbname
        user = f"{quote(server.user, safe='')}@" if server.user else ""
        return f"{self.kind}://{user}{address}/{quote(database, safe='')}"


class _Located(Protocol):
    @property
    def location(self) -> Location: ...


StoreLike = str | os.PathLike[str] | Location | Message | _Located | None
"""A URL, a SQLite path, an ML Metadata configuration, or a `KubeflowMetadataAdapter`."""


def _last_store() -> str:
    """The first release wrote a whole path. In a copy of the folder, that leads back into the original."""
    written = _POINTER.read_text()
    for folder in Path(written).parents if os.path.isabs(written) else ():
        if (folder / _POINTER).exists() and (own := Path(written).relative_to(folder)).exists():
            return str(own)
    return written


def _parse(url: str) -> mlmd.ConnectionConfig | mlmd.MetadataStoreClientConfig:
    if url == ":memory:":
        return mlmd.ConnectionConfig(fake_database={})
    # The URL may hold a password, so no message repeats it.
    is_mistyped = re.match(r"[^/]*:.*@|(mysql|mariadb|postgres(ql)?|grpcs?)(\+\w+)?:", url) and not os.path.exists(url)
    if url.startswith("sqlite:///") or not (scheme_of(url) or is_mistyped):
        return _sqlite(url)
    written = scheme_of(url).lower()
    kind = written.partition("+")[0]  # As for SQLAlchemy, a driver may follow. ML Metadata has its own.
    kind = _ALIASES.get(kind, kind)
    if kind not in _DEFAULT_PORTS:
        known = re.fullmatch(r"[a-z][a-z0-9+.:-]*", written) and kind != "sqlite"
        raise BadInput(
            f"The store URL {f'has the unknown scheme {written}' if known else 'is mistyped'}. Write {_FORMS}."
        )
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or _DEFAULT_PORTS[kind]
    except ValueError:
        raise BadInput(f"The store URL is not {_FORMS}. Percent-encode any / ? # in a password.") from None
    database = unquote(parts.path.strip("/"))
    if not host or parts.query or parts.fragment or "@" in parts.path or (kind != "grpc" and not database):
        raise BadInput(f"The store URL lacks a host or a database, or has more than that. Write {_FORMS}.")
    if kind == "grpc":
        tls = {"custom_ca": os.environ.get(CA_VARIABLE) or None} if parts.scheme == "grpcs" else None
        return mlmd.MetadataStoreClientConfig(host=f"[{host}]" if ":" in host else host, port=port, ssl_config=tls)
    login = {
        "host": host,
        "user": unquote(parts.username or ""),
        "password": unquote(parts.password or "") or os.environ.get(PASSWORD_VARIABLE) or None,
    }
    if kind == "mysql":
        return mlmd.ConnectionConfig(mysql={**login, "port": port, "database": database})
    return mlmd.ConnectionConfig(postgresql={**login, "port": str(port), "dbname": database})


def _sqlite(url: str) -> mlmd.ConnectionConfig:
    path = url.removeprefix("sqlite:///")
    if not path:
        raise BadInput(f"The store is empty. Write {_FORMS}.")
    if path != url and not path.startswith((".", "~", "/")):
        # People write sqlite:///data/m.db for /data/m.db, and SQLAlchemy's users for data/m.db.
        top = Path("/", *Path(path).parts[:-1][:1])
        path = f"/{path}" if top != Path("/") and top.is_dir() else path
    absolute = os.path.abspath(os.path.expanduser(path))
    return mlmd.ConnectionConfig(sqlite={"filename_uri": absolute, "connection_mode": "READWRITE_OPENCREATE"})
