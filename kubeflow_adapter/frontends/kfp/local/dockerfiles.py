"""Find in the project what a task expects in its image, by what the project's Dockerfiles copy in."""

import contextlib
import functools
import json
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kubeflow_adapter.errors import BadInput, listing

_DEEPEST, _LARGEST = 4, 2**20
_NAME = re.compile(r"(?i)(.*\.)?(docker|container)file([.-].*)?(?<!ignore)")
_INSTRUCTION = re.compile(r"(?im)^[ \t]*(FROM|WORKDIR|COPY|ADD)[ \t]+(.*)")


@dataclass(frozen=True)
class Dockerfile:
    file: Path
    working_folder: str
    copies: Sequence[tuple[Path, str]]  # Each file or folder of the project, with its path in the image.

    def sources_of(self, word: str) -> Iterator[Path]:
        """The project's file that is at this path in the image."""
        path = posixpath.normpath(posixpath.join(self.working_folder, word))
        for source, target in self.copies:
            rest = posixpath.relpath(path, target)
            with contextlib.suppress(OSError):  # A word may be far too long for a name.
                if not rest.startswith("..") and (source / rest).is_file():
                    yield source / rest

    def working_folders(self, script: str) -> Iterator[Path]:
        """The project's folder that is copied to where this script is run."""
        if any(self.sources_of(script)):
            yield from (source for source, target in self.copies if target == self.working_folder and source.is_dir())

    def folders_with(self, module: str) -> Iterator[Path]:
        """The project's folder that this module can be imported from."""
        for source, _ in self.copies:
            if source.name in (module, f"{module}.py"):
                yield source.parent
            for folder in (source, source / "src"):
                if (folder / f"{module}.py").is_file() or any((folder / module).glob("*.py")):
                    yield folder


def import_folder(folders: Sequence[str], image: str, module: str) -> str:
    """It is empty if no Dockerfile in these folders copies the module in."""
    return _only(folders, image, lambda dockerfile: dockerfile.folders_with(module), f"the module {module}")


def project_file(folders: Sequence[str], image: str, word: str) -> str:
    return _only(folders, image, lambda dockerfile: dockerfile.sources_of(word), word)


def working_folder(folders: Sequence[str], image: str, script: str) -> str:
    return _only(folders, image, lambda dockerfile: dockerfile.working_folders(script), script)


def _only(folders: Sequence[str], image: str, look: Callable[[Dockerfile], Iterator[Path]], what: str) -> str:
    """Of several, the one counts whose folder or name has the most words of the image's name."""
    if re.fullmatch(r"(.*/)?python(:.*)?", image):  # Nothing of the project is in that.
        return ""
    words = set(_words_in(image.partition("@")[0].rpartition("/")[2].partition(":")[0]))
    found: dict[str, int] = {}
    for dockerfile in (dockerfile for folder in dict.fromkeys(folders) for dockerfile in _dockerfiles_in(folder)):
        likeness = len(words.intersection(_words_in(f"{dockerfile.file.parent.name} {dockerfile.file.name}")))
        for path in [str(path.resolve()) for path in look(dockerfile)][:1]:
            found[path] = max(likeness, found.get(path, 0))
    best = [path for path, likeness in found.items() if likeness == max(found.values())]
    if len(best) > 1:
        cause = f"The image {image} has {what}, and several Dockerfiles copy one in: {listing(best)}"
        raise BadInput(cause, fix="Put the right folder on PYTHONPATH, or work from it.")
    return best[0] if best else ""


def _words_in(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name.lower())


@functools.cache
def _dockerfiles_in(project: str) -> list[Dockerfile]:
    found, level = [], [Path(project)]
    for _ in range(_DEEPEST):
        inner = [path for folder in level[:500] for path in sorted(folder.glob("*")) if path.name[0] != "."]
        files = [path for path in inner if _NAME.fullmatch(path.name) and path.is_file()]
        found += [_read(file, Path(project)) for file in files if file.stat().st_size <= _LARGEST]
        level = [path for path in inner if path.is_dir() and not (path / "pyvenv.cfg").exists()]
    return found


def _read(file: Path, project: Path) -> Dockerfile:
    """An image is built from its Dockerfile's folder, or from one around that."""
    contexts = [folder for folder in file.parents if folder.is_relative_to(project)]
    working, copies = "/", []
    text = re.sub(r"\\[ \t]*\n", " ", file.read_text(encoding="utf-8-sig", errors="replace"))
    for instruction, rest in _INSTRUCTION.findall(text):
        words = _arguments_in(rest)
        if instruction.upper() in ("FROM", "WORKDIR"):
            working = "/" if instruction.upper() == "FROM" else posixpath.join(working, *words[:1])
        for pattern in words[:-1] if instruction.upper() in ("COPY", "ADD") and "--from" not in rest else ():
            target = posixpath.join(working, words[-1])
            for source in next(filter(None, (_matches(context, pattern) for context in contexts)), []):
                is_into = source.is_file() and (target.endswith(("/", "/.")) or len(words) > 2 or target == working)
                copies.append((source, posixpath.normpath(f"{target}/{source.name}" if is_into else target)))
    return Dockerfile(file, posixpath.normpath(working), copies[::-1])  # A later one lies over an earlier one.


def _arguments_in(text: str) -> list[str]:
    text = re.sub(r"^(--\S+\s+)*", "", text.strip())
    with contextlib.suppress(ValueError):
        return list(map(str, json.loads(text))) if text.startswith("[") else text.split()
    return []


def _matches(context: Path, pattern: str) -> list[Path]:
    pattern = posixpath.normpath(pattern).lstrip("/") or "."
    return [context] if pattern == "." else [] if "**" in pattern else sorted(context.glob(pattern))
