"""Find and read what a run or a trial has printed."""

import os
from collections.abc import Sequence

from kubeflow_adapter.errors import AdapterError, NotFound, listing, suggest
from kubeflow_adapter.files import exists, file_system_for
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.store import Context, StoredTrial
from kubeflow_adapter.store.client import Store

_MOST_BYTES = 2**22  # Of the end of all the files together. A kubelet keeps 10 MiB of a pod's output.


def files_of(store: Store, context: Context, node: str | None) -> list[str]:
    """Oldest first. For a `node` that was reused, those of the run that computed it."""
    steps, name = trials.steps_of(store, context), context.name
    if node is None:
        outcome = context.outcome if isinstance(context, StoredTrial) else None
        files = [*(step.log for step in steps), outcome.log if outcome else None]
    elif own := [step for step in steps if step.node == node]:
        files = [(step.computed_by or step).log for step in own]
    else:
        raise NotFound(f"{name} has no step {node}. {suggest(node, (step.node for step in steps), 'It has')}")
    if not any(files):
        raise NotFound(f"No log of {name} is known. It has not begun a step yet, or its output was not kept.")
    return list(dict.fromkeys(filter(None, files)))


def read(files: Sequence[str]) -> str:
    if not (present := list(filter(exists, files))):
        raise NotFound(f"The log is gone: there is no {listing(files, 3)}.")
    texts = []
    for file in present:
        with file_system_for(file).local_copy(file) as copy, open(copy, "rb") as log:
            log.seek(cut := max(os.path.getsize(copy) - _MOST_BYTES // len(present), 0))
            heading = f"==> {file} <==\n" * (len(present) > 1) + f"[{cut:,} earlier bytes are in {file}]\n" * bool(cut)
            texts.append(heading + log.read().decode(errors="replace"))
    return "".join(texts)


def last_lines(file: str, count: int) -> str:
    """Empty if the file cannot be read from here."""
    try:
        return "\n".join(read([file]).splitlines()[-count:])
    except (AdapterError, OSError):
        return ""
