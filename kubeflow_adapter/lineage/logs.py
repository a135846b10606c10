"""Find and read what a run, a trial or one of their steps has printed."""

import contextlib
import mmap
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kubeflow_adapter.errors import AdapterError, NotFound, listing, suggest
from kubeflow_adapter.files import exists, file_system_for
from kubeflow_adapter.store import Context, Execution, StepRecord, StoredTrial
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.steps import computed_for

_MOST_BYTES = 2**22  # Of the end of all the parts together. A kubelet keeps 10 MiB of a pod's output.
_BEGINS, _ENDS = "--- {} begins ", "--- {} ends ---\n"  # With an attempt's token. Katib would take a `=` for a metric.
_ANY_MARK = re.compile(f"{_BEGINS}.* ---\n|{_ENDS}".replace("{}", "[0-9a-f]{8}"))

Content = bytes | mmap.mmap


@dataclass(frozen=True)
class Part:
    """One log, or what one attempt at a step has printed to it. It has a file, a pod or both."""

    title: str
    file: str = ""
    pod: str = ""
    namespace: str = ""
    token: str = ""  # That of the attempt's marks. Without it, the whole log is meant.

    def spans_in(self, log: Content) -> Iterator[tuple[int, int]]:
        """Where its bytes start and end."""
        if not self.token:
            yield 0, len(log)
            return
        beginning, end, stop = _BEGINS.format(self.token).encode(), _ENDS.format(self.token).encode(), 0
        while (found := log.find(beginning, stop)) >= 0 and (start := log.find(b"\n", found) + 1):
            stop = log.find(end, start) % (len(log) + 1)  # With no end, it is still running, or was killed.
            yield start, stop


def marks_of(record: StepRecord) -> tuple[bytes, bytes]:
    """What stands before and after an attempt's output."""
    token = record.token[:8]
    return f"{_BEGINS.format(token)}{record.node} ---\n".encode(), _ENDS.format(token).encode()


def attempts_at(store: Store, context: Context, node: str | None) -> list[Execution]:
    """Oldest first. The name of a step in a loop stands for all of its items."""
    every = sorted(store.executions_in(context), key=lambda execution: execution.id)
    pattern = re.compile(re.escape(node) + r"(\.[0-9]+)*" if node else ".*")
    return [execution for execution in every if pattern.fullmatch(store.record_of(execution).node)]


def parts_of(store: Store, context: Context, node: str | None) -> list[Part]:
    """Oldest first, and empty if there is none yet. For a `node` that was reused, of the run that computed it."""
    attempts = attempts_at(store, context, node)
    if node is not None:
        parts = [_of_step(store, computed_for(store, execution)) for execution in attempts]
    else:
        parts = [_whole(e.record.log, e.pod, e.namespace) for e in attempts]
        if isinstance(context, StoredTrial) and (outcome := context.outcome):
            experiment = store.experiment_of(context)
            parts.append(_whole(outcome.log, outcome.pod, experiment.namespace if experiment else ""))
    distinct = {(part.file or part.pod, part.token): part for part in parts if part.file or part.pod}
    return list(distinct.values())


def why_none(store: Store, context: Context, name: str, node: str | None) -> NotFound:
    steps = [store.record_of(execution).node for execution in store.executions_in(context)]
    if node is not None and not attempts_at(store, context, node):
        return NotFound(f"{name} has not run {node}. {suggest(node, steps, 'It has run')}")
    cause = "Its output was shown as it ran, as with -v or from Python" if steps else "It has not begun a step"
    return NotFound(f"No log of {name} is kept. {cause}.")


@contextlib.contextmanager
def opened(file: str) -> Iterator[Content]:
    with file_system_for(file).local_copy(file) as copy, open(copy, "rb") as log:
        if os.path.getsize(copy):
            with mmap.mmap(log.fileno(), 0, access=mmap.ACCESS_READ) as content:
                yield content
        else:
            yield b""


def read(parts: Sequence[Part]) -> str:
    """From their files."""
    if not (present := [part for part in parts if exists(part.file)]):
        raise NotFound(f"The log is gone: there is no {listing(dict.fromkeys(part.file for part in parts), 3)}.")
    texts = []
    for part in present:
        with opened(part.file) as log:
            texts.append(text_of(part, log, len(present)))
    return "".join(texts)


def text_of(part: Part, log: Content, among: int) -> str:
    """Its end, with a heading if it is `among` several."""
    spans, room, pieces = list(part.spans_in(log)), _MOST_BYTES // among, list[bytes]()
    for start, stop in reversed(spans):
        pieces.insert(0, log[max(start, stop - room) : stop])
        room -= len(pieces[0])
    cut = sum(stop - start for start, stop in spans) - sum(map(len, pieces))
    text = b"".join(pieces).decode(errors="replace")
    heading = f"==> {part.title} <==\n" * (among > 1) + f"[{cut:,} earlier bytes are in {part.file}]\n" * bool(cut)
    return heading + text + "\n" * (among > 1 and text[-1:] not in "\n")


def last_lines(file: str, count: int) -> str:
    """Empty if the file cannot be read from here."""
    try:
        return "\n".join(_ANY_MARK.sub("", read([Part(file, file)])).splitlines()[-count:])
    except (AdapterError, OSError):
        return ""


def _whole(file: str | None, pod: str | None, namespace: str | None) -> Part:
    return Part(file or pod or "", file or "", pod or "", namespace or "")


def _of_step(store: Store, execution: Execution) -> Part:
    record = store.record_of(execution)
    title = f"{record.node}, attempt {record.attempt} of {execution.trial_name or record.run_id}"
    return Part(title, record.log or "", execution.pod, execution.namespace, record.token[:8] * record.marks_log)
