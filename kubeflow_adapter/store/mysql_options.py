"""The options of a `mysql://` URL. They have PyMySQL's and SQLAlchemy's names, and the `ssl-mode` of MySQL's tools."""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.errors import BadInput, suggest

DISABLED, PREFERRED, REQUIRED, VERIFY_CA, VERIFY_IDENTITY = _MODES = (
    "DISABLED",
    "PREFERRED",
    "REQUIRED",
    "VERIFY_CA",
    "VERIFY_IDENTITY",
)
_AS_IN_POSTGRESQL = {"DISABLE": DISABLED, "PREFER": PREFERRED, "REQUIRE": REQUIRED, "VERIFY_FULL": VERIFY_IDENTITY}
_SWITCHES = ("ssl", "ssl_disabled", "ssl_verify_cert", "ssl_verify_identity", "ssl_check_hostname")
_FILES = ("ssl_ca", "ssl_capath", "ssl_cert", "ssl_key", "ssl_key_password", "ssl_cipher")
_NUMBERS = ("connect_timeout", "read_timeout", "write_timeout", "max_allowed_packet")
_TEXTS = ("read_default_file", "read_default_group", "init_command", "program_name", "bind_address", "sql_mode")
_IGNORED = ("charset", "collation", "use_unicode", "binary_prefix")  # The encoding has to be ML Metadata's.
_KNOWN = ("ssl_mode", "unix_socket", *_SWITCHES, *_FILES, *_NUMBERS, *_TEXTS, *_IGNORED)


@dataclass(frozen=True)
class Options:
    mode: str
    socket: str
    authority: str  # As PEM text.
    others: Mapping[str, Any]  # PyMySQL takes these as they are.
    ca: str = ""
    capath: str = ""
    cert: str = ""
    key: str = ""
    key_password: str = ""
    cipher: str = ""

    @classmethod
    def of(cls, written: Mapping[str, str], authority: str) -> "Options":
        given = {name.lower().replace("-", "_").replace("sslmode", "ssl_mode"): text for name, text in written.items()}
        for name in given.keys() - set(_KNOWN):
            raise BadInput(f"A mysql:// store has no option {name}", fix=suggest(name, _KNOWN))
        if (defaults := given.get("read_default_file")) and not os.path.isfile(os.path.expanduser(defaults)):
            raise BadInput(f"There is no file {defaults}", fix="Check the store's read_default_file.")
        others: dict[str, Any] = {name: given[name] for name in _TEXTS if name in given}
        others |= {name: _number(name, given[name]) for name in _NUMBERS if name in given}
        files = {name.removeprefix("ssl_"): given[name] for name in _FILES if name in given}
        mode = _mode(given, has_authority=bool(authority or files.get("ca") or files.get("capath")))
        return cls(mode, given.get("unix_socket", ""), authority, others, **files)

    @property
    def requires_tls(self) -> bool:
        return self.mode not in (DISABLED, PREFERRED)

    @property
    def checks_authority(self) -> bool:
        return self.mode in (VERIFY_CA, VERIFY_IDENTITY)

    def for_pymysql(self) -> dict[str, Any]:
        """Told nothing, it uses TLS if the server offers that."""
        tls = {"ssl": self._tls_context()} if self.requires_tls else {"ssl_disabled": self.mode == DISABLED}
        return {**self.others, **tls, "unix_socket": self.socket or None}

    def _tls_context(self) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(
                cafile=self.ca or None, capath=self.capath or None, cadata=self.authority or None
            )
            if self.cert:
                context.load_cert_chain(self.cert, self.key or None, self.key_password)
            if self.cipher:
                context.set_ciphers(self.cipher)
        except (OSError, TypeError, ValueError) as error:
            cause = f"The store's TLS files cannot be used ({error})"
            raise BadInput(cause, fix="Check that each that its URL names is there, and is PEM.") from None
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # The certificates that MySQL makes for itself fail that.
        context.check_hostname = self.mode == VERIFY_IDENTITY
        context.verify_mode = ssl.CERT_REQUIRED if self.checks_authority else ssl.CERT_NONE
        return context


def _mode(given: Mapping[str, str], has_authority: bool) -> str:
    """An authority is named in order to be checked, so by default it is, and so is the server's name."""
    if "ssl_mode" in given:
        mode = given["ssl_mode"].upper().replace("-", "_")
        if (mode := _AS_IN_POSTGRESQL.get(mode, mode)) not in _MODES:
            raise BadInput(f"The store's ssl-mode cannot be {given['ssl_mode']}", fix=suggest(mode, _MODES, "Modes"))
        return VERIFY_IDENTITY if mode in (PREFERRED, REQUIRED) and has_authority else mode
    said = {name: _switch(name, given[name]) for name in _SWITCHES if name in given}
    checks_name = said.get("ssl_verify_identity", said.get("ssl_check_hostname"))
    if said.get("ssl_disabled") or said.get("ssl") is False:
        return DISABLED
    if checks_name or said.get("ssl_verify_cert", has_authority):
        return VERIFY_CA if checks_name is False else VERIFY_IDENTITY
    return REQUIRED if has_authority or said.get("ssl") or given.keys() & set(_FILES) else PREFERRED


def _switch(name: str, text: str) -> bool:
    if text.lower() not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise BadInput(f"The store's option {name} cannot be {text}", fix="Write true or false.")
    return text.lower() in ("true", "1", "yes", "on")


def _number(name: str, text: str) -> int:
    most = 2**30 if name == "max_allowed_packet" else 10**7
    if not (re.fullmatch("[0-9]{1,10}", text) and 0 < int(text) <= most):
        raise BadInput(f"The store's option {name} cannot be {text}", fix=f"Write a whole number from 1 to {most}.")
    return int(text)
