"""Within one process, only one thread at a time may be inside SQLite.

ML Metadata has a copy of SQLite of its own, and a file's locks do not keep apart two copies in one process. Worse,
either would undo a write that the other has begun, and closing a file in one drops the other's locks on it. A fork in
the middle of a write would leave the child believing that it holds those locks.
"""

import contextlib
import gc
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import wrapt

_lock = threading.RLock()
os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextlib.contextmanager
def turn() -> Iterator[None]:
    with _lock:
        was_collecting = gc.isenabled()
        gc.disable()  # The collector might close a forgotten client of ML Metadata's.
        try:
            yield
        finally:
            if was_collecting:
                gc.enable()


@wrapt.when_imported("ml_metadata.metadata_store.metadata_store")
def _make_ml_metadata_take_turns(module: Any) -> None:
    """Also a client of the user's or of TFX's, which may be at work when a thread of ours renews a lease."""

    def in_turn(call: Callable[..., Any], _: object, arguments: Any, keywords: Any) -> Any:
        with _lock:
            return call(*arguments, **keywords)

    for name in ("__init__", "_pywrap_cc_call"):
        wrapt.wrap_function_wrapper(module, f"MetadataStore.{name}", in_turn)
