"""One connection to ML Metadata that outlasts a short loss of the store."""

import contextlib
import copy
import fcntl
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc
import ml_metadata
from absl import logging
from google.protobuf.message import Message
from ml_metadata import errors

from kubeflow_adapter.errors import StoreUnavailable
from kubeflow_adapter.retrying import patiently
from kubeflow_adapter.store.location import CA_VARIABLE, PASSWORD_VARIABLE, Location
from kubeflow_adapter.store.mlmd import long_texts
from kubeflow_adapter.store.mlmd.protos import replace_text
from kubeflow_adapter.store.records.executions import DEPENDENCIES

PATIENCE_VARIABLE = "KUBEFLOW_ADAPTER_STORE_PATIENCE"

_LONGEST_ERROR = 16 * 2**20 - 1  # The most that HTTP/2 libraries allow.

# ML Metadata gives every database error the same type and code, and passes on only the database's own words.
# So this file, and no other, has to read an error's text. These words mean that the database is busy or away.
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
_LOGIN_REFUSED = re.compile(r"access denied|authentication failed", re.IGNORECASE)
# MLMD writes broken SQL for any backslash on PostgreSQL. A private-use character stands in for it.
_BACKSLASH, _STAND_IN = "\\", "\uf05c"


class Connection:
    """Connects at once. Later calls wait for a server that is away. With `patient`, so does this first one."""

    def __init__(self, location: Location, *, patient: bool = False) -> None:
        self.location = location
        self._lock = threading.RLock()
        self._patience = float(os.environ.get(PATIENCE_VARIABLE) or 120)
        self._client: Any = None
        self._process = os.getpid()
        if patient and location.is_server:
            self._retrying(self._connect, lambda error: _is_half_made(error) or self._is_away(error), self._patience)
        else:
            self._retrying(self._connect, _is_half_made, seconds=20)

    def call(self, method: str, request: Message, response: Message, *, patient: bool = True) -> None:
        """Call the store. A write that is retried may have landed already, so writers expect conflicts."""
        on_postgresql = self.location.kind == "postgresql"
        may_be_postgresql = on_postgresql or self.location.kind == "grpc"
        if may_be_postgresql and request.ByteSize() > long_texts.LONGEST:
            # Behind a server it is seldom that, and KFP's pages show the texts. So only the longest kind is packed.
            long_texts.pack(request := copy.deepcopy(request), only=() if on_postgresql else [DEPENDENCIES])
        if on_postgresql and _BACKSLASH.encode() in request.SerializeToString():
            request = copy.deepcopy(request)
            replace_text(request, lambda text: text.replace(_BACKSLASH, _STAND_IN))
        with self._lock:
            seconds = self._patience if patient else 2
            self._retrying(lambda: self._call_once(method, request, response), self._may_pass, seconds)
        if on_postgresql and _STAND_IN.encode() in response.SerializeToString():
            replace_text(response, lambda text: text.replace(_STAND_IN, _BACKSLASH))
        if may_be_postgresql and long_texts.MARK.encode() in response.SerializeToString():
            long_texts.unpack(response)

    def _connect(self) -> None:
        with self._turn():
            self._client = _Client(copy.deepcopy(self.location.config))

    def _call_once(self, method: str, request: Message, response: Message) -> None:
        if self._process != os.getpid() and self.location.kind != "memory":
            # A forked process must neither use its parent's socket, nor close it.
            self._process, self._parents_client, self._client = os.getpid(), self._client, None
        if self._client is None:
            self._connect()
        try:
            with self._turn():
                self._client._call_method(method, request, response)
        except errors.StatusError as error:
            if isinstance(error, errors.InternalError) and _TAKEN.search(_cause(error)):
                meant = errors.AbortedError if _REWRITTEN.search(_cause(error)) else errors.AlreadyExistsError
                raise meant(str(error)) from None
            if self.location.is_server and method.startswith("Put") and (unseen := _NEW_TYPE.search(str(error))):
                raise errors.AbortedError(unseen[0]) from None
            if self.location.is_server and self._may_pass(error) and not isinstance(error, errors.AbortedError):
                self._client = None
            raise

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Queue for a SQLite file, since MLMD sleeps for 100 ms whenever it finds one busy.

        This is only for speed. SQLite's own locks keep the file right, so nobody waits here for long.
        """
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                if self.location.kind == "sqlite":
                    # The folder, because closing a descriptor of the file would drop SQLite's locks on it.
                    stack.callback(os.close, folder := os.open(self.location.path.parent, os.O_RDONLY))
                    stack.callback(_unlock, folder)
                    _lock_if_soon(folder)
            yield

    def _is_away(self, error: Exception) -> bool:
        return self._may_pass(error) and not _LOGIN_REFUSED.search(_cause(error))

    @staticmethod
    def _may_pass(error: BaseException) -> bool:
        if isinstance(error, errors.InternalError | errors.UnknownError):
            return bool(_PASSING.search(_cause(error))) and not _CANNOT_WRITE.search(_cause(error))
        away = errors.UnavailableError | errors.DeadlineExceededError | errors.CancelledError
        return isinstance(error, RuntimeError | errors.AbortedError | away)

    def _retrying(self, work: Callable[[], None], may_pass: Callable[[Any], bool], seconds: float) -> None:
        has_warned = False

        def tell_of_long_wait(waited: float) -> None:
            nonlocal has_warned
            if not has_warned and self.location.is_server and waited > 5:
                has_warned = True
                logging.warning("Waiting for the store %s, for up to %d s.", self.location, seconds)

        try:
            patiently(work, may_pass, seconds, pauses=(0.015, 1.5), on_pause=tell_of_long_wait)
        except (RuntimeError, errors.StatusError) as error:
            if isinstance(error, errors.InternalError | errors.UnknownError) and _CANNOT_WRITE.search(_cause(error)):
                cause = f"The store {self.location} cannot be written ({_cause(error)[:200]})"
                raise StoreUnavailable(cause, fix="Free some space or make it writable, or choose a --store.") from None
            if not self._may_pass(error):
                raise
            raise self._unavailable(error) from None

    def _unavailable(self, error: Exception) -> StoreUnavailable:
        cause = _cause(error)
        if password := self.location.password:
            cause = cause.replace(password, "***")
        fix = {
            "sqlite": "Check that it is a SQLite file that you may write.",
            "mysql": f"Check the server, the user and {PASSWORD_VARIABLE}. MySQL needs mysql_native_password.",
            "postgresql": f"Check the server, the user and {PASSWORD_VARIABLE}.",
        }.get(self.location.kind, "Check that the server is up, and its host and port.")
        if self.location.uses_tls:
            fix += f" If its certificate is not a public one, set {CA_VARIABLE}."
        return StoreUnavailable(f"The store {self.location} does not answer ({cause[:200]})", fix=fix)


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
    return bool(_HALF_MADE.search(_cause(error)))


def _unlock(descriptor: int) -> None:
    """Closing is not enough if another thread forked meanwhile."""
    with contextlib.suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def _lock_if_soon(descriptor: int) -> None:
    for pause in range(1, 64):  # Half a second in all.
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        time.sleep(pause / 4000)


def _cause(error: Exception) -> str:
    """Without the record and the query that MLMD quotes, which may hold any word."""
    text, start = " ".join(str(error).split()), "Error when executing query: "
    text = text.rpartition(start)[2] if text.startswith("Cannot create node") else text.removeprefix(start)
    return text.partition(" query: ")[0]
