"""Which connections make a step a source: those that reach a service, and not the step's own processes."""

import contextlib
import errno
import functools
import ipaddress
import os
import re
import socket
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import psutil

from kubeflow_adapter.cache.watching import callers, events, targets
from kubeflow_adapter.cache.watching.events import Kind
from kubeflow_adapter.values import digest

Address = tuple[str, int] | str  # A text is the path of a Unix socket.

_LOOKUPS_AND_STATISTICS = (53, 853, 5353, 5355, 8125)
_SOCKETS_OF_THE_SYSTEM = re.compile(
    r"/(var/)?run/(nscd|systemd|dbus|user|nvidia)|/var/lib/sss/|/dev/|.*(X11|nvidia|cuda)"
)
_TELEMETRY = re.compile(r"(sentry_sdk|posthog|opentelemetry|ddtrace|prometheus_client)\b|.*(telemetry|usage_stats)")
_UNDER_WAY = (0, errno.EINPROGRESS, errno.EAGAIN)


@dataclass(frozen=True)
class Neighbourhood:
    """What a step may talk to and stay reusable."""

    run: int  # The id of the run's process. A step inherits its sockets, which are still no servers of the step's own.
    began: float  # When the step did, in seconds since the epoch.
    ours: Sequence[tuple[str, int]] = ()  # The addresses of our store and of Katib.
    trackers: Sequence[tuple[str, int]] = ()  # Those that the environment names.

    def kind_of(self, address: Address, step: int) -> Kind | None:
        """What it means that a process of the step has reached this address. None if it means nothing."""
        if isinstance(address, str):
            return None if _SOCKETS_OF_THE_SYSTEM.match(address) or self._is_own(address, step) else Kind.CONNECTED
        host, port = address
        # A cloud's metadata service, which gives credentials, has a link-local address.
        if port in _LOOKUPS_AND_STATISTICS or _ip(host).is_link_local or _is_among(address, self.ours):
            return None
        if _is_among(address, self.trackers):
            return Kind.TRACKED
        return None if _is_here(host) and self._is_own(port, step) else Kind.CONNECTED

    def _is_own(self, where: int | str, step: int) -> bool:
        with contextlib.suppress(psutil.Error):
            main = psutil.Process(step)
            # A process's time of birth is known only to a second or so.
            newer = [child for child in main.children(True) if step != self.run or child.create_time() > self.began + 1]
            is_served = any(where in _served_by(process) for process in (main, *newer))
            return is_served and where not in _served_by(psutil.Process(self.run))
        return False


def would_succeed(address: Address, is_datagram: bool) -> bool:
    """For a connection whose outcome we will not see. In doubt, it would. Nothing is sent to any service."""
    if isinstance(address, str):
        return address.startswith("\0") or os.path.exists(address)
    host, port = address
    if _is_here(host):
        listening = psutil.net_connections("udp" if is_datagram else "tcp")
        if any(found.laddr.port == port and not found.raddr for found in listening):
            return True
    elif is_datagram:
        return False  # The C library and many programs do this only to learn their own address.
    # With no listener it still succeeds if the port is forwarded. A datagram socket shows whether there is a route.
    kind = socket.SOCK_STREAM if _is_here(host) else socket.SOCK_DGRAM
    with socket.socket(_family_of(host), kind) as probe:
        probe.settimeout(1)
        return not is_datagram and probe.connect_ex(address) in _UNDER_WAY


def named_trackers() -> list[tuple[str, int]]:
    """A child process logs to these too, and there we cannot see whose call it is."""
    found = []
    for name in ("MLFLOW_TRACKING_URI", "WANDB_BASE_URL"):
        with contextlib.suppress(ValueError):
            if (url := urlsplit(os.environ.get(name, ""))).hostname and url.scheme in ("http", "https"):
                found.append((str(url.hostname), url.port or (443 if url.scheme == "https" else 80)))
    return found


def still_open(names: Sequence[str]) -> set[str]:
    """Those of these services to whose ports this process is still connected."""
    found = psutil.Process().net_connections("tcp") if names else ()
    ports = {str(connection.raddr.port) for connection in found if connection.status == psutil.CONN_ESTABLISHED}
    return {name for name in names if name.rpartition(":")[2] in ports}


