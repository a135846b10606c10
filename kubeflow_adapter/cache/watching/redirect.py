"""Give a step its view of the files. Where a path is elsewhere than it seems, we make the call in the step's place."""

import contextlib
import errno
import os
import re
import shutil
import stat
import struct
import threading
from collections.abc import Callable, Sequence

from kubeflow_adapter.cache.watching import rewriting, syscalls
from kubeflow_adapter.cache.watching.accesses import WRITES
from kubeflow_adapter.cache.watching.seccomp import Call, Listener
from kubeflow_adapter.files.overlay.policy import Fate, source_of
from kubeflow_adapter.files.overlay.privacy import Privacy
from kubeflow_adapter.files.overlay.view import copy

_OPENS = ("open", "openat", "creat", "openat2")
_MAKES = ("mkdir", "mkdirat", "mknod", "mknodat", "symlink", "symlinkat")
_REMOVES = ("unlink", "unlinkat", "rmdir")
_MOVES = ("rename", "renameat", "renameat2", "link", "linkat")
_EDITS = ("truncate", "chmod", "fchmodat", "fchmodat2", "chown", "lchown", "fchownat", "utime", "utimes", "utimensat")
_CHANGES = frozenset((*_MAKES, *_REMOVES, *_MOVES, *_EDITS, "setxattr", "lsetxattr"))
_AT_REMOVE_FOLDER, _RENAME_NO_REPLACE = 0x200, 1


