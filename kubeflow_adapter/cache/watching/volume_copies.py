"""Give a step its volumes where no watcher can: in a container, or where system calls cannot be watched.

Each volume that is to stay private is copied whole, since a link would lead a write to the real file.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from kubeflow_adapter.cache.watching import events
from kubeflow_adapter.errors import Harmful
from kubeflow_adapter.files.overlay.mounts import is_virtual
from kubeflow_adapter.files.overlay.privacy import Privacy
from kubeflow_adapter.files.overlay.view import copy, stamps_in
from kubeflow_adapter.values import digest

MOST_FILES, MOST_BYTES = 500_000, 20 * 2**30


class VolumeCopies:
    """`is_used` is False for a step whose system calls are watched. That finds each volume at its mount path.

    Attributes:
        places: By the path of each mount, the folder that really has its files.
        originals: By each of those that is a copy, what it is a copy of.
    """

    def __init__(self, privacy: Privacy, is_used: bool) -> None:
        self._privacy, self._view = privacy, privacy.view
        self._stamps = Path(privacy.working_copy, "volumes.json")
        self.places: dict[str, str] = {}
        self.originals: dict[str, str] = {}
        for mount in privacy.mounts if is_used else ():
            self.places[mount.path] = mount.folder
            if privacy.policy.is_private or is_virtual(mount.folder):
                self.places[mount.path] = f"{privacy.working_copy}/volumes/{digest(mount.folder)[:8]}"
                self.originals[self.places[mount.path]] = mount.folder

    def placed(self, text: str) -> str:
        """For a parameter, a command or a source, which may have a mount path."""
        return _with_paths(text, self.places)

    def with_mount_paths(self, text: str) -> str:
        """For an output. A task may have learned where a volume really is, as from `getcwd`."""
        virtual = {mount.folder: mount.path for mount in self._privacy.mounts if is_virtual(mount.folder)}
        text = self._view.without_places(text) if virtual else text
        return _with_paths(text, virtual | {place: path for path, place in self.places.items()})

    def with_real_paths(self, text: str) -> str:
        return _with_paths(text, self.originals)

    def make(self) -> None:
        """Call this in the step's process, before its code starts."""
        if not self.originals or self._stamps.exists():
            return
        for top, folder in self.originals.items():
            places = {path: self._view.place_of(path) for path in self._view.walk(folder)}
            self._check(folder, places)
            for path, place in places.items():
                if os.path.isfile(place) or os.path.isdir(place) or os.path.islink(place):
                    copy(place, top + path[len(folder) :])
        self._stamps.write_text(json.dumps(stamps_in(self.originals)), encoding="utf-8")

    def take_changes(self) -> None:
        """Call this in the run's process. What the step did in the copies goes into its view."""
        if not (self.originals and self._stamps.exists()):
            return
        before, now = json.loads(self._stamps.read_text(encoding="utf-8")), stamps_in(self.originals)
        for place in sorted(before.keys() - now.keys(), reverse=True):
            self._view.remove(self.with_real_paths(place))
        for place in sorted(place for place, stamp in now.items() if before.get(place) != stamp):
            if os.path.isfile(place) or os.path.isdir(place) or os.path.islink(place):
                self._view.remove(path := self.with_real_paths(place))
                copy(place, self._view.own(path))

    def _check(self, folder: str, places: Mapping[str, str]) -> None:
        """We will not see which files the step reads, so none may be in dispute."""
        node, disputed = self._privacy.node, self._privacy.disputed
        cause = next((disputed[path] for path in places if path in disputed), "")
        if len(places) > MOST_FILES or sum(os.lstat(place).st_size for place in places.values()) > MOST_BYTES:
            cause = f"{node} needs a copy of {folder}, which has more than the limit of 20 GiB or 500,000 files. "
            cause += f"Mount a smaller folder, or let it use the real one with --allow {node}."
        if cause:
            events.tell(events.Kind.REFUSED, cause)
            raise Harmful(cause)


def _with_paths(text: str, paths: Mapping[str, str]) -> str:
    """Each is replaced only as a whole, so /data is not found in /database or in s3://bucket/data."""
    if not paths:
        return text
    any_path = "|".join(map(re.escape, sorted(paths, reverse=True)))
    return re.sub(rf"(?<![\w./}})-])({any_path})(?![\w.-])", lambda found: paths[found[0]], text)
