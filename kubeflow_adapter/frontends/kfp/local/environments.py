"""The environment for a component's `packages_to_install`. It is made once, and kept.

It is a virtual environment that also sees all of ours, as pip in a pod sees what the image has. So pip adds only what
is missing, and it changes nothing outside. Where a pin has no wheel for our Python, it is one of the image's Python.
"""

import importlib.metadata
import importlib.util
import os
import re
import shutil
import site
import subprocess
import sys
import venv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from kubeflow_adapter.errors import AdapterError, listing
from kubeflow_adapter.files import write_text
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.values import digest

_OURS = f"3.{sys.version_info.minor}"
_OLD = ("3.7", "3.8")
_IN_AN_IMAGE = re.compile(r"py(?:thon)?[-:_]?3[._-]?([7-9]|[1-9][0-9])(?![0-9])")


@dataclass(frozen=True)
class Environment:
    folder: Path
    version: str = _OURS

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def is_ours(self) -> bool:
        """Whether it has our Python, and so can import this package."""
        return self.version == _OURS

    @property
    def contents(self) -> Path:
        """A list of what pip installed. It is written last, so the environment is whole if this file is there."""
        return self.folder / "installed.txt"

    @property
    def _libraries(self) -> Path:
        return self.folder / "lib" / f"python{self.version}" / "site-packages"

    def make_over_ours(self, component: PythonComponent, *options: str) -> "Environment":
        venv.create(self.folder, clear=True, symlinks=True)
        lines = (f"import site; site.addsitedir({folder!r})\n" for folder in _our_site_folders())
        (self._libraries / "_outer.pth").write_text("".join(lines), encoding="utf-8")
        self._install([*options, *component.pip_options], component.packages)
        return self._finished()

    def make_from(self, python: str, component: PythonComponent) -> "Environment":
        """From another Python. It is lent our kfp, whose executor needs no other library."""
        _run([python, "-m", "venv", "--clear", str(self.folder)], f"{python} could not make an environment")
        self._install(component.pip_options, [*component.packages, *["typing-extensions"] * (self.version in _OLD)])
        if self.version == "3.7":  # Too old for our kfp. pip finds the last that ran there, as it does in a pod.
            self._install([*component.pip_options, "--no-deps"], ["kfp>=2"])
        kfp = importlib.util.find_spec("kfp")
        if kfp and kfp.origin and not (self._libraries / "kfp" / "__init__.py").exists():
            unneeded = shutil.ignore_patterns("__pycache__", "*_test.py")
            shutil.copytree(Path(kfp.origin).parent, self._libraries / "kfp", ignore=unneeded, dirs_exist_ok=True)
        return self._finished()

    def _install(self, options: Sequence[str], packages: Sequence[str]) -> None:
        command = [str(self.python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-input"]
        _run([*command, "--no-user", *options, *packages], f"pip could not install {listing(packages)}")

    def _finished(self) -> "Environment":
        write_text(self.contents, "\n".join(_libraries_in(self._libraries)))
        return self


def environment_for(component: PythonComponent, image: str, parent: Path) -> Environment | None:
    """It is made in `parent`, if it is not there yet. None if our own has all that the component asks for."""
    if all(map(_is_met, component.requirements())):
        return None
    from filelock import FileLock  # It imports asyncio.

    libraries = [_libraries_in(Path(folder)) for folder in _our_site_folders()]
    name = digest(component.packages, component.pip_options, sys.prefix, sys.version, libraries)[:16]
    version = f"3.{found[1]}" if (found := _IN_AN_IMAGE.search(image)) else _OURS
    ours, theirs = Environment(parent / name), Environment(parent / f"{name}-{version}", version)
    pins = [pin.name for pin in component.requirements() if pin and pin.specifier and not pin.url]
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / f"{name}.lock"):
        if made := next((environment for environment in (ours, theirs) if environment.contents.exists()), None):
            return made
        if theirs.is_ours:
            return ours.make_over_ours(component)
        try:
            return ours.make_over_ours(component, *(f"--only-binary={pin}" for pin in pins))
        except AdapterError:
            python = next(filter(lambda python: _version_of(python) == version, _pythons(version)), "")
        if python:
            print(f"Its packages have no wheels for Python {_OURS}, so it runs on {version}, as its image", flush=True)
            return theirs.make_from(python, component)
        try:
            return ours.make_over_ours(component)
        except AdapterError as error:
            cause = f"{str(error).rstrip('.')}. Its image has Python {version}, and this machine does not"
            raise AdapterError(cause, fix=f"Install that, as with `uv python install {version}`.") from None


def _pythons(version: str) -> Iterator[str]:
    """Where that version may be. One on the PATH may be only pyenv's shim."""
    yield shutil.which(f"python{version}") or ""
    pyenv = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    yield from map(str, sorted(pyenv.glob(f"versions/{version}.*/bin/python"), reverse=True))
    if uv := shutil.which("uv"):
        yield _output_of([uv, "python", "find", "--no-project", version])


def _version_of(python: str) -> str:
    return python and _output_of([python, "-Ic", "import sys; print(*sys.version_info[:2], sep='.')"])


def _output_of(command: Sequence[str]) -> str:
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout.strip()


def _run(command: Sequence[str], failure: str) -> None:
    # Each of these could send the packages somewhere else, such as into the user's own environment.
    variables = {n: v for n, v in os.environ.items() if n not in ("PIP_TARGET", "PIP_PREFIX", "PIP_ROOT")}
    done = subprocess.run(
        command, env=variables, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, errors="replace"
    )
    print(done.stderr, file=sys.stderr)
    if done.returncode:
        errors = [line.removeprefix("ERROR: ") for line in done.stderr.splitlines() if line.startswith("ERROR")]
        raise AdapterError(f"{failure}: {errors[-1] if errors else f'it exited with status {done.returncode}'}")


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
