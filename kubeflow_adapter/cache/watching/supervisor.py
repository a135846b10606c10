"""Follow the system calls of a step, its threads and its child processes, from a thread of the run's process.

Each call waits while we look at what it is about to touch, and is then let through. `redirect` may answer it instead.
"""

import contextlib
import dataclasses
import glob
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from kubeflow_adapter.cache.watching import audit, connections, seccomp, syscalls
from kubeflow_adapter.cache.watching.accesses import Accesses, drop_if_outdated
from kubeflow_adapter.cache.watching.connections import Neighbourhood
from kubeflow_adapter.cache.watching.events import Event, Kind
from kubeflow_adapter.cache.watching.reads import Reads
from kubeflow_adapter.cache.watching.redirect import Redirect
from kubeflow_adapter.cache.watching.seccomp import Call
from kubeflow_adapter.cache.watching.zones import Zone
from kubeflow_adapter.files.overlay.policy import source_of
from kubeflow_adapter.files.overlay.privacy import Privacy

_INSTALLED = re.compile(r"(.*/(?:site|dist)-packages)/([^/.]+)((?:/[^/.]+){0,2})")


@dataclass
class _Process:
    """What is known of one of a step's processes."""

    is_child: bool  # It runs another program than the step's Python, which tells of its own imports and sockets.
    is_trackers: bool = False  # Whether an experiment tracker started it for its own ends, as to note the git commit.
    scripts: set[str] = field(default_factory=set)  # The Python files that it has run or imported.
    opened: dict[str, Callable[[], None]] = field(default_factory=dict)  # Folders, with what listing them would mean.
    import_folders: set[str] = field(default_factory=set)  # Those in which it has looked for modules.


