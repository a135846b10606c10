"""Lets a compiled task check its code digest without importing the code, as ccache's direct mode does.

A memo lists all that went into loading. If that is the same in the pod, so is the digest that the compiler made.
"""

from collections.abc import Mapping
from typing import Any

from kubeflow_adapter.cache.watching.loading import Loading
from kubeflow_adapter.cache.watching.record import Project
from kubeflow_adapter.code_digest import Code, Sources, has_same_libraries, libraries

_VERSION = 2


def memo_of(code: Code, loading: Loading) -> dict[str, Any] | None:
    """None if something that cannot be checked may have gone into the digest."""
    if code.searches_folder or loading.may_have_read_unseen or loading.services():
        return None
    return {"version": _VERSION, "loading": loading.memo(), "platform": libraries.platform()}


def holds(memo: Mapping[str, Any], code: Code, folder: str, env: Mapping[str, str]) -> bool:
    """That of an earlier release never holds. It has no `version`, and goes with a weaker digest."""
    return (
        memo.get("version") == _VERSION
        and memo["platform"] == libraries.platform()
        and has_same_libraries(code.entries)
        and not Project(folder, Sources(), env=env).changes_since(memo["loading"], folder)
    )
