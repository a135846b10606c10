"""The name and the import path of a pipeline's file, chosen so that its imports work as they do for its author.

A file is either a script, which imports its neighbours by their bare names, or a module of a package, which imports
them through the package. Its own imports tell which. An `__init__.py` does not, since people leave them everywhere.
"""

import ast
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kubeflow_adapter.code_digest import Syntax, import_root, modules_named


@dataclass(frozen=True)
class ImportPath:
    """How a pipeline's file is imported."""

    root: Path  # The folder that the module's dotted name starts in.
    before: Sequence[str]  # The folders to search before the installed libraries.
    after: Sequence[str]  # Those to search last.


def place_of(file: str, source: bytes) -> ImportPath:
    path, working = Path(file), Path(os.getcwd())
    own, top = path.parent, import_root(path)
    outermost = min(top, working) if path.is_relative_to(working) else top
    folders = [folder for folder in path.parents if folder.is_relative_to(outermost)]  # Innermost first.
    imported = {name for node in ast.walk(Syntax.of(source).tree) for name in modules_named(node)}
    # From each of these folders, the file imports the package that it is in.
    launched_from = [folder for folder in folders[1:] if any(_leads_into(name, folder, path) for name in imported)]
    is_relative = any(name.startswith(".") for name in imported)
    root = launched_from[0] if launched_from and not is_relative else top
    others = [*([working] if working in folders else []), *folders]
    if not (launched_from or is_relative or (own != top and _hides_standard_module(own))):
        return ImportPath(root, _texts([own, *others]), _texts([working]))
    # A file of its package's own name, such as pipeline/pipeline.py, would hide a package that has no __init__.py.
    package = path.relative_to(root).parts[0]
    hides_package = (own / f"{package}.py").exists() and not (root / package / "__init__.py").exists()
    return ImportPath(root, _texts([root]), _texts([f for f in (*others, working) if f != own or not hides_package]))


def _leads_into(module: str, folder: Path, path: Path) -> bool:
    package, *rest = module.split(".")
    if package != path.relative_to(folder).parts[0]:
        return False
    # `import tfx` in a folder that is called tfx is still the library, unless the folder has what is imported.
    member = folder.joinpath(package, *rest[:1])
    return bool(rest) and (member.is_dir() or member.with_suffix(".py").exists())


def _hides_standard_module(folder: Path) -> bool:
    return any(file.stem in sys.stdlib_module_names for file in folder.glob("*.py"))


def _texts(folders: Sequence[Path]) -> list[str]:
    return list(dict.fromkeys(map(str, folders)))
