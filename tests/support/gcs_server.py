"""Google Cloud Storage on loopback: `python gcs_server.py PORT`.

It is gcp-storage-emulator, with a stand-in for three things that Google documents and the emulator lacks: a write on
a condition, a listing in pages, and a name that ends in a slash. It asks nobody for credentials.
"""

import functools
import http.server
import sys
from http import HTTPStatus
from urllib.parse import quote

from gcp_storage_emulator import server, storage
from gcp_storage_emulator.exceptions import NotFound
from gcp_storage_emulator.handlers import objects

PAGE = 1000


class Storage(storage.Storage):
    def _object_path(self, bucket, name):
        """`data` and `data/` are two objects."""
        return f"{bucket}/object-{quote(name, safe='')}"

    def _write_config_to_file(self):
        """Nothing outlives the process, and it would write down every object after each request."""


def insert(request, response, store):
    """The server takes one request at a time, so nothing comes between the check and the write."""
    if request.data is None:
        request._data = b""  # It takes an empty object for a missing body.
    if wanted := request.query.get("ifGenerationMatch"):
        found = store.objects.get(request.params["bucket_name"], {}).get(request.data["meta"]["name"])
        if wanted != [found["generation"] if found else "0"]:
            response.status = HTTPStatus.PRECONDITION_FAILED
            return
    objects.insert(request, response, store)
    if request.query["uploadType"] == ["resumable"] and response.status == HTTPStatus.OK:
        response["Location"] += f"&name={quote(request.data['name'])}"  # A relay tells the parts of an upload by it.


def ls(request, response, store):
    query = {name: values[0] for name, values in request.query.items()}
    try:
        items, prefixes = store.get_file_list(
            request.params["bucket_name"], query.get("prefix"), query.get("delimiter")
        )
    except NotFound:
        response.status = HTTPStatus.NOT_FOUND
        return
    by_name, most = {item["name"]: item for item in items}, min(PAGE, int(query.get("maxResults", PAGE)))
    names = sorted(name for name in (*by_name, *prefixes) if name > query.get("pageToken", ""))
    page = {
        "items": [by_name[name] for name in names[:most] if name in by_name],
        "prefixes": [name for name in names[:most] if name not in by_name],
    }
    response.json(page | ({"nextPageToken": names[most - 1]} if len(names) > most else {}))


class Server(http.server.HTTPServer):
    request_queue_size = 128


if __name__ == "__main__":
    ours = {objects.insert: insert, objects.ls: ls}
    for _, handlers in server.HANDLERS:
        handlers.update({method: ours.get(handler, handler) for method, handler in handlers.items()})
    handler = functools.partial(server.RequestHandler, Storage(use_memory_fs=True))
    Server(("127.0.0.1", int(sys.argv[1])), handler).serve_forever()