class Supervisor:
    """Answers each system call of one step, and notes what it means.

    Args:
        step: The id of the step's process.
        told: Gives the events that the step has written since it was last called.
    """

    def __init__(
        self,
        listener: int,
        step: int,
        reads: Reads,
        accesses: Accesses,
        neighbourhood: Neighbourhood,
        told: Callable[[], list[Event]],
        privacy: Privacy,
    ) -> None:
        self._listener, self._step, self._reads, self._told = seccomp.Listener(listener), step, reads, told
        self._accesses, self._neighbourhood = accesses, neighbourhood
        self._privacy, self._view = privacy, privacy.view
        self._redirect = Redirect(self._listener, privacy, lambda cause: reads.add(Event(Kind.REFUSED, cause)))
        self._is_paused = True  # Until the step's own code is about to start.
        self._excused: set[str] = set()
        self._processes: dict[int, _Process] = {}  # By the id of each of their threads.
        self._looks: dict[int, tuple[str, int]] = {}  # By thread, the path that it last asked about, and how often.
        self._woken, self._waker = os.pipe()
        self._listener.end_when_readable(self._woken)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Call this once the step's process has ended."""
        os.write(self._waker, b".")
        self._thread.join()
        self._catch_up()
        if self._privacy.policy.is_private and self._listener.has_processes:
            os.read(self._woken, 1)
            self._redirect.has_ended = True
            threading.Thread(target=self._serve_leftovers, daemon=True).start()
            return
        try:
            if self._listener.has_processes:
                kept, quiet = self._listener.descriptor, subprocess.DEVNULL
                keeper = [sys.executable, "-IS", seccomp.__file__, str(kept)]
                subprocess.run(keeper, stdin=quiet, stdout=quiet, stderr=quiet, pass_fds=[kept], start_new_session=True)
        finally:
            self._close_descriptors()

    def _close_descriptors(self) -> None:
        for descriptor in (self._listener.descriptor, self._woken, self._waker):
            os.close(descriptor)

    def _serve_leftovers(self) -> None:
        """A process that a trial's step has left running, such as a server, ends with the trial."""
        while call := self._listener.receive():
            with contextlib.suppress(Exception):
                if self._redirect.answer(call, syscalls.paths_in(call, self._view)):
                    continue
            self._listener.let_through(call)
        self._close_descriptors()

    def _serve(self) -> None:
        while call := self._listener.receive():
            is_answered = False
            try:
                paths = syscalls.paths_in(call, self._view)
                try:
                    self._look_at(call, paths)
                finally:  # A write must not get through because we failed to note it.
                    is_answered = not self._is_paused and self._redirect.answer(call, paths)
            except (FileNotFoundError, ProcessLookupError, syscalls.BadArgument):
                pass  # The caller has been killed, or its call is about to fail.
            except Exception as error:  # The step must go on, whatever went wrong here.
                self._reads.unseen.add(f"one of its processes could not be watched ({type(error).__name__})")
            if not is_answered:
                self._listener.let_through(call)

    def _look_at(self, call: Call, paths: list[str]) -> None:
        # Most calls come from importing libraries, and need no more than this.
        if len(paths) == 1 and call.name[:4] != "exec" and self._accesses.zones.of(paths[0]) is Zone.LIBRARY:
            if paths[0].endswith((".py", ".so")) and (installed := _INSTALLED.match(paths[0])):
                self._reads.packages.setdefault((installed[1], installed[2], installed[3]), paths[0])
            return
        self._catch_up()
        if call.name == "rt_sigaction":
            syscalls.make_restarting(call)
        elif call.name in ("execve", "execveat"):
            self._executed(call, paths[0])
        elif not (self._is_paused or self._process_of(call.thread).is_trackers):
            self._accessed(call, paths)

    def _catch_up(self) -> None:
        for event in self._told():
            if event.kind is Kind.JOINED:
                self._processes[int(event.subject)], self._is_paused = _Process(is_child=False), False
            elif event.kind is Kind.PAUSED:
                self._is_paused = event.subject == "begins"
            elif event.kind is Kind.IGNORED:
                self._accesses.zones.ignore([event.subject])
            elif event.kind is Kind.TRACKS_AT:
                self._accesses.zones.add_tracker(event.subject)
                self._privacy.policy.add_tracker(event.subject)
            elif event.kind is Kind.EXCUSED:
                self._excused.add(event.subject)
            elif event.kind is Kind.LISTED:
                audit.listed(self._accesses, event.subject)
            else:
                self._reads.add(event)

    def _accessed(self, call: Call, paths: list[str]) -> None:
        accesses, name, arguments = self._accesses, call.name, call.arguments
        last, count = self._looks.pop(call.thread, ("", 0))
        match name:
            case "open" | "openat" | "creat" | "openat2":
                self._opened(call, paths[0], looks_before=count if last == paths[0] else 0)
            case "stat" | "lstat" | "newfstatat" | "statx":
                self._looks[call.thread] = paths[0], count + 1 if last == paths[0] else 1
                # Python measures each file that it imports or quotes from, and a comment changes the size.
                accesses.looked_for(paths[0], Kind.LOOKED_FOR if paths[0].endswith(".py") else Kind.MEASURED)
            case "access" | "faccessat" | "faccessat2" | "chdir":
                accesses.looked_for(paths[0])
            case "readlink" | "readlinkat":
                accesses.read_link(paths[0])
            case "getdents" | "getdents64":
                if listed := self._process_of(call.thread).opened.pop(self._behind(call.thread, arguments[0]), None):
                    listed()
            case "mkdir" | "mkdirat":
                accesses.made_folder(paths[0], is_private=arguments[1 if name == "mkdir" else 2] & 0o777 == 0o700)
            case "rmdir" | "unlink" | "unlinkat" | "truncate":
                accesses.removed(paths[0])
            case "rename" | "renameat" | "renameat2" | "link" | "linkat":
                accesses.copied(paths[0], paths[1], is_move=name.startswith("rename"))
            case "symlink" | "symlinkat":
                accesses.made_link(paths[0], syscalls.link_target_in(call))
            case "connect" | "sendto":
                self._connected(call)
            case seccomp.FOREIGN:
                self._reads.unseen.add("it ran a 32-bit program")

    def _opened(self, call: Call, path: str, looks_before: int) -> None:
        process, (flags, mode) = self._process_of(call.thread), syscalls.flags_and_mode(call)
        is_read = not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
        if process.is_child and path.endswith(".pyc") and (source := source_of(path)):  # It may never open that.
            drop_if_outdated(path, self._accesses.zones, self._view)
            path, flags = source, os.O_RDONLY
            process.scripts.add(path)
        if not process.is_child and path in self._excused:
            self._excused.remove(path)
            process.opened.pop(self._view.resolve(path), None)
            self._accesses.looked_for(path)
        elif flags & os.O_PATH or os.path.isdir(self._view.find(path)):
            is_python = process.is_child and _program_of(call.thread).startswith("python")
            process.opened[self._view.resolve(path)] = self._meaning_of_listing(
                process, path, looks_before if is_python else 0
            )
            self._accesses.looked_for(path)
        elif process.is_child or not (is_read and path.endswith(".py")):
            read_as = Kind.RAN_SCRIPT if path in process.scripts else Kind.READ
            self._accesses.opened(path, flags, mode & 0o777 == 0o600, read_as)
            if process.is_child and is_read and self._accesses.zones.is_in_project(path):
                self._reads.read_by_children.add(path)

    def _meaning_of_listing(self, process: _Process, folder: str, looks_before: int) -> Callable[[], None]:
        """Python lists each folder that it imports from. That must not make every file in it a dependency."""
        if looks_before and self._accesses.zones.of(folder) is Zone.ORDINARY:
            if folder in process.import_folders:  # It lists one again that has changed. So may the script itself.
                return lambda: self._reads.listed_again.add(folder)
            # Before its first listing it asks three times: is it an archive, is it a folder, and has it changed?
            may_be_on_path = self._accesses.zones.is_on_the_way(folder) or glob.glob("*.py", root_dir=folder)
            if looks_before >= 3 and may_be_on_path:
                process.import_folders.add(folder)
                return lambda: self._reads.import_folders.add(folder)
        return lambda: self._accesses.listed(folder)

    def _executed(self, call: Call, program: str) -> None:
        if not os.path.isfile(self._view.find(program)):  # It goes on to the next folder of its PATH.
            if not self._is_paused:
                self._accesses.looked_for(program)
            return
        words = syscalls.words_at(call.thread, call.arguments[1 if call.name == "execve" else 2])
        folder = self._view.path_at(syscalls.behind(call.thread))
        name = os.path.basename(program)
        is_trackers = name in self._excused or self._process_of(call.thread).is_trackers
        process = self._processes[call.thread] = _Process(is_child=True, is_trackers=is_trackers)
        self._excused.discard(name)
        if self._is_paused or is_trackers:
            return
        self._accesses.named.update(word for word in words[1:] if word.startswith("/") and os.path.isfile(word))
        if name.startswith("python"):
            process.scripts.update([os.path.normpath(os.path.join(folder, w)) for w in words if w[-3:] == ".py"][:1])
        if shutil.which(name) == program:  # Another PATH may lead to another program.
            self._reads.add(Event(Kind.RAN_PROGRAM, name))
        elif self._accesses.zones.of(program) is Zone.SYSTEM:
            self._reads.add(Event(Kind.RAN_PROGRAM, program))
        self._accesses.opened(program, os.O_RDONLY)
        self._reads.add(Event(Kind.STARTED, shlex.join(words)))

    def _connected(self, call: Call) -> None:
        address = syscalls.address_in(call)
        if address is None:
            return
        told_as = address if isinstance(address, str) else str(address[1])
        is_datagram = syscalls.is_on_datagrams(call)
        if told_as in self._excused and not is_datagram and not self._process_of(call.thread).is_child:
            self._excused.remove(told_as)
            return
        kind = self._neighbourhood.kind_of(address, self._step)
        if kind and (call.name == "sendto" or connections.would_succeed(address, is_datagram)):
            self._reads.add(Event(kind, connections.name_of(address)))

    def _behind(self, thread: int, descriptor: int) -> str:
        return self._view.path_at(syscalls.behind(thread, descriptor))

    def _process_of(self, thread: int) -> _Process:
        if thread not in self._processes:
            with open(f"/proc/{thread}/status", encoding="latin-1") as status:
                group, parent = map(int, re.findall(r"^(?:Tgid|PPid):\s*(\d+)", status.read(), re.MULTILINE))
            if group != thread:
                self._processes[thread] = self._process_of(group)
            else:  # A fork runs the program of its parent.
                above = self._process_of(parent) if parent > 1 else _Process(is_child=True)
                self._processes[thread] = dataclasses.replace(above, opened={})
        return self._processes[thread]


def _program_of(thread: int) -> str:
    return os.path.basename(os.readlink(f"/proc/{thread}/exe"))
