"""Files that a step writes outside the root, and hands on by their path. Any other run may write over them."""

import os
from collections.abc import Mapping

from kubeflow_adapter import redaction
from kubeflow_adapter.cache import data
from kubeflow_adapter.files import matching
from kubeflow_adapter.files.paths import is_within
from kubeflow_adapter.store import names
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.records import Artifacts, Execution, all_of
from kubeflow_adapter.values import texts_in

_MOST_TEXTS = 1000


def found_in(outputs: Artifacts, root: str, since_ns: int, hidden: Mapping[str, str]) -> dict[str, str]:
    """The digest of each file or folder that an output names, and that has been written since the step began."""
    values = (a.value if a.type == names.PARAMETER else a.uri for a in all_of(outputs))
    texts = [text for value in values for text in texts_in(value)][:_MOST_TEXTS]
    paths = {os.path.abspath(text) for text in texts if text.isprintable() and os.path.exists(text)}
    return {
        path: _digest(path, None)
        for path in sorted(paths)
        if not (is_within(path, [root]) or is_within(os.getcwd(), [path]) or is_within(root, [path]))
        and redaction.redacted(path, hidden) == path
        and any(os.stat(file).st_ctime_ns >= since_ns for file in matching(path))
    }


def first_overwritten(store: Store, computed: Execution) -> str | None:
    then = computed.handed_files
    return next((path for path, was in then.items() if not os.path.exists(path) or _digest(path, store) != was), None)


def _digest(path: str, store: Store | None) -> str:
    return data.folder_digest(path, store) if os.path.isdir(path) else data.content_digest(path, store)
