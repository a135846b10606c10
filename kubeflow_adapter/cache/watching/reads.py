"""What the events of a step, or of loading, add up to."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field

from kubeflow_adapter.cache.watching import fingerprints
from kubeflow_adapter.cache.watching.events import Event, Kind
from kubeflow_adapter.cache.watching.fingerprints import ABSENT
from kubeflow_adapter.cache.watching.zones import is_in_home_cache
from kubeflow_adapter.files import split_at_wildcard
from kubeflow_adapter.files.overlay.view import View

_READS = (Kind.READ, Kind.RAN_FILE, Kind.RAN_SCRIPT)
_OF_FILES = (*_READS, Kind.LOOKED_FOR, Kind.MEASURED, Kind.READ_LINK, Kind.LISTED, Kind.MADE, Kind.WROTE, Kind.APPENDED)


@dataclass
class Reads:
    """Events must be added in the order in which they happened. A version is what `fingerprints.version` gives.

    Attributes:
        versions: For each file that was there before, by how it was read, its version at that time.
        looks: For each path that was only asked about, the last answer. A step may wait for a file to appear.
        read_back: The files that it made, and then read.
        opened_to_write: The version of each, before that. It may have been left as it was.
        appended: The same for files that were opened to add to them.
        told: The events that are not about files, each once.
        packages: A file of each installed one that was used, by its folder of libraries, its name and its part.
        import_folders: Where a child process looked for modules. Some were `listed_again`, for that or another end.
        unseen: The reasons for which this may not be all.
        view: The files as the step saw them.
    """

    versions: dict[tuple[Kind, str], str] = field(default_factory=dict)
    looks: dict[str, str] = field(default_factory=dict)
    measured: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)
    listings: dict[str, str] = field(default_factory=dict)
    made: set[str] = field(default_factory=set)
    read_back: set[str] = field(default_factory=set)
    opened_to_write: dict[str, str] = field(default_factory=dict)
    appended: dict[str, str] = field(default_factory=dict)
    told: dict[Event, None] = field(default_factory=dict)
    packages: dict[tuple[str, str, str], str] = field(default_factory=dict)
    read_by_children: set[str] = field(default_factory=set)
    import_folders: set[str] = field(default_factory=set)
    listed_again: set[str] = field(default_factory=set)
    unseen: set[str] = field(default_factory=set)
    view: View = field(default_factory=View)
    _scratch: set[str] = field(default_factory=set)
    _writes_at_listing: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, events: Iterable[Event]) -> "Reads":
        reads = cls()
        for event in events:
            reads.add(event)
        return reads

    def add(self, event: Event) -> None:
        kind, path, detail = event
        if kind is Kind.MADE_SCRATCH:
            self._scratch.add(path)
        elif kind not in _OF_FILES:
            self.told[event] = None
        elif self._scratch and is_at_or_under(path, self._scratch):
            pass  # All that it finds there is of its own making.
        elif path in self.made:
            self.read_back.update([path] if kind in _READS else [])
        elif kind in _READS:
            self.versions.setdefault((kind, path), self.opened_to_write.get(path) or self.appended.get(path) or detail)
        elif kind is Kind.MADE:
            self.made.add(path)
        elif kind in (Kind.WROTE, Kind.APPENDED):
            (self.opened_to_write if kind is Kind.WROTE else self.appended).setdefault(path, detail)
        elif kind is Kind.READ_LINK:
            self.links.add(path)
        elif kind is Kind.LISTED:
            # After writes of its own, a second listing no longer shows what the step found.
            writes = len(self.made) + len(self.opened_to_write)
            if self._writes_at_listing.setdefault(path, writes) == writes:
                self.listings[path] = detail
        else:
            self.looks[path] = detail
            if kind is Kind.MEASURED:
                self.measured.add(path)

    def subjects(self, kind: Kind) -> list[str]:
        return list(dict.fromkeys(event.subject for event in self.told if event.kind is kind))

    def files(self) -> dict[tuple[Kind, str], str]:
        """Those of `versions` that were there. To open a file that is not there yet is only a way of making it."""
        return {(kind, path): was for (kind, path), was in self.versions.items() if was != ABSENT}

    def answers(self) -> dict[str, str]:
        """The `looks` that tell more than the reads and the writes do."""
        read = {path for _, path in self.files()}
        # SQLite makes a log beside a database, and removes it again. If it finds one, that has data in it.
        found = {path: was for (_, path), was in self.versions.items() if was == ABSENT}
        found |= {path: was for path, was in self.looks.items() if path not in self.made}
        settled = read | self.appended.keys() | self.effects()
        return {path: was for path, was in found.items() if path not in settled}

    def lasting_listings(self) -> dict[str, str]:
        """Without those of folders that it made and has removed again."""
        folders = {pattern: split_at_wildcard(pattern)[0] for pattern in self.listings}
        gone = {p for p, folder in folders.items() if is_at_or_under(folder, self.made) and not self._exists(folder)}
        return {pattern: found for pattern, found in self.listings.items() if pattern not in gone}

    def effects(self) -> set[str]:
        """The paths that it left other than it found them. A file that it only added to is a log, and is none."""
        changed = {path for path, was in self.opened_to_write.items() if self._version(path) != was}
        return changed | set(filter(self._exists, self.made))

    def written(self) -> set[str]:
        return self.made | self.opened_to_write.keys() | self.appended.keys()

    def changed(self, found: View | None = None) -> set[str]:
        """The files that are no longer as they were when they were read. A cache counts as it was left.

        Args:
            found: The files as the step found them. Its private writes have changed none of those.
        """
        now = {path: fingerprints.version(found.find(path) if found else path) for _, path in self.files()}
        changed = {path for (_, path), was in self.files().items() if now[path] != was}
        return changed - {path for path in changed & self.written() if is_in_home_cache(path)}

    def _version(self, path: str) -> str:
        return fingerprints.version(self.view.find(path))

    def _exists(self, path: str) -> bool:
        return os.path.lexists(self.view.find(path, follow=False))


def is_at_or_under(path: str, places: set[str]) -> bool:
    while path not in places:
        path, slash, _ = path.rpartition("/")
        if not slash:
            return False
    return True
