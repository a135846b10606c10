"""`Privacy`: all that decides what becomes of one step's writes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from kubeflow_adapter.files.overlay.mounts import Mount
from kubeflow_adapter.files.overlay.policy import Fate, Policy
from kubeflow_adapter.files.overlay.view import View


@dataclass
class Privacy:
    """What becomes of one step's writes."""

    node: str  # The id of the step's node, for messages.
    policy: Policy
    view: View
    stale: dict[str, str] = field(default_factory=dict)  # Real files that the step must not read, each with the reason.
    working_copy: str = ""  # A new folder to run in, if the step's system calls cannot be watched.
    mounts: Sequence[Mount] = ()
    disputed: dict[str, str] = field(default_factory=dict)  # The same as `stale`, for files of its volumes.

    def is_log(self, path: str, flags: int, was_read: bool = False) -> bool:
        """Whether this opening is to reach the real file, though others would be private."""
        if flags & (os.O_APPEND | os.O_RDWR | os.O_TRUNC) != os.O_APPEND or self.policy.fate(path) is not Fate.KEPT:
            return False
        if self.policy.is_in_volume(path):
            return False
        is_own = path in self.view or not os.path.isdir(os.path.dirname(path)) or os.path.dirname(path) in self.view
        if was_read or (is_own and not self.policy.looks_like_log(path)):
            return False
        return not (path in self.view and os.path.lexists(self.view.place_of(path)))

    def why_not_to_read(self, path: str) -> str:
        if path in self.view:
            return "" if self.is_own_anew(path) else self.disputed.get(path, "")
        if path in self.policy.logs:
            cause = f"{self.node} reads {path}, which every trial appends to, so its score would not be its own"
            return f"{cause}. Begin that file by opening it with 'w', or accept that with --allow {self.node}."
        return self.stale.get(path, "")

    def is_own_anew(self, path: str) -> bool:
        return path in self.view.written and path not in self.view.copied

    def cannot(self, verb: str, path: str) -> str:
        cause = f"{self.node} was stopped as it was about to {verb} {path}, which cannot be kept private here"
        return f"{cause}. Use a relative path or an output, or let it write where it likes with --allow {self.node}."