def request_in(content: object) -> tuple[str, str] | None:
    """The method and the target, if this is the start of an HTTP request."""
    found = re.match(rb"([A-Z]+) (\S+) HTTP/", content[:8192]) if isinstance(content, bytes) else None
    return (found[1].decode(), found[2].decode("latin-1")) if found else None


def name_of(address: Address) -> str:
    if isinstance(address, str):
        return address.replace("\0", "@")
    return f"[{address[0]}]:{address[1]}" if ":" in address[0] else f"{address[0]}:{address[1]}"


@contextlib.contextmanager
def watching(neighbourhood: Neighbourhood, step: int) -> Iterator[None]:
    """Follow Python's own sockets. Here we can tell a host's name, whose call it is, and whether it failed."""
    asked, unnamed = threading.local(), threading.local()

    def reached(address: Any, host: str = "") -> None:
        modules = [str(frame.f_globals.get("__name__")) for frame in callers.library_frames()]
        if any(map(_TELEMETRY.match, modules)):
            return
        if isinstance(address, tuple):
            host, address = host or address[0], (socket.getaddrinfo(*address[:2])[0][4][0], address[1])
        kind = neighbourhood.kind_of(address if isinstance(address, tuple) else os.fsdecode(address), step)
        if kind is not None:
            is_tracker = any(module.partition(".")[0] in callers.TRACKERS for module in modules)
            name = name_of((host, address[1]) if isinstance(address, tuple) else os.fsdecode(address))
            events.tell(Kind.TRACKED if is_tracker else kind, name)

    def connect(plain: Any, sock: socket.socket, address: Any) -> Any:
        if sock.type != socket.SOCK_STREAM:
            return plain(sock, address)
        events.observe(lambda: events.tell(Kind.EXCUSED, str(address[1]) if isinstance(address, tuple) else address))
        host, failure = vars(asked).get(address[1], "") if isinstance(address, tuple) else "", None
        try:
            return (failure := plain(sock, address))
        except OSError as error:
            failure = error.errno or errno.ETIMEDOUT
            raise
        finally:
            if (failure or 0) in _UNDER_WAY:
                events.observe(reached, address, host)

    def looked_up(host: Any, port: Any, *_: object) -> None:
        if isinstance(host, str) and str(port).isdigit():
            vars(asked)[int(port)] = host  # type: ignore[index]

    def sent(connection: Any, content: object) -> None:
        if request := request_in(content) or vars(unnamed).pop("upload", None):
            if request_in(content) and targets.is_named_in_body(*request):
                unnamed.upload = request
            elif target := targets.target_of(request[0], request[1], content):
                host = name_of((connection.host, connection.port))
                events.tell(Kind.REQUESTED, f"{host} {digest(host, target.path)}", target.method)

    with contextlib.ExitStack() as stack:
        handlers: dict[str, Any] = {"socket.getaddrinfo": looked_up, "http.client.send": sent}
        stack.enter_context(events.auditing({n: functools.partial(events.observe, h) for n, h in handlers.items()}))
        for name in ("connect", "connect_ex"):
            plain = getattr(socket.socket, name)
            setattr(socket.socket, name, lambda sock, address, plain=plain: connect(plain, sock, address))
            stack.callback(setattr, socket.socket, name, plain)
        yield


def _served_by(process: psutil.Process) -> set[int | str]:
    with contextlib.suppress(psutil.Error):
        found = (c.laddr for c in process.net_connections("all") if c.laddr and not c.raddr)
        return {place.replace("@", "\0", place[0] == "@") if isinstance(place, str) else place.port for place in found}
    return set()


def _is_among(address: tuple[str, int], services: Sequence[tuple[str, int]]) -> bool:
    for host, port in services:
        with contextlib.suppress(OSError):
            if port == address[1] and _ip(address[0]) in [_ip(str(a[4][0])) for a in socket.getaddrinfo(host, port)]:
                return True
    return False


def _is_here(host: str) -> bool:
    with contextlib.suppress(OSError), socket.socket(_family_of(host), socket.SOCK_DGRAM) as probe:
        probe.bind((host, 0))
        return True
    return False


def _ip(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    found = ipaddress.ip_address(host)
    return getattr(found, "ipv4_mapped", None) or found


def _family_of(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
