"""Between ML Metadata's connection configurations and the fields of a `Location`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.store.mysql_options import Options

_READ_ONLY = 1  # ML Metadata's number for that mode of a SQLite file.
_MYSQL_TLS = ("key", "cert", "ca", "capath", "cipher")
_POSTGRESQL_TLS = ("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert")


def fields_of(config: Any) -> dict[str, Any]:
    name = getattr(getattr(config, "DESCRIPTOR", None), "name", None)
    if name == "MetadataStoreClientConfig":
        tls = {"uses_tls": config.HasField("ssl_config"), "authority": config.ssl_config.custom_ca}
        return _given(kind="grpc", host=config.host.strip("[]"), port=config.port, **tls)
    if name != "ConnectionConfig":
        raise BadInput(f"A store cannot be a {type(config).__name__}", fix="Give a URL, a path or a ConnectionConfig.")
    kind = config.WhichOneof("config")
    if kind == "mysql":
        return _of_mysql(config.mysql)
    if kind == "postgresql":
        return _of_postgresql(config.postgresql)
    return _of_sqlite(config.sqlite)


def config_of(location: Any) -> Any:
    """ML Metadata's client knows fewer options than our drivers. Where TLS is asked for, it uses that or fails."""
    from ml_metadata.proto import metadata_store_pb2 as mlmd

    if location.kind == "memory":
        return mlmd.ConnectionConfig(fake_database={})
    if location.kind == "sqlite":
        file = {"filename_uri": str(location.path), "connection_mode": "READWRITE_OPENCREATE"}
        return mlmd.ConnectionConfig(sqlite=file)
    if location.kind == "grpc":
        tls = _given(custom_ca=location.authority) if location.uses_tls else None
        return mlmd.MetadataStoreClientConfig(host=location.address[0], port=location.port, ssl_config=tls)
    if location.kind == "mysql":
        return mlmd.ConnectionConfig(mysql=_for_mysql(location))
    return mlmd.ConnectionConfig(postgresql=_for_postgresql(location))


def _of_sqlite(file: Any) -> dict[str, Any]:
    name, options = file.filename_uri, {"mode": "ro"} if file.connection_mode == _READ_ONLY else {}
    if name.startswith("file:"):
        name, options = unquote(urlsplit(name).path), options | dict(parse_qsl(urlsplit(name).query))
    if name in ("", ":memory:") or options.get("mode") == "memory":
        return {"kind": "memory"}
    return {"kind": "sqlite", "path": Path(name).absolute(), "options": options}


def _of_mysql(server: Any) -> dict[str, Any]:
    options = _given(unix_socket=server.socket)
    if server.HasField("ssl_options"):
        tls = server.ssl_options
        options |= _given(**{f"ssl_{name}": getattr(tls, name) for name in _MYSQL_TLS})
        options["ssl_mode"] = "VERIFY_IDENTITY" if tls.verify_server_cert else "REQUIRED"
    login = {"user": server.user, "password": server.password, "database": server.database.strip("`")}
    return _given(kind="mysql", host=server.host.strip("[]"), port=server.port, options=options, **login)


def _of_postgresql(server: Any) -> dict[str, Any]:
    tls = {name: getattr(server.ssloption, name) for name in _POSTGRESQL_TLS}
    socket = server.host if server.host.startswith("/") else ""
    options = _given(host=socket, hostaddr=server.hostaddr, passfile=server.passfile, **tls)
    password = server.password
    if quoted := re.fullmatch(r"'(.*)'", password):  # ML Metadata passes it to libpq, which takes the quotes off.
        password = re.sub(r"\\(.)", r"\1", quoted[1])
    login = {"user": server.user, "password": password, "database": server.dbname}
    address = {"host": "" if socket else server.host, "port": int(server.port or 0)}
    return _given(kind="postgresql", options=options, **address, **login)


def _for_mysql(location: Any) -> dict[str, Any]:
    options = Options.of(location.options, location.authority)
    tls = _given(**{name: getattr(options, name) for name in _MYSQL_TLS}, verify_server_cert=options.checks_authority)
    name = location.database  # It puts that into SQL as it is.
    return _given(
        **({"socket": options.socket} if options.socket else {"host": location.host}),
        port=location.port,
        user=location.user,
        password=location.password,
        database=name if name.isidentifier() else "`{}`".format(name.replace("`", "``")),
    ) | ({"ssl_options": tls} if options.requires_tls else {})


def _for_postgresql(location: Any) -> dict[str, Any]:
    options: Mapping[str, str] = {"host": location.host, **location.options}
    if location.authority and options.get("sslmode") != "disable":
        options = {**options, "sslmode": "verify-full"}
    login = {"user": location.user, "password": location.password, "dbname": location.database}
    login |= {name: options.get(name, "") for name in ("host", "hostaddr", "passfile")}
    tls = _given(**{name: _for_libpq(options.get(name, "")) for name in _POSTGRESQL_TLS})
    return _given(
        port=str(location.port or ""), ssloption=tls, **{name: _for_libpq(text) for name, text in login.items()}
    )


def _for_libpq(text: str) -> str:
    return "'{}'".format(re.sub(r"(['\\])", r"\\\1", text)) if re.search(r"[\s'\\]", text) else text


def _given(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
