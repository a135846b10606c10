"""The rule that stands in where system calls cannot be watched. It errs toward a miss.

A step depends on the project's data files and on all that it names. If it started a process, on the project's code too.
"""

import collections
import contextlib
import fcntl
import functools
import glob
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence

from kubeflow_adapter.cache import data
from kubeflow_adapter.cache.watching.accesses import drop_if_outdated
from kubeflow_adapter.cache.watching.fingerprints import ABSENT
from kubeflow_adapter.cache.watching.step import Watch
from kubeflow_adapter.cache.watching.zones import BY_PRODUCTS, Zone, Zones
from kubeflow_adapter.code_digest import notebooks
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import is_within
from kubeflow_adapter.files.overlay.policy import OF_TRACKERS
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.values import digest, digest_bytes

DATA, CODE, TIMES = PARTS = ("project data", "project code", "project times")  # These are parts of a record.

STREAMS_VARIABLE = "KUBEFLOW_ADAPTER_STREAMS"
MAX_FILES = 200_000

_CODE = (".py", ".ipynb")
_SCRIPT = re.compile(r"\.(py|sh|bash|R|js|pl|mk|ya?ml|toml|cfg|ini|txt|json|env)$|/[^/.]+$")
_OF_TOOLS = re.compile(r"\.(git|hg|idea|vscode|tox|\w+_cache)|node_modules|.*\.egg-info|.*-shm")


def streams() -> dict[str, str]:
    """The files that this command writes to, as with `> sweep.log`. It is a variable, for the processes it starts."""
    found = os.environ.get(STREAMS_VARIABLE, "").split()
    for descriptor in range(1, 16):
        with contextlib.suppress(OSError):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_WRONLY:
                status = os.fstat(descriptor)
                found.append(f"{status.st_dev}:{status.st_ino}")
    return {STREAMS_VARIABLE: " ".join(found)}


class ProjectScan:
    """One look at all the files of a project.

    Args:
        own: What we write ourselves, and the logs that steps append to.
        served: Where models are deployed to. That counts only for a step that names it.
    """

    def __init__(self, folders: Sequence[str], own: Sequence[str], served: Sequence[str], store: Store | None) -> None:
        self._store, self._home = store, os.path.expanduser("~")
        self._own = {path + suffix for path in own for suffix in ("", "-wal", "-journal")}
        self._served = set(served)
        wanted = {folders[0], *(folder for folder in folders if folder != self._home)}
        self._folders = {folder for folder in wanted if folder != "/" and not folder.endswith("-packages")}
        self._streams = streams()[STREAMS_VARIABLE].split()
        self._seen: dict[str, os.stat_result] = {}

    def digests(self, part: str) -> dict[str, str]:
        """By each file and folder at the top of the project, so that `why` can name it."""
        found = {}
        for top, paths in self._tops.items():
            chosen = [path for path in paths if path.endswith(_CODE) == (part == CODE)]
            if chosen:
                found[top] = self._digest(top, chosen, by_time=part == TIMES, is_code=part == CODE)
        return found if len(found) <= 1000 else {".": digest(sorted(found.values()))}

    def digest_of(self, path: str) -> str:
        return self._digest(path, list(self._walk(path)), by_time=False) if os.path.exists(path) else ABSENT

    def changed_since(self, time_ns: int) -> list[str]:
        """Of the files that have been looked at."""
        files = (path for path, status in self._seen.items() if status.st_ctime_ns >= time_ns and os.path.isfile(path))
        return sorted(files)

    def named_by(self, texts: Iterable[str], zones: Zones) -> set[str]:
        """The paths that some texts name, and that are not among the project's files."""
        paths = {os.path.abspath(os.path.expanduser(text)) for text in texts if re.fullmatch(r"[^\n\0]{1,999}", text)}
        served = {place for place in self._served for path in paths if _is_near(path, place, self._folders)}
        outside = (path for path in paths - self._own if not is_within(path, self._folders))
        return served | {
            path
            for path in outside
            if not zones.is_on_the_way(path)
            and (zones.of(path) is Zone.ORDINARY or (zones.of(path) is Zone.SYSTEM and os.path.isfile(path)))
        }

    @functools.cached_property
    def _tops(self) -> dict[str, list[str]]:
        tops = collections.defaultdict(list)
        for folder in (folder for folder in self._folders if not is_within(folder, self._folders - {folder})):
            for path in self._walk(folder):
                if path != folder:
                    tops[os.path.join(folder, path[len(folder) + 1 :].partition("/")[0])].append(path)
        return tops

    def _walk(self, top: str) -> Iterator[str]:
        """Each file and each empty folder. Links are followed."""
        pending, entered = [top], set()
        while pending and len(self._seen) <= MAX_FILES:
            with contextlib.suppress(OSError):
                status = os.stat(path := pending.pop())
                if f"{status.st_dev}:{status.st_ino}" in self._streams or status[1:3] in entered:
                    continue
                names = os.listdir(path) if os.path.isdir(path) else []
                if names and "pyvenv.cfg" not in names and "conda-meta" not in names:
                    entered.add(status[1:3])
                    pending += [f"{path}/{name}" for name in names if self._counts(path, name)]
                elif not names:
                    self._seen[path] = status
                    yield path

    def _counts(self, folder: str, name: str) -> bool:
        path = f"{folder}/{name}"
        is_of_tools = name in BY_PRODUCTS or name in OF_TRACKERS or _OF_TOOLS.fullmatch(name)
        return not (
            is_of_tools or path in self._own or path in self._served or (folder == self._home and name[0] == ".")
        )

    def _digest(self, top: str, paths: Sequence[str], by_time: bool, is_code: bool = False) -> str:
        if len(self._seen) > MAX_FILES:
            return secrets.token_hex(16)
        files = [path for path in paths if os.path.isfile(path) and os.access(path, os.R_OK)]
        if by_time:
            return digest({path.removeprefix(top): self._seen[path].st_mtime_ns for path in paths})
        names = {path.removeprefix(top): os.path.islink(path) and os.readlink(path) for path in paths}
        cells = [_code_in(path) for path in sorted(filter(notebooks.is_notebook, files)) if is_code]
        files = [path for path in files if not (is_code and notebooks.is_notebook(path))]
        return digest(names, data.files_digest(top, files, self._store), *cells)

    def scripts(self) -> list[str]:
        """The files that a child process may have taken orders from."""
        files = (path for paths in self._tops.values() for path in paths)
        return list(filter(_SCRIPT.search, files))

    def compiled(self) -> Iterator[str]:
        """The `.pyc` files of its modules."""
        for folder in {os.path.dirname(path) for path in self.scripts() if path.endswith(".py")}:
            yield from glob.glob(f"{glob.escape(folder)}/__pycache__/*.pyc")


def drop_outdated_bytecode(watch: Watch) -> None:
    """Call this before a step starts, since we will not see which `.pyc` files its child processes open."""
    zones = watch.zones()
    for compiled in ProjectScan(watch.project, own=[watch.root], served=(), store=None).compiled():
        drop_if_outdated(compiled, zones, watch.privacy.view)


def _is_near(path: str, place: str, project: Iterable[str]) -> bool:
    """Whether one is within the other, and the path is more than the way to the project."""
    is_above = is_within(place, [path]) and not any(is_within(folder, [path]) for folder in project)
    return is_above or is_within(path, [place])


def _code_in(notebook: str) -> str:
    """Jupyter saves a notebook's outputs every few minutes."""
    try:
        return digest_bytes(notebooks.source_of(notebook))
    except BadInput:
        return data.content_digest(notebook, None)
