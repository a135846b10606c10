"""Podman or Docker, through its command line."""

import contextlib
import csv
import functools
import io
import os
import secrets
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.processes import commands

RUNTIMES = ("podman", "docker")

_ON_HOST = "run its command on this machine with --on-host"


@dataclass(frozen=True)
class Bind:
    """A file or a folder of this machine that a container gets."""

    source: str
    target: str
    is_writable: bool = False


@dataclass(frozen=True)
class Image:
    runtime: str  # The program that has it.
    id: str  # The digest of its configuration, which has those of its layers.

    def run(
        self, words: Sequence[str], binds: Sequence[Bind], variables: Mapping[str, str], lent: Sequence[str]
    ) -> None:
        """As on KFP, the image's entry point is not used. `lent` names variables of ours, which may be secrets."""
        name = f"kubeflow-adapter-{secrets.token_hex(6)}"
        options = [f"--env={variable}" for variable in lent if variable not in variables]
        options += [f"--env={variable}={value}" for variable, value in variables.items()]
        writable = [bind for bind in binds if bind.is_writable]
        try:
            commands.run(self._command([f"--name={name}", *options], binds, words), os.environ)
        except BaseException:
            _ask(self.runtime, "kill", name)  # To end its client does not end a container.
            raise
        finally:
            self._take_over(writable)

    def _command(self, options: Sequence[str], binds: Sequence[Bind], words: Sequence[str]) -> list[str]:
        # With SELinux's labels a container could read no folder of ours, unless we relabelled the user's files.
        usual = ["--rm", "--pull=never", "--security-opt=label=disable", f"--entrypoint={words[0]}"]
        return [self.runtime, "run", *usual, *options, *map(_option_for, binds), self.id, *words[1:]]

    def _take_over(self, binds: Sequence[Bind]) -> None:
        """What another user has written in a container, we could not always read, and `gc` could not remove."""
        foreign = [
            bind for bind in binds if os.geteuid() and any(uid != os.geteuid() for uid in _owners_in(bind.source))
        ]
        if foreign:
            is_rootless = "podman" in self.runtime or "rootless" in _ask(self.runtime, "info").stdout
            owner = "0:0" if is_rootless else f"{os.geteuid()}:{os.getegid()}"
            _ask(*self._command(["--user=0"], foreign, ["chown", "-hR", owner, *(bind.target for bind in foreign)]))


@functools.cache
def _runtimes() -> list[str]:
    return list(filter(None, map(shutil.which, RUNTIMES)))


def find(name: str, task: str) -> Image:
    """The image that a runtime has under this name. If none has it, it is pulled."""
    if not name or name.startswith("-"):
        raise BadInput(f"{task} has {name!r} for its image", fix=f"Name an image, or {_ON_HOST}.")
    for runtime in _runtimes():
        if image := _stored(runtime, name):
            return image
    runtime = next((runtime for runtime in _runtimes() if not _ask(runtime, "version").returncode), "")
    if not runtime:
        cause = f"{task} is a container component, and neither Podman nor Docker runs here"
        raise BadInput(cause, fix=f"Install or start one, or {_ON_HOST}.")
    pulled = _ask(runtime, "pull", "--quiet", _qualified(name))
    if image := _stored(runtime, _qualified(name)):
        return image
    said = pulled.stderr.strip().rpartition("\n")[2].removeprefix("Error: ")[-200:]
    cause = f"{task} needs the image {name}, which {os.path.basename(runtime)} does not have and cannot pull ({said})"
    raise BadInput(cause, fix=f"Build it or log in, or {_ON_HOST}.")


def _stored(runtime: str, name: str) -> Image | None:
    found = _ask(runtime, "image", "inspect", "--format={{.Id}}", name)
    return None if found.returncode else Image(runtime, "sha256:" + found.stdout.strip().removeprefix("sha256:"))


def _qualified(name: str) -> str:
    """As Kubernetes takes a name without a registry. Podman would ask."""
    first, slash, _ = name.partition("/")
    return name if slash and (first == "localhost" or "." in first or ":" in first) else f"docker.io/{name}"


def _option_for(bind: Bind) -> str:
    """Its value is a line of CSV, so a path may have a comma."""
    line = io.StringIO()
    fields = [
        "type=bind",
        f"source={bind.source}",
        f"target={bind.target}",
        *([] if bind.is_writable else ["readonly"]),
    ]
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"


def _owners_in(folder: str) -> Iterator[int]:
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with contextlib.suppress(OSError):
                yield os.lstat(os.path.join(parent, name)).st_uid


def _ask(*words: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
