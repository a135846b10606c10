"""The arguments of a system call that is waiting, read from its process's memory."""

import contextlib
import ctypes
import functools
import os
import socket
import struct
from typing import Any

from kubeflow_adapter.cache.watching import seccomp
from kubeflow_adapter.cache.watching.connections import Address
from kubeflow_adapter.cache.watching.seccomp import Call
from kubeflow_adapter.files.overlay.view import View

UNREADABLE = "this system lets no process look into its children"

_AT_WORKING_FOLDER, _SA_RESTART, _PAGE = -100, 0x10000000, 4096
_MOST_WORDS = 10_000

# For each path of a call, the argument that has the folder it is relative to, if any does, and the one that has it.
_PATHS: dict[str, list[tuple[int | None, int]]] = {
    **{name: [(0, 1)] for name in seccomp.CALLS if name.endswith(("at", "at2", "statx"))},
    **{name: [(None, 0)] for name in ("open", "creat", "stat", "lstat", "access", "chdir", "readlink", "execve")},
    **{name: [(None, 0)] for name in ("mkdir", "rmdir", "unlink", "truncate", "chmod", "chown", "lchown")},
    **{name: [(None, 0)] for name in ("utime", "utimes", "mknod", "statfs")},
    **{name: [(None, 0)] for name in seccomp.CALLS if name.endswith("xattr")},
    **{name: [(None, 0), (None, 1)] for name in ("rename", "link")},
    **{name: [(0, 1), (2, 3)] for name in ("renameat", "renameat2", "linkat")},
    "symlink": [(None, 1)],
    "symlinkat": [(1, 2)],
}
# For a call that we make in another's place: the argument that points at what it reads or fills, and the size of that.
_STATUS_SIZE = 144 if os.uname().machine == "x86_64" else 128
_READS = {"utime": (1, 16), "utimes": (1, 32), "utimensat": (2, 32)}
_FILLS = {"stat": (1, _STATUS_SIZE), "lstat": (1, _STATUS_SIZE), "newfstatat": (2, _STATUS_SIZE), "statx": (4, 256)}
_FILLS |= {"statfs": (1, 120), "readlink": (1, 0), "readlinkat": (2, 0)}  # With 0, the next argument has the size.
# The argument that may have AT_SYMLINK_NOFOLLOW.
_FLAGS = {"newfstatat": 3, "statx": 2, "faccessat2": 3, "fchmodat2": 3, "fchownat": 4, "utimensat": 3, "execveat": 4}
_OF_THE_LINK_ITSELF = ("l", "readlink", "mk", "rm", "unlink", "rename", "symlink")


class BadArgument(Exception):
    """A call points at memory that its process does not have."""


def can_read(process: int, address: int) -> bool:
    """Whether this process may look into another, as a debugger would. Some systems forbid that."""
    with contextlib.suppress(OSError, BadArgument):
        return bool(_memory_at(process, address, 1) and behind(process))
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


def _memory_at(thread: int, address: int, length: int) -> bytes:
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
        more = _memory_at(thread, address + len(found), _PAGE if found else 256)
        text, end, _ = more.partition(b"\0")
        found += text
        if end or not more:
            return os.fsdecode(found)


def words_at(thread: int, address: int) -> list[str]:
    words: list[str] = []
    while address and len(words) < _MOST_WORDS:
        if not (pointer := int.from_bytes(_memory_at(thread, address + 8 * len(words), 8), "little")):
            break
        words.append(_text_at(thread, pointer))
    return words


def behind(thread: int, descriptor: int = _AT_WORKING_FOLDER) -> str:
    number = ctypes.c_int(descriptor).value
    return os.readlink(f"/proc/{thread}/cwd" if number == _AT_WORKING_FOLDER else f"/proc/{thread}/fd/{number}")


@functools.lru_cache(maxsize=16)
def raw_paths_in(call: Call) -> list[str]:
    return [_text_at(call.thread, call.arguments[position]) for _, position in _PATHS.get(call.name, ())]


