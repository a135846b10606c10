"""A project may be moved or copied with its store and its root inside. The store's paths then lead to the new place.

Nothing is rewritten. Paths are changed as they are read, so the original and a copy each see their own files.
"""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.values import with_texts


@dataclass(frozen=True)
class Homes:
    """The folders that a project has been in."""

    folders: Sequence[str] = ()  # Oldest first. It is empty if the store is not inside the project.
    current: str = ""  # The one that it is in now.

    @classmethod
    def of(cls, store_file: str, note: Mapping[str, Any] | None) -> "Homes":
        """`note` is the one of `notes.homes`. A store that was moved without its root still means the old files."""
        if not (note and store_file.endswith("/" + note["store"])):
            return cls()
        current = store_file.removesuffix("/" + note["store"])
        if current in note["folders"]:
            return cls(note["folders"], current)
        return cls([*note["folders"], current], current) if os.path.isdir(f"{current}/{note['root']}") else cls()

    @property
    def has_moved(self) -> bool:
        return len(self.folders) > 1

    def here(self, text: str) -> str:
        return self._pattern.sub(lambda _: self.current, text)

    def check_root(self, root: str) -> None:
        """What is written to a folder that the project has left would be looked for in the one that it is in."""
        if self.has_moved and self.here(root) != root:
            message = f"The root {root} is in a folder that this project was copied or moved from"
            raise BadInput(message, fix=f"Give --root {self.here(root)}, or use the store of that folder too.")

    def as_first(self, value: Any) -> Any:
        """For whatever goes into a digest, so that a move changes none."""
        if not self.has_moved:
            return value
        return with_texts(value, lambda text: self._pattern.sub(lambda _: self.folders[0], text))

    def forms_of(self, path: str) -> list[str]:
        """Each way in which a path may be stored."""
        return list(dict.fromkeys([path, *(self._pattern.sub(lambda _, to=to: to, path) for to in self.folders)]))  # type: ignore[misc]

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        folders = "|".join(map(re.escape, sorted(self.folders, key=len, reverse=True)))
        return re.compile(rf"(?<![\w.-])({folders})(?=[/\"\\]|$)")
