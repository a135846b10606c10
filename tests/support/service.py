"""A service on loopback, which answers every request with its present text, or with what was put at that path."""

import http.server
import threading


class Service:
    def __init__(self, text="1"):
        self.text, self.by_path, self.requests, self.grows = text, {}, 0, False
        service, self.received = self, []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                service.requests += 1
                self.send_response(200)
                self.end_headers()
                self.wfile.write(service.by_path.get(self.path, service.text).encode())
                if service.grows:
                    service.text += "0"

            def do_PUT(self):
                service.received.append(self.path)
                service.by_path[self.path] = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                self.send_response(200)
                self.end_headers()

            do_POST = do_PUT

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}/"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
