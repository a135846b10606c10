"""The user's code sees what `python FILE` would give it: none of our arguments, and each flag at its default."""

import contextlib
import importlib.util
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from kubeflow_adapter.code_digest import Sources, libraries


@contextlib.contextmanager
def without_ours(program: str, sources: Sources) -> Iterator[None]:
    arguments, sys.argv = sys.argv, [program]
    try:
        with _absl_flags_at_defaults(sources) if importlib.util.find_spec("absl") else contextlib.nullcontext():
            yield
    finally:
        sys.argv = arguments


@contextlib.contextmanager
def _absl_flags_at_defaults(sources: Sources) -> Iterator[None]:
    """Afterwards the user's are forgotten, as their modules are, so that a later load defines them anew."""
    from absl import flags

    registry: Any = flags.FLAGS
    plain, was_parsed = type(registry), registry.is_parsed()
    replaced: dict[str, Any] = {}  # For each name that the user defined, the library's flag that had it, if any.

    class UsersFlagsFirst(plain):  # type: ignore[misc,valid-type]
        """We import libraries that the user may not, and absl refuses a second flag of one name."""

        def __setitem__(self, name: str, flag: Any) -> None:
            if _is_defined_by_user(sources):
                for taken in filter(None, (name, flag.short_name)):
                    replaced.setdefault(taken, self._flags().pop(taken, None))
                    self._flags().pop(taken, None)
            elif name in replaced:
                replaced[name] = flag
                return
            plain.__setitem__(self, name, flag)

    object.__setattr__(registry, "__class__", UsersFlagsFirst)
    registry.mark_as_parsed()
    try:
        yield
    finally:
        object.__setattr__(registry, "__class__", plain)
        vars(registry)["__flags_parsed"] = was_parsed  # `unparse_flags` would also undo the program's own settings.
        for name, flag in replaced.items():
            registry._flags().pop(name, None)
            if flag is not None:
                registry._flags()[name] = flag


@contextlib.contextmanager
def deaf_to(words: Collection[str]) -> Iterator[None]:
    """TFX parses Beam's arguments as absl flags too. Those that we add must not reach a flag of the user's."""
    from absl import flags

    registry: Any = flags.FLAGS
    plain = type(registry)

    class Deaf(plain):  # type: ignore[misc,valid-type]
        def __call__(self, argv: Sequence[str], known_only: bool = False) -> Any:
            return plain.__call__(self, [word for word in argv if word not in words], known_only)

    object.__setattr__(registry, "__class__", Deaf)
    try:
        yield
    finally:
        object.__setattr__(registry, "__class__", plain)


def _is_defined_by_user(sources: Sources) -> bool:
    frame = sys._getframe(2)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(
        ("absl.flags", "tensorflow.python.platform")
    ):
        frame = frame.f_back
    file = frame.f_code.co_filename
    return file in sources.imported or libraries.is_editable(file)
