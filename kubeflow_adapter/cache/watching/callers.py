"""On whose behalf a file or a variable is read, as the call stack shows."""

import itertools
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType

from kubeflow_adapter.code_digest import libraries
from kubeflow_adapter.files import in_memory

_OURS = "kubeflow_adapter."
_OBSERVERS = (__name__.rpartition(".")[0], in_memory.__name__)  # The second only passes a call on.

# They read source files, installed packages and their own files for bookkeeping, and no result depends on it.
_BOOKKEEPERS = (
    *("linecache", "inspect", "traceback", "warnings", "tempfile", "logging", "absl.logging", "pdb", "bdb"),
    *("importlib.metadata", "importlib_metadata", "pkg_resources", "site", "sysconfig", "platform", "ctypes"),
)
TRACKERS = ("mlflow", "wandb", "comet_ml", "neptune", "clearml", "aim", "dvclive", "tensorboard")
_IMPORT_SYSTEM = ("importlib._bootstrap", "_frozen_importlib", "zipimport")


@dataclass(frozen=True)
class Caller:
    """Who made a call, as the stack shows."""

    chain: tuple[tuple[str, str], ...]  # The module and function of each frame, innermost first, up to the user's code.
    is_for_user: bool  # Whether the user's code is on the stack, and not only a library that we called.

    @property
    def is_users_own_call(self) -> bool:
        """Whether nothing but Python's standard library lies between the user's code and the call."""
        return self.is_for_user and all(is_standard(module) for module, _ in self.chain)

    def passes_through(self, *modules: str) -> bool:
        return any(_is_within(module, modules) for module, _ in self.chain)


def caller(is_import: bool = False) -> Caller | None:
    """Who is making the call that is being observed. None if it is ours, or is a library's own business.

    Args:
        is_import: The call is a part of importing a module, so the import system is no reason to ignore it.
    """
    chain: list[tuple[str, str]] = []
    for frame in frames():
        if is_users(frame):
            return Caller(tuple(chain), is_for_user=True)
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        if module.startswith(_OURS):
            is_our_own_call = all(is_standard(name) for name, _ in chain)
            return None if is_our_own_call else Caller(tuple(chain), is_for_user=False)
        is_importing = module.startswith(_IMPORT_SYSTEM) and not is_import and not _reads_package_data(frame)
        if is_importing or function == "<module>" or _is_within(module, _BOOKKEEPERS):
            return None
        if (module, function) == ("shutil", "rmtree"):
            return None
        chain.append((module, function))
    return Caller(tuple(chain), is_for_user=False)  # A thread that a library started.


def frames() -> Iterator[FrameType]:
    """The stack, innermost first, without the frames of the observers."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not str(frame.f_globals.get("__name__")).startswith(_OBSERVERS):
            yield frame
        frame = frame.f_back


def library_frames() -> Iterator[FrameType]:
    """Those between the call and the user's code."""
    return itertools.takewhile(lambda frame: not is_users(frame), frames())


def is_users(frame: FrameType) -> bool:
    file = frame.f_globals.get("__file__")
    return libraries.is_users(file) if isinstance(file, str) else frame.f_globals.get("__name__") == "__main__"


def file_being_imported() -> str | None:
    """The innermost of the user's modules whose top level is running."""
    tops = (frame for frame in frames() if is_users(frame) and frame.f_code.co_name == "<module>")
    return next((frame.f_globals.get("__file__") for frame in tops), None)


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


def _is_within(module: str, packages: tuple[str, ...]) -> bool:
    return module.startswith(packages) and any(module == p or module.startswith(p + ".") for p in packages)


def _reads_package_data(frame: FrameType) -> bool:
    """`pkgutil.get_data` has the import system read a file that is not a module."""
    return frame.f_back is not None and frame.f_back.f_globals.get("__name__") == "pkgutil"
