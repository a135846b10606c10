"""What the steps before one have left in its volumes. Each of them wrote to a layer of its own."""

import collections
import dataclasses
import filecmp
import itertools
import os
from collections.abc import Iterator

from kubeflow_adapter.cache import contents
from kubeflow_adapter.files.overlay.mounts import Mount
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.safety import private_files
from kubeflow_adapter.store import Parts, StoredArtifact
from kubeflow_adapter.values import digest


def key_parts_of(run: Run, node: Node) -> Parts:
    """A volume is how such steps hand data on, so what is in it counts as an input does."""
    entries = {
        mount.path: digest(
            run.plan.relative(mount.folder), [contents.of_artifact(layer) for _, layer, _ in _writers(run, node, mount)]
        )
        for mount in node.mounts
    }
    return {"volumes": entries} if entries else {}


def disputed_for(run: Run, node: Node) -> dict[str, str]:
    """The files that steps side by side have each written, with why the node must not read them.

    On a real volume the second would have found the first one's file, and might have added to it.
    """
    found = {}
    for mount in node.mounts:
        versions = collections.defaultdict(list)
        for step, _, places in _writers(run, node, mount):
            for name in (name for name, place in places.items() if os.path.isfile(place)):
                versions[name].append((step, places[name]))
        for name, writers in versions.items():
            for (first, one), (second, other) in itertools.pairwise(writers):
                is_ordered = first in run.steps_before(dataclasses.replace(run.plan.node(second), id=second))
                if not (is_ordered or filecmp.cmp(one, other, shallow=False)):
                    cause = f"{first} and {second} each wrote {mount.path}/{name} without seeing the other's"
                    fix = "Give each a file of its own, or order them with .after()."
                    found[f"{mount.folder}/{name}"] = f"{cause}, so {node.id} would get only one. {fix}"
                    break
    return found


def _writers(run: Run, node: Node, mount: Mount) -> Iterator[tuple[str, StoredArtifact, dict[str, str]]]:
    """In the plan's order, each with its layer, and with the places of its files in the volume."""
    for step in run.steps_before(node):
        for layer in (run.outputs_of(step) or {}).get(private_files.OUTPUT, ()):
            if places := private_files.view_of(run, [layer]).under(mount.folder):
                yield step, layer, places
