"""Make TFX's runners hand over their pipeline while one is loading. This imports nothing of TFX's."""

import functools
from types import ModuleType
from typing import Any

import wrapt

from kubeflow_adapter.pipeline.runners import hand_over

# Every runner is a subclass of one of these, the user's own too.
_BASE_CLASSES = {
    "tfx.orchestration.tfx_runner": "TfxRunner",
    "tfx.orchestration.portable.tfx_runner": "TfxRunner",
    "tfx.orchestration.experimental.interactive.interactive_context": "InteractiveContext",
}


@functools.cache
def hold_back() -> None:
    """Each class is changed as it is imported. Outside of loading, it goes on working as it did."""
    for module in _BASE_CLASSES:
        wrapt.register_post_import_hook(_change_class, module)


def _change_class(module: ModuleType) -> None:
    getattr(module, _BASE_CLASSES[module.__name__]).__getattribute__ = _attribute


def _attribute(runner: object, name: str) -> Any:
    found = object.__getattribute__(runner, name)
    if name not in ("run", "run_with_ir"):
        return found

    @functools.wraps(found)
    def run_unless_loading(*arguments: Any, **keywords: Any) -> Any:
        given = arguments[0] if arguments else keywords.get("pipeline", keywords.get("component"))
        return None if hand_over(given) else found(*arguments, **keywords)

    return run_unless_loading
