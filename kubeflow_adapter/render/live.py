"""`report --live`: a server on loopback that has the page, and the page's later versions, and nothing else."""

import json
import os
import re
import socketserver
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qs

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.render import report
from kubeflow_adapter.render.following import Follower

_ADDRESS = "127.0.0.1"
# Any site can point a name of its own at loopback. Any port will do, since `ssh -L` may change it.
_OWN_NAME = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)


class LiveReport:
    """It serves at `url`, from threads of its own, until it is closed or this process ends."""

    def __init__(self, follower: Follower, port: int) -> None:
        if type(port) is not int or not 0 <= port <= 65535:
            raise BadInput(f"{port!r} is no port", fix="Give a number up to 65535, or leave it out for a free one.")
        try:
            self._server = _Server((_ADDRESS, port), _Handler)
        except OSError as error:
            cause = f"Cannot serve on port {port}: {os.strerror(error.errno or 0)}"
            raise BadInput(cause, fix="Choose another --port, or leave it out for a free one.") from None
        self._server.follower = follower
        self.url = f"http://{_ADDRESS}:{self._server.server_address[1]}/"
        self._serving = threading.Thread(target=self._server.serve_forever, args=[0.1], daemon=True)
        self._serving.start()

    def wait(self) -> None:
        """Return once another thread has closed it."""
        while self._serving.is_alive():
            self._serving.join(0.5)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> "LiveReport":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"LiveReport({self.url})"


class _Server(socketserver.ThreadingTCPServer):
    """Not an `HTTPServer`, which would first look this machine's name up."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64
    follower: Follower

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], OSError):  # A tab was closed in the middle of an answer.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 60

    def do_GET(self) -> None:
        hosts, (path, _, query) = self.headers.get_all("Host", []), self.path.partition("?")
        if len(hosts) != 1 or not _OWN_NAME.fullmatch(hosts[0].strip()):
            self._answer(HTTPStatus.FORBIDDEN, f"This report answers only to {_ADDRESS} and localhost.")
        elif path == "/":
            self._page()
        elif path == "/update":
            self._update(parse_qs(query).get("from", []))
        else:
            self._answer(HTTPStatus.NOT_FOUND, "There is only the report, at /.")

    def _refuse(self) -> None:
        self._answer(HTTPStatus.METHOD_NOT_ALLOWED, "This report only reads.", Allow="GET, HEAD")

    do_HEAD = do_GET
    do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _refuse

    def _page(self) -> None:
        content, problem = self.server.follower.current(patience=3, at_once=True)
        while not (content or problem):
            content, problem = self.server.follower.current(patience=1)
        if content:
            self._answer(HTTPStatus.OK, report.page_of(content, is_live=True), "text/html")
        else:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, f"{problem}\nThis page tries again by itself.", Refresh="2")

    def _update(self, known: list[str]) -> None:
        content, problem = self.server.follower.current(patience=2)
        update = {"problem": problem}
        if content and [content.version] != known:
            update |= {"version": content.version, "body": content.body}
        self._answer(HTTPStatus.OK, json.dumps(update), "application/json")

    def _answer(self, status: HTTPStatus, text: str, kind: str = "text/plain", **headers: str) -> None:
        body = text.encode(errors="replace")
        headers |= {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        headers |= {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        """An open page asks every second."""
