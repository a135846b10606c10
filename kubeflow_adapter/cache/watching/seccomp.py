"""Linux's seccomp listener: a process has its system calls wait until another has looked at them.

See the manual page seccomp_unotify(2). This file also runs as a program, so it imports only the standard library.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import select
import struct
import sys
from typing import NamedTuple

# The number of each call on x86-64, and on 64-bit Arm, which has only the newer forms.
CALLS = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "stat": (4, None),
    "lstat": (6, None),
    "newfstatat": (262, 79),
    "statx": (332, 291),
    "access": (21, None),
    "faccessat": (269, 48),
    "faccessat2": (439, 439),
    "chdir": (80, 49),
    "readlink": (89, None),
    "readlinkat": (267, 78),
    "getdents": (78, None),
    "getdents64": (217, 61),
    "execve": (59, 221),
    "execveat": (322, 281),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "rmdir": (84, None),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "link": (86, None),
    "linkat": (265, 37),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "utimensat": (280, 88),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "statfs": (137, 43),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "getxattr": (191, 8),
    "lgetxattr": (192, 9),
    "listxattr": (194, 11),
    "llistxattr": (195, 12),
    "connect": (42, 203),
    "sendto": (44, 206),
    "rt_sigaction": (13, 134),
}
FOREIGN = "a call of another architecture"


class Machine(NamedTuple):
    column: int  # In CALLS.
    architecture: int
    seccomp: int  # The number of that call.

    @property
    def names(self) -> dict[int, str]:
        return {number: name for name, both in CALLS.items() if (number := both[self.column]) is not None}


MACHINES = {"x86_64": Machine(0, 0xC000003E, 317), "aarch64": Machine(1, 0xC00000B7, 277)}

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_RECEIVE, _SEND, _ADD_FILE, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_KEEP_SPECULATION, _NEW_LISTENER, _ONLY_KILLABLE = 4, 8, 32
_NO_NEW_PRIVILEGES, _CHILD_SUBREAPER = 38, 36
_IO_URING_SETUP, _AT_EMPTY_PATH, _SIGCHLD = 425, 0x1000, 17
_ONLY_LOOKS = re.compile(r".*(stat|access|readlink|getdents|getxattr|listxattr).*|chdir|rt_sigaction")
_NOTICE = struct.Struct("QIIiIQ6Q")


class Call(NamedTuple):
    token: int
    thread: int
    name: str
    arguments: tuple[int, ...]


def obstacle() -> str:
    """Why this machine can have no listener, as far as that shows without trying. Empty if it may."""
    system = os.uname()
    if system.sysname != "Linux" or system.machine not in MACHINES or sys.maxsize < 2**32:
        return f"this is {system.sysname} on {system.machine}"
    # Before 5.9 a listener cannot hand over a file.
    is_old = [int(number) for number in re.findall(r"\d+", system.release)[:2]] < [5, 9]
    return f"Linux {system.release} is older than 5.9" if is_old else ""


def install() -> int:
    """Filter this thread and all that it starts, for good. Returns the listener, which another process must serve."""
    libc, machine = ctypes.CDLL(None, use_errno=True), MACHINES[os.uname().machine]
    program, _code = _packed(program_for(machine))
    flags = _KEEP_SPECULATION | _NEW_LISTENER | _ONLY_KILLABLE
    for _ in range(3):
        if (listener := libc.syscall(machine.seccomp, 1, flags, program)) >= 0:
            libc.prctl(_CHILD_SUBREAPER, 1, 0, 0, 0)  # Most systems let only an ancestor read a process's memory.
            return listener
        if (failure := ctypes.get_errno()) == errno.EACCES:
            libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        else:
            flags &= ~_ONLY_KILLABLE  # It came with Linux 5.19.
    raise OSError(failure, os.strerror(failure))


def forbid_changes() -> None:
    """For good, this thread and all that it starts can only read files, and can start no program or connection."""
    libc, machine = ctypes.CDLL(None, use_errno=True), MACHINES[os.uname().machine]
    fail, allow = (_RETURN, 0, 0, _FAIL | errno.EACCES), (_RETURN, 0, 0, _ALLOW)
    writing = (_IF_ANY_BIT, 0, 1, os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC)
    bodies = {"open": [(_LOAD, 0, 0, 24), writing, fail, allow], "openat": [(_LOAD, 0, 0, 32), writing, fail, allow]}
    lines = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, machine.architecture), fail, (_LOAD, 0, 0, 0)]
    for number, name in machine.names.items():
        if not _ONLY_LOOKS.fullmatch(name):
            body = bodies.get(name, [fail])
            lines += [(_IF_EQUAL, 0, len(body), number), *body]
    program, _code = _packed([*lines, (_IF_EQUAL, 0, 1, _IO_URING_SETUP), fail, allow])
    libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    if libc.syscall(machine.seccomp, 1, _KEEP_SPECULATION, program) < 0:
        raise OSError(failure := ctypes.get_errno(), os.strerror(failure))


def _packed(lines: list[tuple[int, int, int, int]]) -> tuple[bytes, object]:
    """A filter as the kernel takes it, and the memory that it points into."""
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in lines))
    return struct.pack("HP", len(lines), ctypes.addressof(code)), code


def refusal(number: int) -> str:
    return f"the kernel refused a seccomp listener ({os.strerror(number)})"


def program_for(machine: Machine) -> list[tuple[int, int, int, int]]:
    """The filter, in classic BPF. A line has an operation, the lines to skip if true and if false, and a value."""
    notify, allow = (_RETURN, 0, 0, _NOTIFY), (_RETURN, 0, 0, _ALLOW)

    def argument(position: int) -> tuple[int, int, int, int]:
        return _LOAD, 0, 0, 16 + 8 * position

    # Only some uses of these are of interest. The C library spells `fstat` with an empty path.
    bodies = {
        "newfstatat": [argument(3), (_IF_ANY_BIT, 0, 1, _AT_EMPTY_PATH), allow, notify],
        "statx": [argument(2), (_IF_ANY_BIT, 0, 1, _AT_EMPTY_PATH), allow, notify],
        "sendto": [argument(5), (_IF_EQUAL, 0, 1, 0), allow, notify],
        "rt_sigaction": [argument(0), (_IF_EQUAL, 0, 1, _SIGCHLD), notify, allow],
    }
    lines = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, machine.architecture), notify, (_LOAD, 0, 0, 0)]
    for number, name in machine.names.items():
        body = bodies.get(name, [notify])
        lines += [(_IF_EQUAL, 0, len(body), number), *body]
    # A ring opens files without a system call. Programs do without one where the kernel has none.
    return [*lines, (_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _FAIL | errno.ENOSYS), allow]


class Listener:
    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._machine = descriptor, MACHINES[os.uname().machine]
        self._names, self._poll = self._machine.names, select.poll()
        self._poll.register(descriptor, select.POLLIN)
        os.set_inheritable(descriptor, False)
        with contextlib.suppress(OSError):  # From Linux 6.6, caller and listener can hand one core back and forth.
            fcntl.ioctl(descriptor, _SET_FLAGS, 1)

    def end_when_readable(self, descriptor: int) -> None:
        self._poll.register(descriptor, select.POLLIN)

    @property
    def has_processes(self) -> bool:
        return not dict(self._poll.poll(0)).get(self.descriptor, 0) & select.POLLHUP

    def receive(self) -> Call | None:
        """Wait for the next call. None means that there will be no more."""
        while self._poll.poll() == [(self.descriptor, select.POLLIN)]:
            try:
                fcntl.ioctl(self.descriptor, _RECEIVE, notice := bytearray(_NOTICE.size))
            except OSError:  # A signal has reached the caller meanwhile.
                continue
            token, thread, _, number, architecture, _, *arguments = _NOTICE.unpack(notice)
            name = self._names[number] if architecture == self._machine.architecture else FOREIGN
            return Call(token, thread, name, tuple(arguments))
        return None

    def let_through(self, call: Call) -> None:
        self.answer(call, flags=1)

    def answer(self, call: Call, value: int = 0, error: int = 0, flags: int = 0) -> None:
        """The call is not made, and returns this. The caller may have been killed meanwhile."""
        try:  # noqa: SIM105
            fcntl.ioctl(self.descriptor, _SEND, struct.pack("QqiI", call.token, value, -error, flags))
        except OSError:
            pass

    def answer_with_file(self, call: Call, descriptor: int, flags: int) -> None:
        request = bytearray(struct.pack("QIIII", call.token, 0, descriptor, 0, flags))
        try:
            self.answer(call, fcntl.ioctl(self.descriptor, _ADD_FILE, request))
        except OSError as error:
            self.answer(call, error=error.errno or errno.EIO)


if __name__ == "__main__" and not os.fork():
    # A step has left a process running, such as a server. Without a listener it could no longer open a file.
    kept = Listener(int(sys.argv[1]))
    while waiting := kept.receive():
        kept.let_through(waiting)
