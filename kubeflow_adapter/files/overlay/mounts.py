"""Folders that a step finds at other paths, as a pod finds its volumes.

A volume that lasts for one run is a folder under `FOR_A_RUN`. That is never on any disk: it is only in the steps'
views, so it begins empty, and what a step writes there is kept with its other private files.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from kubeflow_adapter.files.overlay.view import View
from kubeflow_adapter.files.paths import with_folders_above

TOP = "/kubeflow-adapter"
FOR_A_RUN, FOR_A_STEP = f"{TOP}/volumes", f"{TOP}/empty"


@dataclass(frozen=True)
class Mount:
    path: str  # Where the step looks.
    folder: str  # What it finds there. Its links are resolved.


def is_virtual(path: str) -> bool:
    return (path + "/").startswith(TOP + "/")


def add_to(view: View, mounts: Sequence[Mount], scratch: str) -> None:
    """`scratch` gets the empty folders that stand for those which are missing."""
    view.add_layer(scratch, "mounts")

    def make(path: str) -> None:
        for folder in reversed(with_folders_above(path)):
            if not view.is_folder(folder):
                stand_in(folder)

    def stand_in(folder: str) -> None:
        os.makedirs(place := os.path.join(scratch, view.name_of(folder)), exist_ok=True)
        view.put(folder, place)

    for mount in sorted(mounts, key=lambda mount: mount.path):
        make(mount.folder)
        if (path := view.resolve(mount.path)) != mount.folder:
            make(os.path.dirname(path))
            stand_in(path)
            view.mount(path, mount.folder)
            view.mount(mount.path, mount.folder)
