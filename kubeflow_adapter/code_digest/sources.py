"""The user's source files, read once, so that the bytes in a key are the bytes that run."""

import contextlib
import importlib.machinery
import importlib.util
import io
import linecache
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from kubeflow_adapter.code_digest import notebooks
from kubeflow_adapter.code_digest.libraries import is_editable


class EndEarly(BaseException):
    """Ends the top level of one of the user's modules. Its import succeeds, with what it has defined so far."""


def import_root(path: str | Path) -> Path:
    """The folder from which a file is imported: the one above its outermost package."""
    return next(folder for folder in Path(path).parents if not (folder / "__init__.py").exists())


def is_source(path: str) -> bool:
    return path.endswith(".py") or notebooks.is_notebook(path)


def _on_disk(path: str) -> bytes:
    return notebooks.source_of(path) if notebooks.is_notebook(path) else Path(path).read_bytes()


class Sources:
    """An import hook that serves each of the user's files as it was when first read, or as `files` has it.

    A notebook is served as the Python of its code cells.
    """

    def __init__(self, files: Mapping[str, bytes] | None = None) -> None:
        self.files = dict(files or {})
        self.imported: set[str] = set()  # The paths of those that have been run.
        self.modules: dict[str, ModuleType] = {}  # The modules that they made, by path.
        self._names: set[str] = set()
        self._beside: dict[str, dict[str, ModuleType]] = {}

    def read(self, path: str) -> bytes:
        if path not in self.files:
            self.files[path] = _on_disk(path)
        return self.files[path]

    def peek(self, path: str) -> bytes:
        """The bytes that an import would run now. Unlike `read`, this does not settle them."""
        return self.files[path] if path in self.files else _on_disk(path)

    def is_edited(self, path: str) -> bool:
        return not os.path.exists(path) or _on_disk(path) != self.read(path)

    @contextlib.contextmanager
    def serving(self) -> Iterator[None]:
        """Serve imports. Afterwards they are forgotten, so that a later run sees edits."""
        path_before = list(sys.path)
        for folder in [folder for folder in sys.path_importer_cache if is_editable(folder + os.sep)]:
            del sys.path_importer_cache[folder]  # It may not list a file that is new.
        sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            sys.path[:] = path_before
            for name in self._names:
                if self.has_run(sys.modules.get(name)):
                    del sys.modules[name]
                    parent, _, child = name.rpartition(".")
                    getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
            for path in self.files:
                linecache.cache.pop(path, None)

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> Any:
        if target is not None and (self.has_run(target) or is_editable(getattr(target, "__file__", "") or "")):
            # TFX reloads a module before it calls it. That would run code which the key never saw.
            return importlib.util.spec_from_file_location(name, loader=_Loader(name, target.__file__, self, False))
        later = (f for f in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and type(spec.loader) is importlib.machinery.SourceFileLoader and is_editable(str(spec.origin)):
            spec.loader = _Loader(name, str(spec.origin), self)
        return spec if spec and spec.has_location else self._not_on_disk(name, path) or spec

    def _not_on_disk(self, name: str, path: Any) -> Any:
        """A module or a package that only `files` has, as when a notebook writes one."""
        folders = sys.path if path is None else path
        stems = [os.path.abspath(os.path.join(folder, name.rpartition(".")[2])) for folder in folders]
        for file in (file for stem in stems for file in (f"{stem}/__init__.py", f"{stem}.py") if file in self.files):
            return importlib.util.spec_from_file_location(name, file, loader=_Loader(name, file, self))
        holding = (stem for stem in stems if any(file.startswith(stem + "/") for file in self.files))
        if inside := [stem for stem in holding if not os.path.isdir(stem)]:
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = inside
            return spec
        return None

    def load(self, path: str, name: str, execute: Callable[[ModuleType], None] | None = None) -> ModuleType:
        """Import a file under a name. `execute` runs its code, if that is not to be run as it stands."""
        spec = importlib.util.spec_from_file_location(name, path, loader=(loader := _Loader(name, path, self)))
        module = sys.modules[name] = importlib.util.module_from_spec(spec)  # type: ignore[arg-type]
        try:
            loader.exec_module(module, execute)
        except BaseException:
            del sys.modules[name]
            raise
        return module

    @contextlib.contextmanager
    def module_file(self, path: str) -> Iterator[ModuleType]:
        """Import a `module_file` as TFX's packaging would: it and its neighbours as top-level modules.

        Two steps' folders may each hold a `utils.py`. Within the block, this folder's wins.
        """
        folder, name = os.path.dirname(path), Path(path).stem
        neighbours = {file.stem: str(file) for file in Path(folder).glob("*.py")} | {name: path}
        rivals = {
            other: sys.modules.pop(other)
            for other, file in neighbours.items()
            if other in sys.modules and self._is_rival(sys.modules[other], file, must_be_served=other == name)
        }
        sys.modules.update(self._beside.get(folder, {}))
        sys.path.insert(0, folder)
        try:
            yield sys.modules.get(name) or self.load(path, name)
        finally:
            sys.path.remove(folder)
            self._beside[folder] = {other: sys.modules[other] for other in neighbours if other in sys.modules}
            sys.modules.update(rivals)

    def _is_rival(self, module: ModuleType, file: str, must_be_served: bool) -> bool:
        origin = getattr(module, "__file__", None) or ""
        if must_be_served:
            return origin != file or not self.has_run(module)
        return origin != file and is_editable(origin)

    def has_run(self, module: object) -> bool:
        """Whether this hook imported the module, and so knows the bytes that ran."""
        loader = vars(module).get("__loader__") if issubclass(type(module), ModuleType) else None
        return isinstance(loader, _Loader) and loader.sources is self and loader.executes


class _Loader(importlib.machinery.SourceFileLoader):
    """Skips `.pyc` files, which miss an edit that keeps a file's size within the second."""

    def __init__(self, name: str, path: Any, sources: Sources, executes: bool = True) -> None:
        super().__init__(name, path)
        self.sources, self.executes = sources, executes
        sources._names.add(name)

    def get_code(self, fullname: str) -> CodeType:
        source = self.sources.read(self.path)
        self.sources.imported.add(self.path)
        code = compile(source, self.path, "exec", dont_inherit=True)
        # AutoGraph runs what `inspect` reads from here. Without an mtime, the entry is never refreshed.
        lines = io.StringIO(importlib.util.decode_source(source)).readlines()
        linecache.cache[self.path] = (len(source), None, lines, self.path)
        return code

    def exec_module(self, module: ModuleType, execute: Callable[[ModuleType], None] | None = None) -> None:
        if self.executes:
            self.sources.modules[self.path] = module
            with contextlib.suppress(EndEarly):
                if execute:
                    self.get_code(self.name)
                (execute or super().exec_module)(module)
        elif self.path in self.sources.files:
            module.__loader__ = _Loader(self.name, self.path, self.sources)
