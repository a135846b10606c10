"""Reach a test's database past the store."""

import contextlib
import socket
import threading

from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.sql.drivers import driver_for


def execute(url, *statements):
    """Gives the rows of the last."""
    with contextlib.closing(driver_for(Location.of(url)).connect()) as connection:
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall()) if cursor.description else []


def another(url):
    """The URL of a second database beside this one."""
    place, mark, options = url.partition("?")
    return f"{place}_other{mark}{options}"


class LosingRelay:
    """Passes all on to a port, but hangs up in place of the answer to every other COMMIT."""

    def __init__(self, port):
        self._target, self._listener = port, socket.create_server(("127.0.0.1", 0))
        self.port, self.commits = self._listener.getsockname()[1], 0
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server, losing = socket.create_connection(("127.0.0.1", self._target)), threading.Event()
                for ends in ((client, server, losing, True), (server, client, losing, False)):
                    threading.Thread(target=self._pass_on, args=ends, daemon=True).start()

    def _pass_on(self, source, target, losing, is_request):
        with contextlib.suppress(OSError), source:
            while (data := source.recv(2**16)) and (is_request or not losing.is_set()):
                if is_request and data.rstrip(b"\0").endswith(b"COMMIT"):
                    self.commits += 1
                    losing.set() if self.commits % 2 else None
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)
