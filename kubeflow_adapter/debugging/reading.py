"""Read a log from wherever it is: a file here or in a bucket, a pod, or a volume that only pods reach."""

import codecs
import collections
import contextlib
import fcntl
import functools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from kubeflow_adapter import redaction, results
from kubeflow_adapter.cluster.stores import find_store
from kubeflow_adapter.errors import BadInput, NotFound, listing
from kubeflow_adapter.lineage import logs, trials
from kubeflow_adapter.lineage.logs import Part
from kubeflow_adapter.lineage.steps import latest_attempts, read_steps
from kubeflow_adapter.pipeline import env as environments
from kubeflow_adapter.results.steps import kept_lines, step_line
from kubeflow_adapter.store import StoredTrial
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import StoreLike
from kubeflow_adapter.sweep.remote.errands.routing import Shipping

if TYPE_CHECKING:
    from kubeflow_adapter.cluster.kubernetes_api import Kubernetes
    from kubeflow_adapter.cluster.workloads import KubeObject

_SECONDS_BETWEEN_LOOKS = 0.5


class LogReader:
    """For one run or trial, or for one of its steps."""

    def __init__(
        self, shipping: Shipping, store: StoreLike, name: str, node: str | None, env: Mapping[str, str] | None = None
    ) -> None:
        self._shipping, self._name, self._node, self._env = shipping, name, node, env or {}
        self._found = find_store(store, shipping.namespace, shipping.pods.get("store_password_secret"), only_asks=True)
        self._store = Store.open(self._found.store, create=False)
        self._context = trials.find_run_or_trial(self._store, name, shipping.namespace)

    def read(self) -> str:
        if not (parts := self._parts()):
            raise logs.why_none(self._store, self._context, self._name, self._node)
        return self._all_of(parts)

    def follow(self) -> Iterator[str]:
        shown: dict[Part, int] = {}  # How far into its log each has been given.
        decoders: dict[Part, codecs.IncrementalDecoder] = collections.defaultdict(
            lambda: codecs.getincrementaldecoder("utf-8")(errors="replace")
        )
        over: set[Part] = set()
        while True:
            is_going, parts = self._is_going(), self._parts()  # In this order, so that the last words are not lost.
            if not (is_going or shown or over):
                yield self.read()
                return
            for part in (part for part in parts if part not in over):
                with self._as_it_grows(part) as log:
                    if log is not None:
                        yield f"==> {part.title} <==\n" * (part not in shown and len(parts) > 1)
                        for start, stop in part.spans_in(log):
                            yield decoders[part].decode(log[max(start, shown.get(part, 0)) : stop])
                        shown[part] = len(log)
                if log is None and not self._is_written(part):
                    over.add(part)
                    yield "" if part in shown else self._all_of([part])
            if not is_going:
                return
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def failures(self) -> Iterator[str]:
        """How its steps failed. A log lacks that if a step was killed."""
        for step in latest_attempts(read_steps(self._store, logs.attempts_at(self._store, self._context, self._node))):
            if step.state == results.FAILED and step.ended:
                yield from (step_line(step), *kept_lines(step))

    def _parts(self) -> list[Part]:
        if isinstance(self._context, StoredTrial):
            self._context = self._store.trial(self._context.id)
        return logs.parts_of(self._store, self._context, self._node)

    def _all_of(self, parts: Sequence[Part]) -> str:
        if any(os.path.exists(part.file) for part in parts):
            return logs.read([part for part in parts if part.file])
        # A pod that still runs has more than its last upload, and answers sooner than a Job would.
        asked = [part for part in parts if not part.file or self._is_written(part)]
        if len(asked) == len(parts) and (texts := {p: log for p in parts if (log := self._of_pod(p)) is not None}):
            return "".join(logs.text_of(part, log, len(texts)) for part, log in texts.items())
        if not (kept := [part for part in parts if part.file]):
            pods = listing([part.pod for part in parts], 3)
            raise NotFound(f"Only its pod had the log, and the cluster does not show {pods}", fix="Try KFP's UI.")
        if courier := self._shipping.courier(self._found, self._store, [self._store.experiment_of(self._context)]):
            return courier.read_logs(kept, self._env)
        with environments.applied(self._env):
            return logs.read(kept)

    @contextlib.contextmanager
    def _as_it_grows(self, part: Part) -> Iterator[logs.Content | None]:
        if os.path.exists(part.file):
            with logs.opened(part.file) as log:
                yield log
        else:
            yield self._of_pod(part)

    def _is_going(self) -> bool:
        """Whether more may come."""
        attempts = logs.attempts_at(self._store, self._context, self._node)
        if attempts and attempts[-1].record.node == self._node and not attempts[-1].is_running:
            return False
        if isinstance(self._context, StoredTrial):
            return trials.read_trial(self._store, self._store.trial(self._context.id)).state == results.RUNNING
        return any(map(self._is_written, logs.parts_of(self._store, self._context, None)))

    def _is_written(self, part: Part) -> bool:
        if not part.pod:
            return _is_held_open(part.file)
        return (self._pod(part) or {}).get("status", {}).get("phase") in ("Pending", "Running")

    def _of_pod(self, part: Part) -> bytes | None:
        if not (pod := self._pod(part)):
            return None
        names = [container["name"] for container in pod["spec"]["containers"]]
        text = self._cluster(part.namespace).log(part.pod, "main" if "main" in names else names[0])
        return None if text is None else redaction.scrubbed(text, self._env).encode()

    def _pod(self, part: Part) -> "KubeObject | None":
        with contextlib.suppress(BadInput):  # There may be no cluster at hand, or no right to see pods.
            return self._cluster(part.namespace).find("Pod", part.pod) if part.pod else None
        return None

    @staticmethod
    @functools.cache
    def _cluster(namespace: str) -> "Kubernetes":
        from kubeflow_adapter.cluster.kubernetes_api import Kubernetes

        return Kubernetes(namespace or None)


def _is_held_open(file: str) -> bool:
    """A run has a shared lock on its log, which ends with it, however it ends."""
    try:
        with open(file, "rb") as log:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
