"""One connection to ML Metadata that outlasts a short loss of the store."""

import copy
import os
import re
import threading
from collections.abc import Callable
from typing import Any

import grpc
import ml_metadata
from google.protobuf.message import Message
from ml_metadata import errors

from kubeflow_adapter.errors import BadInput, StoreUnavailable
from kubeflow_adapter.store import waiting
from kubeflow_adapter.store.fitting import BACKSLASH, LONGEST_INDEXED, STAND_IN
from kubeflow_adapter.store.location import CA_VARIABLE, Location
from kubeflow_adapter.store.mlmd import long_texts
from kubeflow_adapter.store.mlmd.protos import replace_text

_LONGEST_ERROR = 16 * 2**20 - 1  # The most that HTTP/2 libraries allow.

# ML Metadata gives every database error the same type and code, and passes on only the database's own words.
# So this file has to read an error's text. These words mean that the database is busy or away.
_PASSING = re.compile(
    r"connect|gone away|shut(ting)? ?down|starting up|locked|deadlock|serializ|transaction", re.IGNORECASE
)
# Another process won the race to create or widen a type.
_TAKEN = re.compile(r"duplicate (key|entry)|unique constraint", re.IGNORECASE)
# MLMD rewrites a property by deleting and inserting its row. The second of two writers only has to go again.
_REWRITTEN = re.compile(r'unique constraint "\w+property_pkey"|for key \'(\w+Property\.)?PRIMARY\'')
# MariaDB finds a rival's new type by its name a moment before it finds that type by its id.
_NEW_TYPE = re.compile(r"No type found for query, type_id: \d+$")
# Two processes are creating the schema of an empty database, and this one saw the other's half.
_HALF_MADE = re.compile(r"abort|retry|exist|duplicate|locked|deadlock|schema.?version|MLMDEnv", re.IGNORECASE)
_CANNOT_WRITE = re.compile(r"is full|no space left|read.?only|disk I/O error|unable to open database", re.IGNORECASE)


