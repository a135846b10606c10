"""A real Podman with a store of its own, and an image that is built without a registry. It has no network."""

import os
import subprocess

from tests.node import images
from tests.support import servers

IMAGE = "localhost/trainer:1"

_SETTINGS = {
    "CONTAINERS_CONF": """
        [containers]
        netns = "none"
        default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
        volumes = {volumes}
        [engine]
        runtime = "runc"
        cgroup_manager = "cgroupfs"
        events_logger = "none"
        tmp_dir = "{folder}/tmp"
    """,
    "CONTAINERS_STORAGE_CONF": """
        [storage]
        driver = "vfs"
        graphroot = "{folder}/root"
        runroot = "{folder}/run"
    """,
    "CONTAINERS_REGISTRIES_CONF": """
        [[registry]]
        location = "localhost"
        blocked = true
    """,
}


class Podman:
    def __init__(self, folder):
        self._folder, self.program = folder, servers.program("podman")
        volumes = [f"{source}:{target}:ro" for target, source in images.shared_folders().items()]
        self.variables = {name: str(folder / name) for name in _SETTINGS}
        for name, text in _SETTINGS.items():
            (folder / name).write_text(text.format(folder=folder, volumes=volumes))

    def __call__(self, *words):
        done = subprocess.run([self.program, *words], env=os.environ | self.variables, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done.stdout

    def build(self, project):
        """It runs as uid 1000, with the project in /app."""
        images.write_project(self._folder / "image.tar", IMAGE, project)
        self("load", "--input", self._folder / "image.tar")
