"""Work that Beam and TensorFlow repeat in each step, and that changes no result."""

import contextlib
import functools
import gc
import gettext
import sys
from collections.abc import Iterator
from typing import Any

_OBJECTS_BETWEEN_COLLECTIONS = 20_000  # Python's 700 is reached within each node of a graph that they build.


@contextlib.contextmanager
def taken() -> Iterator[None]:
    with contextlib.ExitStack() as stack:

        def replace(owner: object, name: str, value: object) -> None:
            if hasattr(owner, name):
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

        replace(gettext, "find", _remembering(gettext.find))
        # For each function that it converts, AutoGraph goes through every module, in case its source is in a .par file.
        replace(
            sys.modules.get("tensorflow.python.autograph.pyct.inspect_utils"), "_fix_linecache_record", lambda _: None
        )
        if gc.get_threshold()[0]:
            stack.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(max(gc.get_threshold()[0], _OBJECTS_BETWEEN_COLLECTIONS))
        yield


def _remembering(plain: Any) -> Any:
    """Beam builds thousands of argument parsers, and each looks for its messages on disk. A watched look is slow."""
    remembered = functools.cache(plain)

    def find(domain: str, localedir: Any = None, languages: Any = None, all: bool = False) -> Any:
        is_argparse = domain == "messages" and localedir is None and languages is None
        return (remembered if is_argparse else plain)(domain, localedir, languages, all)

    return find