class Redirect:
    """Makes a step's system calls on its private files. `refuse` fails the step, even if it catches the error."""

    def __init__(self, listener: Listener, privacy: Privacy, refuse: Callable[[str], None]) -> None:
        self._listener, self._privacy, self._refuse = listener, privacy, refuse
        self._view, self._policy = privacy.view, privacy.policy
        self._read: set[str] = set()
        self._listings: dict[tuple[int, int, str], list[bytes]] = {}  # What is left of each that is under way.
        self.has_ended = False  # Once its files are stored, a process that it left behind may only read them.

    def answer(self, call: Call, paths: Sequence[str]) -> bool:
        """False if the call can go through as it is."""
        is_change = call.name in _CHANGES or (call.name in _OPENS and syscalls.flags_and_mode(call)[0] & WRITES)
        if not (is_change or self._view or self._policy.logs or self._privacy.stale):
            self._read.update(paths if call.name in _OPENS and self._policy.is_private else ())
            return False
        try:
            if call.name == "getdents64":
                return self._list(call)
            return bool(paths) and all(syscalls.raw_paths_in(call)) and self._answer(call, paths)
        except OSError as error:
            self._listener.answer(call, error=error.errno or errno.EIO)
            return True

    def _answer(self, call: Call, paths: Sequence[str]) -> bool:
        view, name = self._view, call.name
        path = view.resolve(paths[0], syscalls.follows_links(call))
        if path in view and syscalls.follows_links(call) and os.path.islink(view.place_of(path)):
            raise OSError(errno.ELOOP, "")
        if name in _OPENS:
            return self._open(call, paths[0], path)
        if name in _MOVES:
            return self._move(call, paths, path, view.resolve(paths[1], follow=False))
        if name.startswith(("mkdir", "mknod")) and syscalls.mode_in(call) & 0o777 == 0o700:
            self._policy.add_scratch(path)
        if name in _CHANGES and self._is_private(path):
            return self._change(call, path)
        if name in _CHANGES:
            view.make_real(path)
            view.forget_links()
        enters_real = (
            name == "chdir" and view.is_folder(path) and os.path.isdir(path) and os.path.realpath(path) == path
        )
        place = path if enters_real else view.place_of(path)
        if self._is_found(call, paths[0], place):
            return False
        if name.endswith("xattr"):
            raise OSError(errno.ENOTSUP if os.path.lexists(place) else errno.ENOENT, "")
        if name in ("chdir", "execve", "execveat"):
            return self._start_over(call, path, place)
        return self._done(call, syscalls.make_for(call, place))

    def _is_private(self, path: str) -> bool:
        # What is compiled from a private module is private too, or another trial would run it.
        is_real = self._policy.fate(path) is Fate.REAL and source_of(path) not in self._view
        if is_real or (path not in self._view and _is_device_or_socket(path)):
            return False
        if self.has_ended:
            raise OSError(errno.EROFS, "")
        return True

    def _is_found(self, call: Call, path: str, place: str, position: int = 0) -> bool:
        """Whether the kernel would come to the same place by itself."""
        given = syscalls.kernel_paths_in(call)[position]
        if given == place or (not self._view and place):
            return True
        real = os.path.join(os.path.realpath(os.path.dirname(given)), os.path.basename(given))
        is_whole = "/../" not in given + "/" or os.path.isdir(os.path.dirname(given))
        return is_whole and (place in (real, os.path.realpath(given)) or given.startswith(("/proc/", "/dev/fd/")))

    def _open(self, call: Call, given: str, path: str) -> bool:
        (flags, mode), view = syscalls.flags_and_mode(call), self._view
        exists = os.path.lexists(place := view.place_of(path))
        if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_PATH) and (cause := self._privacy.why_not_to_read(path)):
            self._refuse(cause)
            raise OSError(errno.EACCES, "")
        if flags & os.O_EXCL and mode & 0o777 == 0o600:
            self._policy.add_scratch(path)
        if flags & os.O_CREAT and not (exists or flags & os.O_EXCL):
            self._claim(path, mode & ~_umask_of(call.thread))
        if not flags & WRITES or view.is_folder(path):
            self._read.add(path)
            self._listings = {at: left for at, left in self._listings.items() if (at[0], at[2]) != (call.thread, path)}
        elif exists and flags & os.O_EXCL:
            raise OSError(errno.EEXIST, "")
        elif self._privacy.is_log(path, flags, was_read=exists and bool({given, path} & self._read)):
            view.make_real(place := path)
            self._policy.logs.update([] if self._policy.is_in_cache(path) else [path])
        elif not self._is_private(path):
            view.make_real(place := path)
            if flags & os.O_TRUNC:
                self._privacy.stale.pop(path, None)
        elif exists or flags & os.O_CREAT:
            place = view.own(path, with_content=not flags & os.O_TRUNC)
        if self._is_found(call, given, place) and place == path:
            return False
        mode &= ~_umask_of(call.thread) if flags & os.O_CREAT else 0
        if os.path.exists(place) and stat.S_ISFIFO(os.stat(place).st_mode):  # It waits for its other end.
            threading.Thread(target=self._hand_over, args=(call, place, flags, mode), daemon=True).start()
        else:
            self._hand_over(call, place, flags, mode)
        return True

    def _claim(self, path: str, mode: int) -> None:
        """Of trials that add one file to a cache at once, only the first may write the real one."""
        if self._policy.is_private and self._policy.is_in_cache(path) and self._policy.fate(path) is Fate.REAL:
            try:
                os.close(os.open(path, os.O_CREAT | os.O_EXCL, mode))
            except FileExistsError:
                self._policy.added.discard(path)

    def _hand_over(self, call: Call, place: str, flags: int, mode: int) -> None:
        try:
            descriptor = os.open(place, flags & ~os.O_PATH, mode)  # The kernel hands over no such descriptor.
        except OSError as error:
            self._listener.answer(call, error=error.errno or errno.EIO)
            return
        try:
            self._listener.answer_with_file(call, descriptor, flags & os.O_CLOEXEC)
        finally:
            os.close(descriptor)

    def _change(self, call: Call, path: str) -> bool:
        view, name = self._view, call.name
        exists = os.path.lexists(view.place_of(path))
        if name in _MAKES and exists:
            raise OSError(errno.EEXIST, "")
        if name not in _MAKES and not exists:
            if name in _REMOVES and view.is_folder(os.path.dirname(path)):
                view.put(path)  # What is appended to it from now on is no log that trials share.
            raise OSError(errno.ENOENT, "")
        if name.endswith("xattr"):
            raise OSError(errno.ENOTSUP, "")
        if name in _REMOVES:
            self._check_removable(
                path, name == "rmdir" or (name == "unlinkat" and call.arguments[2] & _AT_REMOVE_FOLDER)
            )
            view.remove(path)
            return self._done(call)
        if name in _EDITS and path not in view and view.is_folder(path):
            return self._done(call)  # No result depends on the mode or the time of a folder.
        place = view.own(path)
        if name.startswith("mkdir") and os.path.isdir(place):  # It was made on the way to an earlier file.
            return self._done(call)
        return self._done(call, syscalls.make_for(call, place))

    def _check_removable(self, path: str, as_folder: object) -> None:
        if self._view.is_folder(path) != bool(as_folder):
            raise OSError(errno.ENOTDIR if as_folder else errno.EISDIR, "")
        if as_folder and self._view.names_in(path):
            raise OSError(errno.ENOTEMPTY, "")

    def _move(self, call: Call, given: Sequence[str], source: str, target: str) -> bool:
        view, is_link = self._view, call.name.startswith("link")
        view.forget_links()
        leaves, enters = not is_link and self._is_private(source), self._is_private(target)
        is_real = not (leaves or enters or source in view or target in view or view.under(source))
        if is_real and all(self._is_found(call, given[n], path, n) for n, path in enumerate((source, target))):
            return False
        flags = call.arguments[4] if call.name == "renameat2" else 0
        if flags & ~_RENAME_NO_REPLACE:
            raise OSError(errno.EINVAL, "")
        if not os.path.lexists(view.place_of(source)) or not view.is_folder(os.path.dirname(target)):
            raise OSError(errno.ENOENT, "")
        if (is_link or flags) and os.path.lexists(view.place_of(target)):
            raise OSError(errno.EEXIST, "")
        if source == target or (target + "/").startswith(source + "/"):
            return self._done(call, 0 if source == target else -errno.EINVAL)
        if cause := self._privacy.why_not_to_read(source):
            self._refuse(cause)
            raise OSError(errno.EACCES, "")
        if os.path.lexists(view.place_of(target)):
            self._check_removable(target, view.is_folder(source))
        paths = list(view.walk(source))
        for path in paths:
            may_take = not is_link and (not leaves or path in view.written)
            self._move_one(path, target + path[len(source) :], enters, may_take)
        for path in () if is_link else reversed(paths):
            if leaves:
                view.remove(path)
            else:
                view.forget(path)
                with contextlib.suppress(FileNotFoundError):
                    os.rmdir(path) if view.is_folder(path) else os.unlink(path)
        return self._done(call)

    def _move_one(self, source: str, target: str, is_private: bool, may_take: bool) -> None:
        view, place = self._view, self._view.place_of(source)
        if is_private and not view.is_folder(target):
            view.remove(target)
        elif not is_private:
            view.forget(target)
            view.make_real(target)
        new = view.own(target) if is_private else target
        if may_take and not view.is_folder(source):
            shutil.move(place, new)  # A process that has it open goes on writing to it.
        else:
            copy(place, new)

    def _start_over(self, call: Call, path: str, place: str) -> bool:
        os.stat(place)  # This raises the error for a path that is not there.
        if call.name != "chdir" and (interpreter := _interpreter_of(place)) and self._view.is_private(interpreter):
            self._refuse(self._privacy.cannot("run", interpreter))
            raise OSError(errno.EACCES, "")
        try:
            rewriting.start_over(self._listener, call, int(call.name == "execveat"), place)
        except PermissionError:
            self._refuse(self._privacy.cannot("enter" if call.name == "chdir" else "run", path))
            raise
        return True

    def _list(self, call: Call) -> bool:
        descriptor, address, room = call.arguments[:3]
        folder = self._view.path_at(syscalls.behind(call.thread, descriptor))
        if (at := (call.thread, descriptor, folder)) not in self._listings:
            if not self._view.changes_in(folder):
                return False
            names = [".", "..", *self._view.names_in(folder)]
            entries = (_entry(name, self._view.place_of(os.path.normpath(f"{folder}/{name}"))) for name in names)
            self._listings[at] = list(filter(None, entries))[::-1]
        left, batch = self._listings[at], b""
        while left and len(batch) + len(left[-1]) <= room:
            batch += left.pop()
        if not batch:
            del self._listings[at]
        syscalls.write(call.thread, address, batch)
        return self._done(call, len(batch))

    def _done(self, call: Call, result: int = 0) -> bool:
        self._listener.answer(call, max(result, 0), max(-result, 0))
        return True


def _entry(name: str, place: str) -> bytes:
    """As getdents64(2) describes it. It is empty for a file that has just gone."""
    with contextlib.suppress(OSError):
        status, text = os.lstat(place), os.fsencode(name) + b"\0"
        length = (19 + len(text) + 7) // 8 * 8
        return (struct.pack("QqHB", status.st_ino, 1, length, status.st_mode >> 12) + text).ljust(length, b"\0")
    return b""


def _is_device_or_socket(path: str) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path) or os.path.islink(path))


def _umask_of(thread: int) -> int:
    with open(f"/proc/{thread}/status", encoding="latin-1") as status:
        return int(re.findall(r"^Umask:\s*(\d+)", status.read(), re.MULTILINE)[0], 8)


def _interpreter_of(place: str) -> str:
    with contextlib.suppress(OSError), open(place, "rb") as file:
        found = re.match(rb"#!\s*(/\S+)", file.read(256))
        return os.fsdecode(found[1]) if found else ""
    return ""
