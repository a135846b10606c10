"""`Cloud`: the requests that a kind of bucket has to answer, and the patience that all have with an outage."""

import abc
import contextlib
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.files.buckets.place import Place
from kubeflow_adapter.retrying import patiently

PATIENCE_VARIABLE = "KUBEFLOW_ADAPTER_S3_PATIENCE"
S3_AWAY, GCS_AWAY = "The S3 store does not answer", "Google Cloud Storage does not answer"
PART_BYTES = 16 * 2**20  # A larger file goes in parts.

_LONGEST_QUOTE = 300

Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Object:
    size: int
    mark: str  # It changes with the content, however soon that is rewritten.
    modified: int  # In whole seconds, which is all that S3 keeps.
    tensorflows_time: int = 0  # What earlier releases took for the mark of a file at gs://.

    @property
    def version(self) -> tuple[int, str]:
        return self.size, self.mark or str(self.modified)


class Page(NamedTuple):
    """A part of a listing, with whole keys."""

    objects: Sequence[tuple[str, Object]]
    folders: Sequence[str]
    next: str  # What to give for the page after it. It is empty on the last.


class Cloud(abc.ABC):
    """One process's client. Threads may share it.

    Each request raises `ServiceAway` once an outage has lasted too long, which is after a few seconds unless it is
    `patient`. It raises `BadInput` if it was refused, or could not be made with these settings.
    """

    connections: int  # How many requests to make at a time.

    @abc.abstractmethod
    def page(self, start: Place, after: str, by_folder: bool, most: int, patient: bool) -> Page:
        """The objects whose keys begin with that of `start`. `by_folder` stops at the next slash."""

    @abc.abstractmethod
    def head(self, place: Place) -> Object | None: ...

    @abc.abstractmethod
    def read(self, place: Place) -> bytes: ...

    @abc.abstractmethod
    def write(self, place: Place, content: bytes, only_if_new: bool = False) -> bool:
        """False if it had to be new, and is there already."""

    @abc.abstractmethod
    def download(self, place: Place, size: int, file: str) -> None: ...

    @abc.abstractmethod
    def upload(self, file: str, place: Place) -> None: ...

    @abc.abstractmethod
    def begin_upload(self, place: Place, patient: bool) -> None:
        """Begin one and give it up, which takes the right to write and stores no object."""

    @abc.abstractmethod
    def copy(self, source: Place, size: int, target: Place) -> None:
        """No byte passes through this machine."""

    @abc.abstractmethod
    def delete(self, place: Place) -> None:
        """It is no fault if the object is not there."""

    def delete_at_once(self, place: Place, keys: Sequence[str]) -> Sequence[str]:
        """Delete what it can of these objects of the place's bucket in a few requests. Returns the others."""
        return keys

    def unfinished_uploads(self, place: Place) -> list[str]:
        """The keys, at or under a place, whose parts take up room."""
        return []

    def abort_uploads(self, place: Place) -> None:
        return

    @abc.abstractmethod
    def explained(self, error: Exception, place: Place, action: str) -> AdapterError | None:
        """An error of the client's in the user's words. None for any other, such as a full disk."""

    def attempt(self, action: str, place: Place, work: Callable[[], Answer], patient: bool = True) -> Answer:
        """Do some work, and do it again for as long as an outage may be brief. `action` is a verb for messages."""

        def once() -> Answer:
            try:
                return work()
            except Exception as error:
                if (explained := self.explained(error, place, action)) is None:
                    raise
            raise explained  # Outside the handler, so that no traceback shows the client's own message.

        with contextlib.suppress(ServiceAway):  # The patience begins after this, since a large transfer may take long.
            return once()
        seconds = _patience() if patient else min(_patience(), 4)
        return patiently(once, lambda error: isinstance(error, ServiceAway), seconds, pauses=(0.15, 2))


def address_in(url: str) -> str:
    """Without a login or a path."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def quoted(message: object, secrets: Iterable[str | None]) -> str:
    """A server's own words, to follow ours. Some servers repeat the request in them, with its credentials."""
    text = " ".join(str(message or "").split())
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    text = re.sub(r"(?i)\b(signature|credential|[\w-]*token|upload_id|authorization)(=|: ?).*", r"\1\2***", text)
    return f': "{text[:_LONGEST_QUOTE].rstrip(".")}"' if text else ""


def _patience() -> float:
    try:
        return float(os.environ.get(PATIENCE_VARIABLE) or 120)
    except ValueError:
        raise BadInput(f"{PATIENCE_VARIABLE} is not a number", fix="Give it in seconds.") from None