@functools.lru_cache(maxsize=16)
def kernel_paths_in(call: Call) -> list[str]:
    """Absolute, though the call may give them from its working folder, or from any folder that it has open."""
    found = []
    for path, (folder, _) in zip(raw_paths_in(call), _PATHS.get(call.name, ()), strict=True):
        if not path.startswith("/"):
            path = f"{behind(call.thread, _AT_WORKING_FOLDER if folder is None else call.arguments[folder])}/{path}"
        elif path.startswith("/proc/self/cwd/"):
            path = behind(call.thread) + path.removeprefix("/proc/self/cwd")
        found.append(path if ".." in path else os.path.normpath(path).replace("//", "/"))
    return found


def paths_in(call: Call, view: View) -> list[str]:
    """As the step means them."""
    found = []
    for path in kernel_paths_in(call):
        above, dots, rest = (path + "/").partition("/../")  # Above a link is the folder above its target.
        above = view.path_at(os.path.normpath(above or "/"))
        above, dots, rest = f"{above}{dots}{rest}".rpartition("/../") if dots else ("", "", above)
        found.append(os.path.normpath(f"{view.resolve(above + '/..')}/{rest}" if dots else rest).replace("//", "/"))
    return found


def follows_links(call: Call) -> bool:
    if call.name.startswith(("open", "creat")):
        return not flags_and_mode(call)[0] & (os.O_NOFOLLOW | os.O_EXCL)
    if call.name in _FLAGS:
        return not call.arguments[_FLAGS[call.name]] & 0x100
    return call.name == "listxattr" or not call.name.startswith(_OF_THE_LINK_ITSELF)


def mode_in(call: Call) -> int:
    """For a call that makes a folder or a node."""
    return call.arguments[_PATHS[call.name][0][1] + 1]


def link_target_in(call: Call) -> str:
    return _text_at(call.thread, call.arguments[0])


def make_for(call: Call, place: str) -> int:
    """Make a call that has one path, with this in its place. An error comes back as its negative number."""
    arguments: list[Any] = list(map(ctypes.c_ulong, call.arguments))
    arguments[_PATHS[call.name][0][1]] = os.fsencode(place)
    if call.name.startswith("symlink"):
        arguments[0] = os.fsencode(link_target_in(call))
    if call.name in _READS and call.arguments[(position := _READS[call.name][0])]:
        arguments[position] = _memory_at(call.thread, call.arguments[position], _READS[call.name][1])
    if call.name in _FILLS:
        position, size = _FILLS[call.name]
        arguments[position] = ctypes.create_string_buffer(size or min(call.arguments[position + 1], _PAGE))
    number = seccomp.CALLS[call.name][seccomp.MACHINES[os.uname().machine].column]
    if (result := _libc().syscall(number, *arguments)) < 0:
        return -ctypes.get_errno()
    if call.name in _FILLS:
        write(call.thread, call.arguments[position], arguments[position].raw[: size or result])
    return result


def write(thread: int, address: int, content: bytes) -> None:
    with open(f"/proc/{thread}/mem", "r+b", buffering=0) as memory:
        os.pwrite(memory.fileno(), content, address)


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def flags_and_mode(call: Call) -> tuple[int, ...]:
    if call.name == "creat":
        return os.O_WRONLY | os.O_CREAT | os.O_TRUNC, call.arguments[1]
    if call.name == "openat2":
        return struct.unpack("QQ", _memory_at(call.thread, call.arguments[2], 16))
    flags, mode = call.arguments[1:3] if call.name == "open" else call.arguments[2:4]
    return flags & 0x7FFFFFFF, mode & 0o7777


def address_in(call: Call) -> Address | None:
    pointer, length = call.arguments[1:3] if call.name == "connect" else call.arguments[4:6]
    raw, thread = _memory_at(call.thread, pointer, min(length, 128)), call.thread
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
        handler, flags = struct.unpack("QQ", _memory_at(call.thread, address, 16))
        if handler > 1:
            with contextlib.suppress(OSError):
                write(call.thread, address + 8, struct.pack("Q", flags | _SA_RESTART))
