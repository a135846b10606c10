"""A step's private files are one more of its outputs. They are reused, promoted and freed like any other."""

import contextlib
import dataclasses
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence

from kubeflow_adapter.cache import contents
from kubeflow_adapter.files import file_system_for, is_at_hand, is_staged
from kubeflow_adapter.files.overlay import layers, mounts
from kubeflow_adapter.files.overlay.layers import LayerIndex
from kubeflow_adapter.files.overlay.view import View, stamp_of
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import Artifacts, StoredArtifact, names
from kubeflow_adapter.store.attempts import new_artifact
from kubeflow_adapter.store.location import STATE_FOLDER

OUTPUT = "private-files"


def view_for(run: Run, node: Node, folder: str = "") -> View:
    """The real files, under the layers that the steps before this one left in a trial, and under its volumes."""
    if not run.rules.touches_production:
        view = view_of(run, _layers_before(run, node), folder)
    else:  # All else has been written for real.
        view = view_of(run, _layers_before(run, node) if node.mounts else (), folder, mounts.is_virtual)
    if node.mounts:
        mounts.add_to(view, node.mounts, os.path.join(os.path.realpath(run.scratch), "mounts"))
    return view


def _layers_before(run: Run, node: Node) -> list[StoredArtifact]:
    return [layer for step in run.steps_before(node) for layer in (run.outputs_of(step) or {}).get(OUTPUT, ())]


def uri_for(run: Run, node: Node, folder_name: str) -> str:
    """Under a root that only TensorFlow can reach, the files stay on this machine."""
    root = run.plan.root if is_at_hand(run.plan.root) else (STATE_FOLDER / "root").absolute()
    return f"{root}/{node.id}/{OUTPUT}/{folder_name}"


def folder_for(run: Run, node: Node, uri: str) -> str:
    """Where a step's private files go while it runs. It does not exist yet."""
    if is_staged(uri) or (run.rules.touches_production and not node.mounts):
        return temporary_name("private-")
    return os.path.realpath(uri)


def temporary_name(prefix: str) -> str:
    return os.path.join(os.path.realpath(tempfile.gettempdir()), prefix + secrets.token_hex(6))


def stored(run: Run, view: View, before: View, uri: str, outputs: Artifacts) -> StoredArtifact:
    """Also points each output whose files are private at the copy that is kept of them."""
    for artifact in (artifact for members in outputs.values() for artifact in members if artifact.uri[:1] == "/"):
        if view.under(path := view.resolve(artifact.uri)) or path in view:
            for within in view.walk(path):
                view.own(within)
            artifact.uri = f"{uri}/{view.name_of(path)}"
    layer = new_artifact(run.store, uri, names.PRIVATE_FILES)
    layer.manifest = dataclasses.asdict(layers.sealed(view, before))
    file_system_for(uri).move_in(view.folder, uri)
    return layer


def write_for_real(run: Run, stored_layers: Sequence[StoredArtifact], is_checked: bool = False) -> list[str]:
    """Returns the paths that it left alone: a step edited each in place, and someone else has changed it since.

    Args:
        is_checked: Whether all that the step read is known to be as it was.
    """
    view = view_of(run, stored_layers, shows=lambda path: not mounts.is_virtual(path))
    edited = (entry for layer in stored_layers for entry in _manifest_of(layer).edited.items())
    then = {view.path_named(name): tuple(was) for name, was in edited if not is_checked}
    spared = [
        path
        for path, was in then.items()
        if os.path.lexists(path) and view.place_of(path) and stamp_of(path) not in (was, stamp_of(view.place_of(path)))
    ]
    layers.write_for_real(view, spared)
    return spared


def discard(view: View) -> None:
    with contextlib.suppress(OSError):
        shutil.rmtree(view.folder)


def view_of(
    run: Run, stored_layers: Iterable[StoredArtifact], folder: str = "", shows: Callable[[str], bool] = bool
) -> View:
    """`shows` tells which of the layers' paths it is to have."""
    view = View(run.plan.folder, folder, run.setup.as_kept if run.setup.kept_in else str)
    for layer in stored_layers:
        local = os.path.realpath(run.cleanup.enter_context(file_system_for(layer.uri).local_copy(layer.uri)))
        layers.add_to(view, local, _manifest_of(layer), contents.of_artifact(layer), lambda: run.scratch, shows)
    return view


def _manifest_of(layer: StoredArtifact) -> LayerIndex:
    return LayerIndex(**layer.manifest)
