"""Have a waiting system call start over with another path. No other process can `chdir` or `execve` in its place.

A listener cannot change a call's arguments, but a debugger can. We attach as one for just that moment.
"""

import ctypes
import os
import struct
from typing import NamedTuple

from kubeflow_adapter.cache.watching import syscalls
from kubeflow_adapter.cache.watching.seccomp import Call, Listener

_DETACH, _GET_REGISTERS, _SET_REGISTERS, _SEIZE, _INTERRUPT = 17, 0x4204, 0x4205, 0x4206, 0x4207
_GENERAL_REGISTERS, _ALSO_THREADS = 1, 0x40000000
_START_OVER = 513  # ERESTARTNOINTR. The kernel never shows it to a program.
_RED_ZONE = 128  # A function may use this much below its stack pointer.


class _Registers(NamedTuple):
    total: int
    stack: int
    arguments: tuple[int, int]


_LAYOUTS = {"x86_64": _Registers(27, 19, (14, 13)), "aarch64": _Registers(34, 31, (0, 1))}


def start_over(listener: Listener, call: Call, position: int, path: str) -> None:
    """The argument's register stays changed. These calls are made through functions, so nothing relies on it."""
    layout, text = _LAYOUTS[os.uname().machine], os.fsencode(path) + b"\0"
    _ptrace(_SEIZE, call.thread)
    _ptrace(_INTERRUPT, call.thread)
    listener.answer(call, error=_START_OVER)
    status = os.waitpid(call.thread, _ALSO_THREADS)[1]
    if not os.WIFSTOPPED(status):
        return
    try:
        registers = (ctypes.c_uint64 * layout.total)()
        vector = struct.pack("PN", ctypes.addressof(registers), ctypes.sizeof(registers))
        _ptrace(_GET_REGISTERS, call.thread, _GENERAL_REGISTERS, ctypes.create_string_buffer(vector))
        if status >> 16:  # Otherwise a signal came first, whose handler needs the stack. The call will come again.
            address = registers[layout.arguments[position]] = registers[layout.stack] - _RED_ZONE - len(text)
            syscalls.write(call.thread, address, text)
            _ptrace(_SET_REGISTERS, call.thread, _GENERAL_REGISTERS, ctypes.create_string_buffer(vector))
    finally:
        _ptrace(_DETACH, call.thread, 0, ctypes.c_void_p(0 if status >> 16 else os.WSTOPSIG(status)))


def _ptrace(request: int, thread: int, address: int = 0, data: object = None) -> None:
    if ctypes.CDLL(None, use_errno=True).ptrace(request, thread, ctypes.c_void_p(address), data) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