class Connection:
    """Later calls wait for a server that is away. With `patient`, so does connecting.

    With `exists`, the store is known to be there. So connecting can wait for the first call, and creates no database.
    """

    def __init__(self, location: Location, *, patient: bool = False, exists: bool = False) -> None:
        self.location, self._config, self._is_untried = location, copy.deepcopy(location.config), exists
        if exists and location.kind in ("mysql", "postgresql"):
            getattr(self._config, location.kind).skip_db_creation = True
        self._lock = threading.RLock()
        self._client: Any = None
        self._process = os.getpid()
        if patient and location.is_server:
            self._retrying(self._connect, lambda e: _is_half_made(e) or self._may_pass(e), waiting.patience())
        elif not exists:
            self._retrying(self._connect, _is_half_made, seconds=20)

    def call(self, method: str, request: Message, response: Message, *, patient: bool = True) -> None:
        """Call the store. A write that is retried may have landed already, so writers expect conflicts."""
        on_postgresql = self.location.kind == "postgresql"
        if on_postgresql and request.ByteSize() > LONGEST_INDEXED:
            long_texts.pack(request := copy.deepcopy(request))
        if on_postgresql and BACKSLASH.encode() in request.SerializeToString():
            request = copy.deepcopy(request)
            replace_text(request, lambda text: text.replace(BACKSLASH, STAND_IN))
        with self._lock:
            if self._is_untried:  # What fails here is this client, and waiting will not help.
                self._retrying(self._connect, _is_half_made, seconds=20)
                self._is_untried = False
            seconds = waiting.patience() if patient else 2
            self._retrying(lambda: self._call_once(method, request, response), self._may_pass, seconds)
        if on_postgresql:
            replace_text(response, lambda text: text.replace(STAND_IN, BACKSLASH))
            long_texts.unpack(response)

    def _connect(self) -> None:
        for name in self.location.options.keys() & {"options", "service", "read_default_file"}:  # They say where it is.
            cause = f"TFX asked for ML Metadata's own client, which does not know the store's option {name}"
            raise BadInput(cause, fix="Name the store without it.")
        self._client = _Client(self._config)

    def _call_once(self, method: str, request: Message, response: Message) -> None:
        if self._process != os.getpid() and self.location.kind != "memory":
            # A forked process must neither use its parent's socket, nor close it.
            self._process, self._parents_client, self._client = os.getpid(), self._client, None
        if self._client is None:
            self._connect()
        try:
            self._client._call_method(method, request, response)
        except errors.StatusError as error:
            if isinstance(error, errors.InternalError) and _TAKEN.search(cause_of(error)):
                meant = errors.AbortedError if _REWRITTEN.search(cause_of(error)) else errors.AlreadyExistsError
                raise meant(str(error)) from None
            if self.location.is_server and method.startswith("Put") and (unseen := _NEW_TYPE.search(str(error))):
                raise errors.AbortedError(unseen[0]) from None
            if self.location.is_server and self._may_pass(error) and not isinstance(error, errors.AbortedError):
                self._client = None
            raise

    @staticmethod
    def _may_pass(error: BaseException) -> bool:
        if isinstance(error, errors.InternalError | errors.UnknownError):
            return bool(_PASSING.search(cause_of(error))) and not _CANNOT_WRITE.search(cause_of(error))
        away = errors.UnavailableError | errors.DeadlineExceededError | errors.CancelledError
        return isinstance(error, RuntimeError | errors.AbortedError | away)

    def _retrying(self, work: Callable[[], None], may_pass: Callable[[Exception], bool], seconds: float) -> None:
        try:
            waiting.outlast(self.location, work, may_pass, seconds)
        except (RuntimeError, errors.StatusError) as error:
            if isinstance(error, errors.InternalError | errors.UnknownError) and _CANNOT_WRITE.search(cause_of(error)):
                raise waiting.unwritable(self.location, cause_of(error)) from None
            if not self._may_pass(error):
                raise
            raise self._unavailable(error) from None

    def _unavailable(self, error: Exception) -> StoreUnavailable:
        fix = {
            "sqlite": "Check that it is a SQLite file that you may write.",
            "mysql": "TFX asked for ML Metadata's own client, whose user needs mysql_native_password.",
            "postgresql": "TFX asked for ML Metadata's own client, which has no TLS for PostgreSQL.",
        }.get(self.location.kind, "Check that the server is up, and its host and port.")
        if self.location.uses_tls:
            fix += f" If its certificate is not a public one, set {CA_VARIABLE}."
        return waiting.silent(self.location, cause_of(error), fix)


class _Client(ml_metadata.MetadataStore):
    """MLMD's client, with gRPC limits that its configuration cannot set."""

    def _get_channel(self, config: Any) -> grpc.Channel:
        self._grpc_timeout_sec = config.client_timeout_sec or 60
        options = [
            ("grpc.max_receive_message_length", -1),  # The default stops at 4 MB.
            # The error for a lost race quotes the whole record. Past 8 KB, gRPC would replace that error by its own.
            ("grpc.max_metadata_size", _LONGEST_ERROR),
            ("grpc.absolute_max_metadata_size", _LONGEST_ERROR),
            # A shared connection would make a new client wait out the back-off of the one that failed.
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if config.channel_arguments.HasField("http2_max_ping_strikes"):
            options.append(("grpc.http2.max_ping_strikes", config.channel_arguments.http2_max_ping_strikes))
        address, tls = f"{config.host}:{config.port}", config.ssl_config
        if not config.HasField("ssl_config"):
            return grpc.insecure_channel(address, options)
        pems = (text.encode() or None for text in (tls.custom_ca, tls.client_key, tls.server_cert))
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(*pems), options)


def _is_half_made(error: Exception) -> bool:
    return bool(_HALF_MADE.search(cause_of(error)))


def cause_of(error: Exception) -> str:
    """Without the record and the query that MLMD quotes, which may hold any word."""
    text, start = " ".join(str(error).split()), "Error when executing query: "
    text = text.rpartition(start)[2] if text.startswith("Cannot create node") else text.removeprefix(start)
    return text.partition(" query: ")[0]
