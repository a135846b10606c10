"""A stand-in for multi-user KFP's REST API. It runs each submitted spec with `kfp.local`."""

import contextlib
import http.server
import json
import os
import signal
import threading
import urllib.parse
import uuid

import yaml

from tests.support import kfp_local

TOKEN = "projected-token"


class KfpApi(http.server.ThreadingHTTPServer):
    def __init__(self, driver, python, image):
        super().__init__(("127.0.0.1", 0), _Handler)
        self._launch, self._image, self._lock = (driver, python), image, threading.Lock()
        self.stored, self.told = {"experiments": [], "runs": []}, []
        self.url, self._processes = f"http://127.0.0.1:{self.server_port}", {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()
        for run_id in self._processes:
            self._signal(run_id, signal.SIGKILL)

    def answer(self, method, path, query, body):
        kind, _, rest = path.removeprefix("/apis/v2beta1/").partition("/")
        with self._lock:
            if not kind:
                return 404, {}  # Its older API, which is the only one to say why a task is pending.
            if rest.endswith("/tasks"):
                return 404, {}  # Only KFP 3 has these.
            if kind == "runs" and method == "GET" and not rest and "filter" not in query:
                return 200, {"runs": self.stored["runs"][:1]}
            if kind == "healthz":
                return 200, {"multi_user": True}
            if rest:
                return self._about_run(*rest.partition(":")[::2])
            scope = "namespace" if kind == "experiments" else "experiment_id"
            if not (body or query).get(scope):
                return 400, {"error": f"Multi-user mode needs {scope}."}
            name = body["display_name"] if body else json.loads(query["filter"])["predicates"][0]["string_value"]
            wanted = (name.lower(), (body or query)[scope])  # MySQL ignores case.
            found = [s for s in self.stored[kind] if (s["display_name"].lower(), s[scope]) == wanted]
            if method == "GET":
                return 200, {kind: found} if found else {}
            if found and kind == "experiments":
                return 409, {"error": "It exists."}
            self.stored[kind].append(made := body | {f"{kind[:-1]}_id": str(uuid.uuid4())})
            if kind == "runs":
                self._start(made)
            return 200, made

    def _about_run(self, run_id, verb):
        (run,) = (run for run in self.stored["runs"] if run["run_id"] == run_id)
        self.told += [verb] * bool(verb)
        if verb == "terminate" and self._processes[run_id].poll() is not None:
            return 400, {"error": "Failed to terminate a run. Row not found"}
        if verb == "terminate":
            self._signal(run_id, signal.SIGTERM)
        elif verb == "retry":
            self._start(run)
        return 200, {"state": {None: "RUNNING", 0: "SUCCEEDED"}.get(self._processes[run_id].poll(), "FAILED")}

    def _start(self, run):
        spec, file = run["pipeline_spec"], self._image.parent / f"{run['run_id']}.yaml"
        file.write_text(yaml.safe_dump_all(spec.values() if "platform_spec" in spec else [spec]))
        parameters, pod = run["runtime_config"]["parameters"], f"kfp-pod-{run['run_id']}"
        process = kfp_local.start(*self._launch, file, self._image, parameters, KFP_POD_NAME=pod)
        self._processes[run["run_id"]] = process
        threading.Thread(target=lambda: print(process.stdout.read()[-3000:]), daemon=True).start()

    def _signal(self, run_id, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._processes[run_id].pid, number)
        self._processes[run_id].wait()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url, length = urllib.parse.urlsplit(self.path), int(self.headers.get("Content-Length") or 0)
        query, body = dict(urllib.parse.parse_qsl(url.query)), json.loads(self.rfile.read(length) or "null")
        is_known = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        status, reply = self.server.answer(self.command, url.path, query, body) if is_known else (401, {})
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
