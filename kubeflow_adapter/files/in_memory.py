"""Files that Python's `open` finds in memory, in place of those on disk."""

import builtins
import contextlib
import io
import os
import pathlib
from collections.abc import Callable, Iterator
from typing import Any


class MemoryFiles:
    """Has `contents` by absolute path. With `keeps_writes`, all that is written goes there too."""

    def __init__(self, contents: dict[str, bytes], keeps_writes: bool = False) -> None:
        self.contents, self._keeps_writes, self._plain = contents, keeps_writes, io.open

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        with replaced(builtins, "open", self._open), replaced(io, "open", self._open):
            yield

    def _open(self, file: Any, mode: str = "r", *more: Any, **options: Any) -> Any:
        path = "" if isinstance(file, int) or options.get("opener") else os.path.abspath(os.fsdecode(file))
        is_write = bool(set(mode) & set("wax+"))
        if not (path and (self._keeps_writes if is_write else path in self.contents)):
            if is_write:
                self.contents.pop(path, None)
            return self._plain(file, mode, *more, **options)
        if "w" not in mode and path not in self.contents and os.path.isfile(path):
            self.contents[path] = pathlib.Path(path).read_bytes()
        stream = _File(path, b"" if "w" in mode else self.contents.get(path, b""), self.contents.__setitem__)
        stream.seek(0, os.SEEK_END if "a" in mode else os.SEEK_SET)
        options = dict(zip(("buffering", "encoding", "errors", "newline"), more, strict=False)) | options
        text: dict[str, Any] = {name: options.get(name) for name in ("encoding", "errors", "newline")}
        return stream if "b" in mode else io.TextIOWrapper(stream, **text)


class _File(io.BytesIO):
    def __init__(self, name: str, content: bytes, keep: Callable[[str, bytes], None]) -> None:
        super().__init__(content)
        self.name, self._keep = name, keep
        keep(name, content)

    def flush(self) -> None:
        self._keep(self.name, self.getvalue())

    def close(self) -> None:
        if not self.closed:
            self.flush()
        super().close()


@contextlib.contextmanager
def replaced(owner: Any, name: str, function: Callable[..., Any]) -> Iterator[None]:
    """Put a function in the place of another for a block. Python 3.10's `pathlib` keeps its own references."""
    plain, accessor = getattr(owner, name), getattr(pathlib, "_normal_accessor", None)
    owners = [owner, *([accessor] if getattr(accessor, name, None) is plain else [])]
    for each in owners:
        setattr(each, name, function)
    try:
        yield
    finally:
        for each in owners:
            setattr(each, name, plain)
