"""Watch one step run. `watching` is the step's end, and `Observation` is the run's."""

import contextlib
import functools
import json
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubeflow_adapter.cache.watching import audit, code_use, connections, events, seccomp, variables
from kubeflow_adapter.cache.watching.accesses import Accesses
from kubeflow_adapter.cache.watching.code_use import LoadedCode
from kubeflow_adapter.cache.watching.connections import Neighbourhood
from kubeflow_adapter.cache.watching.events import Event, Kind
from kubeflow_adapter.cache.watching.reads import Reads
from kubeflow_adapter.cache.watching.supervisor import Supervisor
from kubeflow_adapter.cache.watching.volume_copies import VolumeCopies
from kubeflow_adapter.cache.watching.working_copy import WorkingCopy
from kubeflow_adapter.cache.watching.zones import Zones
from kubeflow_adapter.code_digest import Code
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files.overlay.privacy import Privacy

VARIABLE = "KUBEFLOW_ADAPTER_WATCH"

_FOR_THE_SUPERVISOR = (Kind.JOINED, Kind.PAUSED, Kind.IGNORED, Kind.TRACKS_AT, Kind.EXCUSED)


@dataclass(frozen=True)
class Watch:
    """How a step is to be watched."""

    file: str  # Where events go. A file also gets those of the step's forks, its threads and its exit handlers.
    project: Sequence[str]  # The pipeline's folder and the working folder.
    keyed: Sequence[str]  # The paths that the step's key accounts for: its inputs, its outputs and its data.
    searched: Sequence[str]  # The folders in which the front end looks for that data.
    neighbourhood: Neighbourhood
    privacy: Privacy
    root: str  # That of the pipeline's outputs.
    is_supervised: bool = False  # Whether its system calls are watched.

    def zones(self) -> Zones:
        return Zones(self.project, [*self.keyed, self.file])

    @functools.cached_property
    def working_copy(self) -> WorkingCopy:
        return WorkingCopy(self.privacy, self.project[-1], VolumeCopies(self.privacy, not self.is_supervised))


def obstacle() -> str:
    """Why no step's system calls can be watched here, as far as that shows without trying."""
    setting = os.environ.get(VARIABLE, "").strip().lower()
    if setting not in ("", "on", "off"):
        raise BadInput(f"{VARIABLE} is {setting!r:.40}", fix="Set it to on or off.")
    return f"{VARIABLE} is off" if setting == "off" else seccomp.obstacle()


@contextlib.contextmanager
def watching(watch: Watch, code: Code, loaded_code: LoadedCode) -> Iterator[None]:
    unpredicted = {at: found for at, found in loaded_code.functions.items() if code.functions.get(at, 0) < len(found)}
    zones, copy = watch.zones(), watch.working_copy
    accesses = Accesses(
        zones, lambda event: events.tell(*event), watch.searched, view=watch.privacy.view, root=watch.root
    )
    as_real = watch.privacy.view.path_at if watch.is_supervised else copy.with_real_paths
    if not watch.is_supervised:
        with _writing(watch, zones):
            copy.enter()
    with (
        audit.watching(accesses, watch.is_supervised, as_real),
        contextlib.nullcontext() if watch.is_supervised else copy.guarded(),
        connections.watching(watch.neighbourhood, os.getpid()),
        variables.watching(),
        code_use.watching(loaded_code.modules, unpredicted, code.names),
        _writing(watch, zones),
    ):
        events.tell(Kind.JOINED, str(os.getpid()))
        variables.tell_of_tracker(variables.TRACKER, os.environ.get(variables.TRACKER, ""))
        yield


@contextlib.contextmanager
def unwatched(watch: Watch) -> Iterator[None]:
    """For a step that runs in a container. It can still tell why it was refused."""
    with _writing(watch, watch.zones()):
        watch.working_copy.volumes.make()
        yield


