"""Make a forked process begin and end as a program does.

A fork has to end with `os._exit`, or it would go on to clean up what belongs to its parent. That skips all that
Python does at exit, so this module does it for what belongs to the fork. Python has no public way to ask for
that, and `multiprocessing` calls the same private functions.
"""

import atexit
import contextlib
import ctypes
import gc
import io
import logging
import os
import stat
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from multiprocessing import process, util
from typing import Any, NoReturn, TypeVar

Done = TypeVar("Done")

_FILE: Any = io.IOBase.__base__  # The base class in C, which is quick to test for.


def run_and_exit(main: Callable[[], None], inherited_files: Sequence[Any] = ()) -> NoReturn:
    """Run `main` as the whole life of this fork. The parent's `inherited_files` are flushed, and not closed."""
    status = 1
    try:
        _forget_parents_exit_handlers()
        for file in inherited_files:
            _give_own_position(file)
        try:
            main()
            status = 0
        except SystemExit as ended:
            status = ended.code if isinstance(ended.code, int) else int(ended.code is not None)
        except BaseException:
            traceback.print_exc()
        _end(inherited_files)
    finally:
        os._exit(status)


def with_room(work: Callable[[], Done]) -> Done:
    """Python 3.11 and later keep frames in pieces of 16 KiB, and map and unmap one whenever a call crosses an edge.

    That takes a tenth of the time of deeply nested code. The frame of this call is so large that its piece is 2 MiB,
    with half of that left over for the calls within it.
    """
    return work()


with_room.__code__ = with_room.__code__.replace(co_stacksize=2**17)


def exit_quickly(status: int = 0) -> NoReturn:
    """End as a program does, but without taking its modules apart, which for TensorFlow takes seconds."""
    _end(())
    os._exit(status)


def open_files() -> list[Any]:
    """The objects that stand for open files on disk. It leaves out those from before a `gc.freeze`."""
    return [found for found in gc.get_objects() if issubclass(type(found), _FILE) and _is_on_disk(found)]


def flush(files: Iterable[Any] = ()) -> None:
    """Write out what these files, the standard streams and the C library hold in their buffers."""
    for file in (*files, sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            file.flush()
    ctypes.CDLL(None).fflush(None)


def _forget_parents_exit_handlers() -> None:
    """They would remove the parent's temporary folders, and end its other children."""
    atexit._clear()
    finalize: Any = weakref.finalize
    for finalizer in finalize._registry.values():
        finalizer.atexit = False
    finalize._registered_with_atexit = False
    process._children.clear()  # type: ignore[attr-defined]


def _end(inherited_files: Sequence[Any]) -> None:
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    util._exit_function()  # type: ignore[attr-defined]
    flush(inherited_files)
    logging.shutdown()
    # A compressed file is complete only once it is closed, which must happen before the file under it is.
    for file in sorted(open_files(), key=_depth):
        with contextlib.suppress(Exception):
            if file.writable() and file.fileno() > 2:
                file.close()
    flush()


def _depth(file: Any) -> int:
    if isinstance(file, io.TextIOWrapper):
        return 0
    if isinstance(file, io.BufferedWriter | io.BufferedRandom):
        return 2
    return 3 if isinstance(file, io.FileIO) else 1


def _is_on_disk(file: Any) -> bool:
    try:
        return stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except Exception:  # It is closed, or is in memory.
        return False


def _give_own_position(file: Any) -> None:
    """Forks share an open file's position, so one step's reading would move that of the next."""
    with contextlib.suppress(OSError, ValueError):
        if isinstance(file, io.FileIO) and isinstance(file.name, str | os.PathLike) and not file.writable():
            with io.FileIO(file.name) as again:
                if os.path.sameopenfile(again.fileno(), file.fileno()):
                    again.seek(file.tell())
                    os.dup2(again.fileno(), file.fileno(), inheritable=False)


@contextlib.contextmanager
def importing_quickly() -> Iterator[None]:
    """Imports make little garbage, and looking for it again and again slows TensorFlow's down."""
    thresholds = gc.get_threshold()
    gc.set_threshold(5_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
