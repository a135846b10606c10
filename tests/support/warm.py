"""A `python3` that starts with TFX already imported, so that a pod's real command takes no 15 s to begin.

The file is both ends. As a script it hands its arguments, environment and streams to `serve`, which forks.
"""

import contextlib
import json
import os
import runpy
import signal
import socket
import sys
import traceback


def serve(address):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(f"\0{address}", family=socket.AF_UNIX) as listener:
        while True:
            line, _ = listener.accept()
            if not os.fork():
                _supervise(line)
            line.close()


def _supervise(line):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, streams, _, _ = socket.recv_fds(line, 1, 3)
    request = json.loads(line.makefile().readline())
    if not (pid := os.fork()):
        _become(streams, **request)
    line.settimeout(0.02)
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        with contextlib.suppress(TimeoutError):
            os.kill(pid, signal.SIGTERM if line.recv(1) else signal.SIGKILL)
    with contextlib.suppress(OSError):
        line.send(bytes([os.waitstatus_to_exitcode(ended[1]) % 256]))
    os._exit(0)


def _become(streams, arguments, folder, variables):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path[0], status = folder, 0
    try:
        assert arguments[0] == "-m", arguments
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    except SystemExit as ended:
        status = ended.code if isinstance(ended.code, int) else int(ended.code is not None)
    except BaseException:
        traceback.print_exc()
        status = 1
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)


def _call(address, *arguments):
    with socket.socket(socket.AF_UNIX) as line:
        line.connect(f"\0{address}")
        socket.send_fds(line, [b"."], [0, 1, 2])
        request = {"arguments": arguments, "folder": os.getcwd(), "variables": dict(os.environ)}
        line.sendall(json.dumps(request).encode() + b"\n")
        signal.signal(signal.SIGTERM, lambda *_: line.send(b"."))
        sys.exit(line.recv(1)[0])


if __name__ == "__main__":
    _call(*sys.argv[1:])