class Observation:
    """Make one before the step starts. Once its process has ended, `finish` gives all that it did.

    Attributes:
        began_ns: By the clock that stamps files, which lags a little.
        why_coarse: Why its system calls were not watched. It is empty if they were.
    """

    def __init__(
        self,
        project: Sequence[str],
        keyed: Sequence[str],
        searched: Sequence[str],
        texts: Sequence[str],
        ours: Sequence[tuple[str, int]],
        privacy: Privacy,
        root: str,
    ) -> None:
        self._file = tempfile.NamedTemporaryFile("rb", buffering=0, prefix="events-")  # noqa: SIM115
        self.began_ns, self.texts = os.stat(self._file.name).st_ctime_ns, texts
        neighbourhood = Neighbourhood(os.getpid(), time.time(), ours, connections.named_trackers())
        self.watch = Watch(self._file.name, project, keyed, searched, neighbourhood, privacy, root)
        privacy.policy.own.append(os.path.realpath(self._file.name))
        self.why_coarse = obstacle() or "the step has no process of its own"
        self._reads, self._unread = Reads(view=privacy.view), b""
        self._supervisor: Supervisor | None = None

    @property
    def watched_by(self) -> str:
        return f"the coarse rule, since {self.why_coarse}" if self.why_coarse else "its system calls"

    def supervise(self, listener: int, step: int) -> None:
        watch, reads = self.watch, self._reads
        accesses = Accesses(watch.zones(), reads.add, watch.searched, self.texts, watch.privacy.view, watch.root)
        self._supervisor = Supervisor(listener, step, reads, accesses, watch.neighbourhood, self._told, watch.privacy)
        self.why_coarse = ""

    def finish(self) -> Reads:
        self._end_supervisor()
        for event in [] if self._file.closed else self._told():
            if event.kind is Kind.LOGGED:
                self.watch.privacy.policy.logs.add(event.subject)
            elif event.kind not in _FOR_THE_SUPERVISOR:
                self._reads.add(event)
        if not os.path.exists(self._file.name):
            self._reads.unseen.add("the record of what it read was lost")
        return self._reads

    def refusal(self) -> str:
        """Why the step was stopped, if it was. Ask once its process has ended."""
        return next(iter(self.finish().subjects(Kind.REFUSED)), "")

    def close(self) -> None:
        self._end_supervisor()
        with contextlib.suppress(FileNotFoundError):
            self._file.close()

    def _end_supervisor(self) -> None:
        supervisor, self._supervisor = self._supervisor, None
        if supervisor:
            supervisor.close()

    def _told(self) -> list[Event]:
        *lines, self._unread = (self._unread + self._file.read()).split(b"\n")
        return [Event(Kind[kind], subject, detail) for kind, subject, detail in map(json.loads, lines)]


@contextlib.contextmanager
def _writing(watch: Watch, zones: Zones) -> Iterator[None]:
    with contextlib.closing(_Writer(watch, zones)) as writer, events.listening(writer):
        yield


class _Writer:
    def __init__(self, watch: Watch, zones: Zones) -> None:
        self._file, self._zones, self._is_broken = watch.file, zones, False
        self._policy = watch.privacy.policy
        self._open: tuple[int, os.stat_result | None] = -1, None
        self._last: dict[tuple[Kind, str], str] = {}

    def __call__(self, event: Event) -> None:
        kind, subject, detail = event
        if kind is Kind.IGNORED:
            self._zones.ignore([subject])
        elif kind is Kind.TRACKS_AT:
            self._zones.add_tracker(subject)
        is_news = kind in _FOR_THE_SUPERVISOR or not detail or self._last.get((kind, subject)) != detail
        if kind in (Kind.VARIABLE, Kind.TRACKED, Kind.CONNECTED):
            is_news = (kind, subject) not in self._last
        if is_news and not self._is_broken:
            self._last[kind, subject] = detail
            try:
                with open(self._descriptor(), "ab", closefd=False) as file:
                    file.write(json.dumps([kind.name, subject, detail]).encode() + b"\n")
            except OSError:  # The disk may be full. Without a whole record, the result must not be reused.
                self._is_broken = True
                os.unlink(self._file)
        if kind is Kind.TRACKS_AT:  # This looks at the path, which the supervisor must know of first.
            self._policy.add_tracker(subject)

    def close(self) -> None:
        if self._is_open():
            os.close(self._open[0])

    def _descriptor(self) -> int:
        """It is kept, since a watched `open` is slow."""
        if not self._is_open():
            descriptor = os.open(self._file, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
            self._open = descriptor, os.fstat(descriptor)
        return self._open[0]

    def _is_open(self) -> bool:
        """The step may have closed every descriptor, and got this number for a file of its own."""
        with contextlib.suppress(OSError):
            return self._open[1] is not None and os.path.samestat(os.fstat(self._open[0]), self._open[1])
        return False
