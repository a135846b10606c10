"""A bucket as a test sees it, through a client of its own, and a relay that shows what others ask of it."""

import http.client
import http.server
import json
import re
import ssl
import threading
import uuid
from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote

import requests

from kubeflow_adapter.files import file_system_for
from tests.support import servers


class Bucket:
    """
    Attributes:
        url: `s3://NAME`.
        variables: What a process needs to reach it, with a folder of its own for local copies.
        endpoint: The one of them that has the server's address.
        files: Our `FileSystem` for it.
    """

    endpoint, files = "AWS_ENDPOINT_URL", file_system_for("s3://")

    def __init__(self, endpoint, staging):
        import boto3

        self.name = f"test-{uuid.uuid4().hex}"
        self.url, self.staging = f"s3://{self.name}", staging / "kubeflow-adapter-staging"
        self.variables = {"AWS_ENDPOINT_URL": endpoint, "KUBEFLOW_ADAPTER_STAGING": str(staging), **servers.S3_WRITER}
        keys = {name.lower(): value for name, value in servers.S3_WRITER.items()}
        self.client = boto3.client("s3", endpoint_url=endpoint, **keys)
        self.client.create_bucket(Bucket=self.name)

    def write(self, key, content=""):
        self.client.put_object(Bucket=self.name, Key=key, Body=content)

    def read(self, key):
        """It also takes a whole URL."""
        return self.client.get_object(Bucket=self.name, Key=key.removeprefix(f"{self.url}/"))["Body"].read()

    def delete(self, key):
        self.client.delete_object(Bucket=self.name, Key=key.removeprefix(f"{self.url}/"))

    def keys(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return sorted(entry["Key"] for page in pages for entry in page.get("Contents", ()))

    def unfinished_uploads(self):
        return [upload["Key"] for upload in self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", ())]


class GoogleBucket:
    """The same at `gs://NAME`."""

    endpoint, files = "STORAGE_EMULATOR_HOST", file_system_for("gs://")

    def __init__(self, endpoint, staging):
        self.name, self._server = f"test-{uuid.uuid4().hex}", endpoint
        self.url, self.staging = f"gs://{self.name}", staging / "kubeflow-adapter-staging"
        self.variables = {self.endpoint: endpoint, "KUBEFLOW_ADAPTER_STAGING": str(staging)}
        # TensorFlow knows no emulator. Whatever goes astray must find no account, and get no further than loopback.
        self.variables |= {"GOOGLE_APPLICATION_CREDENTIALS": "", "CLOUDSDK_CONFIG": str(staging / "no gcloud")}
        self.variables |= dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), "127.0.0.1:9")
        self.variables |= {"https_proxy": "http://127.0.0.1:9", "no_proxy": "127.0.0.1", "NO_GCE_CHECK": "true"}
        self._ask("POST", "storage/v1/b", json={"name": self.name})

    def write(self, key, content=""):
        query, body = {"uploadType": "media", "name": key}, content.encode() if isinstance(content, str) else content
        self._ask("POST", f"upload/storage/v1/b/{self.name}/o", params=query, data=body)

    def read(self, key):
        return self._ask("GET", self._path_of(key), params={"alt": "media"}).content

    def delete(self, key):
        self._ask("DELETE", self._path_of(key))

    def described(self, key):
        return self._ask("GET", self._path_of(key)).json()

    def keys(self, prefix=""):
        found = self._ask("GET", f"storage/v1/b/{self.name}/o", params={"prefix": prefix}).json()
        return sorted(entry["name"] for entry in found.get("items", ()))

    def unfinished_uploads(self):
        return []  # They take no room there, and nothing lists them.

    def _path_of(self, key):
        return f"storage/v1/b/{self.name}/o/{quote(key.removeprefix(f'{self.url}/'), safe='')}"

    def _ask(self, method, path, **options):
        answer = requests.request(method, f"{self._server}/{path}", timeout=60, **options)
        answer.raise_for_status()
        return answer


class Request(NamedTuple):
    """In the same terms for both kinds of bucket."""

    method: str
    key: str
    query: str
    headers: dict
    is_copy: bool
    is_download: bool
    is_upload: bool
    is_later_part: bool

    @classmethod
    def of(cls, method, target, headers, body):
        path, _, query = target.partition("?")
        if "/storage/v1/" not in path:
            key, is_copy = unquote(path[1:].partition("/")[2]), "x-amz-copy-source" in headers
            is_download = method == "GET" and bool(key) and not query
            return cls(method, key, query, headers, is_copy, is_download, method == "PUT", "partNumber=2" in query)
        is_upload, named = path.startswith("/upload/"), re.search(rb'"name": ("[^"]*")', body[:4096])
        key = unquote(path.rpartition("/o/")[2]) if "/o/" in path else parse_qs(query).get("name", [""])[0]
        key = key or (json.loads(named[1]) if named else "")
        is_later = bool(re.match("bytes [1-9]", headers.get("content-range", "")))
        return cls(method, key, query, headers, "/rewriteTo/" in path, "alt=media" in query, is_upload, is_later)


class Relay(http.server.ThreadingHTTPServer):
    """Passes requests on to the store.

    Attributes:
        interfere: It is called with each request first. It may wait, or give a status to answer with, or a
            status and a body. With the status 0, the connection is closed without an answer.
    """

    request_queue_size = 128

    def __init__(self, endpoint, tls=()):
        """`tls` is a certificate file and its key file."""
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.store, self.url = endpoint.removeprefix("http://"), f"http{'s' * bool(tls)}://127.0.0.1:{self.server_port}"
        self.requests, self.interfere = [], lambda request: None
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def downloads(self):
        return sorted(request.key for request in self.requests if request.is_download)

    def handle_error(self, request, address):
        """Tests kill clients in the middle of a request."""

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request.of(self.command, self.path, {n.lower(): text for n, text in self.headers.items()}, body)
        self.server.requests.append(request)
        status, headers, content = self.server.interfere(request), {}, b""
        if isinstance(status, tuple):
            status, content = status[0], status[1].encode()
        if status == 0:
            self.close_connection = True
            return
        if status is None:
            store = http.client.HTTPConnection(self.server.store)
            store.request(self.command, self.path, body, dict(self.headers))
            with store.getresponse() as answer:
                status, headers, content = answer.status, dict(answer.headers), answer.read()
            store.close()
        self.send_response_only(status)
        headers.pop("Transfer-Encoding", None)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay
