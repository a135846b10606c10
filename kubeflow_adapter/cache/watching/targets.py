"""What an HTTP request is about, so that a write and a read of one object are seen to meet.

On S3 both have the object's path. Google's API has a path of its own for each, so those are put into S3's form.
"""

import json
import re
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

_UPLOAD = re.compile(r"/upload/storage/v1/b/([^/]+)/o/?")
_OBJECT = re.compile(r"(?:/download)?/storage/v1/b/(?:[^/]+/o/[^/]+/(rewrite|copy)To/b/)?([^/]+)/o/([^/]+)(/compose)?")
_BUCKET = re.compile(r"/storage/v1/b/[^/]+")
_NAME = re.compile(rb'"name": ?("(?:[^"\\]|\\.)*")')


class Target(NamedTuple):
    method: str
    path: str


def is_named_in_body(method: str, url: str) -> bool:
    """If so, `target_of` needs what is sent next."""
    parts = urlsplit(url)
    return method == "POST" and bool(_UPLOAD.fullmatch(parts.path)) and not {"name", "upload_id"} & _query(url).keys()


def target_of(method: str, url: str, content: object) -> Target | None:
    """None for a request that says nothing new, as for a later part of an upload."""
    path, query = urlsplit(url).path, _query(url)
    if upload := _UPLOAD.fullmatch(path):
        if "upload_id" in query:
            return None
        in_body = _NAME.search(content[:8192]) if isinstance(content, bytes) else None
        name = query["name"][0] if "name" in query else json.loads(in_body[1]) if in_body else None
        return Target("PUT", f"/{upload[1]}/{name}") if name else Target(method, path)
    if found := _OBJECT.fullmatch(path):
        return Target("PUT" if found[1] or found[4] else method, f"/{found[2]}/{unquote(found[3])}")
    # Google's client asks about the bucket in the background, so only sometimes before the step ends.
    return None if method == "GET" and _BUCKET.fullmatch(path) else Target(method, path)


def _query(url: str) -> dict[str, list[str]]:
    return parse_qs(urlsplit(url).query)
