"""Run a container component in its image."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kubeflow_adapter import identity
from kubeflow_adapter.frontends.kfp import nodes, texts
from kubeflow_adapter.frontends.kfp.local import command_line, containers
from kubeflow_adapter.frontends.kfp.local.containers import Bind, Image
from kubeflow_adapter.frontends.kfp.local.exchange import Exchange, path_in_pod
from kubeflow_adapter.frontends.kfp.task import Task
from kubeflow_adapter.pipeline import Node, env
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.facts import Facts
from kubeflow_adapter.values import digest


@dataclass(frozen=True)
class InImage:
    """It gets its inputs to read, its outputs and its volumes, and nothing else of this machine."""

    lent: Sequence[str]  # The names of the variables of `--env`.
    _images: dict[str, Image] = field(default_factory=dict)  # By name, as this run has found them.

    def key_of(self, task: Task) -> dict[str, str]:
        given = env.without_credentials({name: os.environ.get(name) for name in _from_secrets(task)})
        entries = {f"variable {name}": digest(name, value) for name, value in given.items()}
        command = digest(command_line.checked_words(task))
        return {"where it runs": "in its image", "image": digest(task.image), "command": command, **entries}

    def placed(self, node: Node, facts: Facts | None) -> Node:
        """With the digest of its image, which stays the same for a whole experiment."""
        task = nodes.task_of(node)
        name = texts.filled(task.image, texts.placeholders_of(nodes.values_of(node)))
        if "{{" in name and facts is None:  # A task before it gives the name.
            return node
        if name not in self._images:
            self._images[name] = containers.find(name, task.name)
        image = self._images[name]
        if facts:
            image = Image(image.runtime, facts.frozen(notes.image(name, facts.round_number), lambda: image.id))
        definition = dataclasses.replace(node.definition, task=dataclasses.replace(task, found_image=image))
        late_code = {**node.late_code, "image": image.id}
        return dataclasses.replace(node, definition=definition, late_code=late_code, is_unwatched=True)

    def run(self, exchange: Exchange) -> None:
        call, told = exchange.call, exchange.executor_input()
        assert call.watch is not None
        outputs = [Exchange.folder_for(call, name) for name in call.task.outputs("artifacts")]
        binds = {exchange.scratch: Bind(exchange.scratch, exchange.scratch, is_writable=True)}
        for uri, place in exchange.places.items():
            if os.path.exists(place):
                binds[path_in_pod(uri)] = Bind(place, path_in_pod(uri), is_writable=uri in outputs)
        opened = [bind.source for bind in binds.values() if bind.is_writable]
        volumes = call.watch.working_copy.volumes
        binds |= {path: Bind(place, path, is_writable=True) for path, place in volumes.places.items()}
        lent = [name for name in (*self.lent, *_from_secrets(call.task), *identity.VARIABLES) if name in os.environ]
        words = command_line.words_of(call, call.task.words, told, path_in_pod)
        with _open_to_all([*opened, *volumes.originals]):
            call.task.found_image.run(words, list(binds.values()), call.task.variables, lent)


def _from_secrets(task: Task) -> list[str]:
    """The variables that a Secret or a ConfigMap would give. Here they come from the user's environment."""
    return task.variables_from("secretAsEnv", "configMapAsEnv")


@contextlib.contextmanager
def _open_to_all(tops: Sequence[str]) -> Iterator[None]:
    """An image may run as any user."""
    paths = (path for top in tops for path in (Path(top), *Path(top).rglob("*")) if not path.is_symlink())
    modes = {path: path.stat().st_mode for path in paths}
    for path, mode in modes.items():
        path.chmod(mode | (0o777 if path.is_dir() else 0o666))
    try:
        yield
    finally:
        for path, mode in modes.items():
            with contextlib.suppress(OSError):
                path.chmod(mode)
