"""The arguments of a system call that is waiting, read from its process's memory."""

import contextlib
import ctypes
import os
import socket
import struct

from kubeflow_adapter.observation import seccomp
from kubeflow_adapter.observation.connections import Address
from kubeflow_adapter.observation.seccomp import Call

UNREADABLE = "this system lets no process look into its children"

_AT_WORKING_FOLDER, _SA_RESTART, _PAGE = -100, 0x10000000, 4096
_MOST_WORDS = 10_000

# For each path of a call, the argument that has the folder it is relative to, if any does, and the one that has it.
_PATHS: dict[str, list[tuple[int | None, int]]] = {
    **{name: [(0, 1)] for name in seccomp.CALLS if name.endswith(("at", "at2", "statx"))},
    **{name: [(None, 0)] for name in ("open", "creat", "stat", "lstat", "access", "chdir", "readlink", "execve")},
    **{name: [(None, 0)] for name in ("mkdir", "rmdir", "unlink", "truncate")},
    **{name: [(None, 0), (None, 1)] for name in ("rename", "link")},
    **{name: [(0, 1), (2, 3)] for name in ("renameat", "renameat2", "linkat")},
    "symlink": [(None, 1)],
    "symlinkat": [(1, 2)],
}


class BadArgument(Exception):
    """A call points at memory that its process does not have."""


def can_read(process: int, address: int) -> bool:
    """Whether this process may look into another, as a debugger would. Some systems forbid that."""
    with contextlib.suppress(OSError, BadArgument):
        return bool(_memory(process, address, 1) and behind(process))
    return False


def why_impossible() -> str:
    """Try it on a child that does nothing else. Empty if system calls can be watched here."""
    sample, (held, release) = ctypes.create_string_buffer(1), os.pipe()
    if not (child := os.fork()):
        try:
            os.close(release)
            os.read(held, 1)
            seccomp.install()
            os._exit(0)
        except OSError as error:
            os._exit(error.errno or 1)
        finally:
            os._exit(1)
    is_readable = can_read(child, ctypes.addressof(sample))
    os.close(held)
    os.close(release)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return seccomp.refusal(abs(status)) if status else "" if is_readable else UNREADABLE


def _memory(thread: int, address: int, length: int) -> bytes:
    descriptor = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(descriptor, length, address)
    except (OSError, OverflowError):
        raise BadArgument from None
    finally:
        os.close(descriptor)


def _text_at(thread: int, address: int) -> str:
    found = b""
    while True:
        more = _memory(thread, address + len(found), _PAGE if found else 256)
        text, end, _ = more.partition(b"\0")
        found += text
        if end or not more:
            return os.fsdecode(found)


def words_at(thread: int, address: int) -> list[str]:
    words: list[str] = []
    while address and len(words) < _MOST_WORDS:
        if not (pointer := int.from_bytes(_memory(thread, address + 8 * len(words), 8), "little")):
            break
        words.append(_text_at(thread, pointer))
    return words


def behind(thread: int, descriptor: int = _AT_WORKING_FOLDER) -> str:
    number = ctypes.c_int(descriptor).value
    return os.readlink(f"/proc/{thread}/cwd" if number == _AT_WORKING_FOLDER else f"/proc/{thread}/fd/{number}")


def paths_in(call: Call) -> list[str]:
    """Absolute, though the call may give them from its working folder, or from any folder that it has open."""
    return [_path_in(call, *where) for where in _PATHS.get(call.name, ())]


def _path_in(call: Call, folder: int | None, position: int) -> str:
    path = _text_at(call.thread, call.arguments[position])
    if not path.startswith("/"):
        path = f"{behind(call.thread, _AT_WORKING_FOLDER if folder is None else call.arguments[folder])}/{path}"
    elif path.startswith("/proc/self/cwd/"):
        path = behind(call.thread) + path.removeprefix("/proc/self/cwd")
    above, dots, rest = (path + "/").rpartition("/../")  # Above a link is the folder above its target.
    return os.path.normpath(f"{os.path.realpath(above + '/..')}/{rest}" if dots else path).replace("//", "/")


def flags_and_mode(call: Call) -> tuple[int, ...]:
    if call.name == "creat":
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC, call.arguments[1]
    if call.name == "openat2":
        return struct.unpack("QQ", _memory(call.thread, call.arguments[2], 16))
    return call.arguments[1:3] if call.name == "open" else call.arguments[2:4]


def address_in(call: Call) -> Address | None:
    pointer, length = call.arguments[1:3] if call.name == "connect" else call.arguments[4:6]
    raw, thread = _memory(call.thread, pointer, min(length, 128)), call.thread
    family, port = int.from_bytes(raw[:2], "little"), int.from_bytes(raw[2:4], "big")
    if family == socket.AF_UNIX:
        path = os.fsdecode(raw[2:] if raw[2:3] == b"\0" else raw[2:].partition(b"\0")[0])
        return path if path.startswith(("/", "\0")) else os.path.join(behind(thread), path)
    if family in (socket.AF_INET, socket.AF_INET6) and port:
        return socket.inet_ntop(family, raw[4:8] if family == socket.AF_INET else raw[8:24]), port
    return None


def is_on_datagrams(call: Call) -> bool:
    return os.getxattr(f"/proc/{call.thread}/fd/{call.arguments[0]}", "system.sockprotoname").startswith(b"UDP")


def make_restarting(call: Call) -> None:
    """A signal can interrupt a call that waits for us, which a shell does not expect of `stat` when a job ends."""
    if address := call.arguments[1]:
        handler, flags = struct.unpack("QQ", _memory(call.thread, address, 16))
        if handler > 1:
            with contextlib.suppress(OSError), open(f"/proc/{call.thread}/mem", "r+b", buffering=0) as memory:
                os.pwrite(memory.fileno(), struct.pack("Q", flags | _SA_RESTART), address + 8)
