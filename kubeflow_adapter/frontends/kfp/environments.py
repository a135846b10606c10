"""The environment for a component's `packages_to_install`. It is made once, and kept.

It is a virtual environment that also sees all of ours, as pip in a pod sees what the image has. So pip adds only what
is missing, and it changes nothing outside.
"""

import importlib.metadata
import os
import site
import subprocess
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from packaging.requirements import Requirement

from kubeflow_adapter.errors import AdapterError, listing
from kubeflow_adapter.files import write_text
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.values import digest


@dataclass(frozen=True)
class Environment:
    folder: Path

    @classmethod
    def for_component(cls, component: PythonComponent, parent: Path) -> "Environment | None":
        """None if our own has all that it asks for."""
        if all(map(_is_met, component.requirements())):
            return None
        ours = [_libraries_in(Path(folder)) for folder in _our_site_folders()]
        return cls(parent / digest(component.packages, component.pip_options, sys.prefix, sys.version, ours)[:16])

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def contents(self) -> Path:
        """A list of what pip installed. It is written last, so the environment is whole if this file is there."""
        return self.folder / "installed.txt"

    def make(self, component: PythonComponent) -> None:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder.with_suffix(".lock")):
            if self.contents.exists():
                return
            venv.create(self.folder, clear=True, symlinks=True)
            own = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(self.folder)}))
            lines = (f"import site; site.addsitedir({folder!r})\n" for folder in _our_site_folders())
            (own / "_outer.pth").write_text("".join(lines), encoding="utf-8")
            self._install(component)
            write_text(self.contents, "\n".join(_libraries_in(own)))

    def _install(self, component: PythonComponent) -> None:
        command = [str(self.python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-input"]
        # Each of these could send the packages somewhere else, such as into the user's own environment.
        variables = {n: v for n, v in os.environ.items() if n not in ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT")}
        done = subprocess.run(
            [*command, "--no-user", *component.pip_options, *component.packages],
            env=variables,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        print(done.stderr, file=sys.stderr)
        if done.returncode:
            errors = [line.removeprefix("ERROR: ") for line in done.stderr.splitlines() if line.startswith("ERROR")]
            cause = errors[-1] if errors else f"it exited with status {done.returncode}"
            raise AdapterError(f"pip could not install {listing(component.packages)}: {cause}")


def _is_met(requirement: Requirement | None) -> bool:
    if requirement is None or requirement.url or requirement.extras:
        return False
    if requirement.marker and not requirement.marker.evaluate():
        return True
    try:
        return requirement.specifier.contains(importlib.metadata.version(requirement.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return False


def _our_site_folders() -> list[str]:
    return [folder for folder in (site.getusersitepackages(), *site.getsitepackages()) if folder in sys.path]


def _libraries_in(folder: Path) -> list[str]:
    return sorted(found.stem for found in folder.glob("*.dist-info"))
