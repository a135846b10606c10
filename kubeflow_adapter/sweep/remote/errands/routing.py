"""Decide whether a command that needs the root runs here or in a pod, and have it run."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kubeflow_adapter.cluster.stores import FoundStore, find_store
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import file_system_for
from kubeflow_adapter.lineage import logs, trials
from kubeflow_adapter.pipeline import runners
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.production import candidates, cleanup, promotion, rollback
from kubeflow_adapter.production.deployment import Terms
from kubeflow_adapter.results import Cleanup, RunResult
from kubeflow_adapter.runtime.provenance import RecordedSetup
from kubeflow_adapter.runtime.run import Observer
from kubeflow_adapter.store import StoredExperiment
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import Location, StoreLike
from kubeflow_adapter.sweep.watcher import Watcher
from kubeflow_adapter.values import Duration, seconds_in

if TYPE_CHECKING:
    from kubeflow_adapter.sweep.remote.errands.sending import Courier


@dataclass(frozen=True)
class Shipping:
    """A sweep's pods get the work if an image is given, if its namespace is provisioned, or if its root is only there.

    Attributes:
        pods: Fields of `Cluster` that are to go over the sweep's.
    """

    namespace: str | None = None
    pods: Mapping[str, Any] = field(default_factory=dict)
    watcher: Watcher = field(default_factory=Watcher)

    def promote(
        self, setup: Setup, experiment: str | None, trial: str | None, anyway: bool, observer: Observer | None
    ) -> RunResult:
        if runners.hand_over():
            return RunResult("", [])
        found, store = self._open(setup.store)
        if store and (experiment or trial):
            context = trials.find_experiment(store, experiment, self.namespace) if experiment else None
            chosen = candidates.choose(store, context, trial, self.namespace)
            if courier := self._courier(found, store, [context or store.experiment_of(chosen.context)]):
                if chosen.trial:
                    candidates.check_succeeded(store, chosen, but_for={})
                if not anyway:
                    candidates.check_confirmed(store, chosen, trial is not None)
                return courier.promote(setup, chosen.name, trial is not None, anyway)
        here, terms = dataclasses.replace(setup, store=found.store), Terms(trial is not None, anyway)
        return promotion.promote_trial(here, experiment, trial, self.namespace, observer, terms)

    def roll_back(self, setup: Setup, to: str | None, observer: Observer | None) -> RunResult:
        if runners.hand_over():
            return RunResult("", [])
        found, store = self._open(setup.store)
        if store:
            named = setup.for_pods(os.getcwd()).pipeline if isinstance(setup.pipeline, str) else None
            own = [
                e for e in store.experiments() if (then := RecordedSetup.of(store, e)) and then.setup.pipeline == named
            ]
            # The image that has served last is the one that is known to have a working deploy step.
            own.sort(key=lambda e: last.promoted_at if (last := trials.last_promoted(store, e)) else 0)
            if courier := self._courier(found, store, own[-1:]):
                return courier.roll_back(setup, to)
        return rollback.roll_back(dataclasses.replace(setup, store=found.store), to, self.namespace, observer)

    def clean_up(
        self,
        given: StoreLike,
        keep_best: int,
        older_than: Duration | None,
        yes: bool,
        env: Mapping[str, str] | None = None,
    ) -> Cleanup:
        if not (isinstance(keep_best, int) and keep_best >= 0):
            raise BadInput(f"keep_best is {keep_best!r}. Give a whole number, from 0 up.")
        how = {"keep_best": keep_best, "older_than": None if older_than is None else seconds_in(older_than), "yes": yes}
        found, store = self._open(given)
        if store and (courier := self._courier(found, store, [])):
            return courier.clean_up(env or {}, **how)
        return cleanup.clean_up(found.store, **how)  # type: ignore[arg-type]

    def logs(self, given: StoreLike, run_or_trial: str, node: str | None, env: Mapping[str, str] | None = None) -> str:
        found = find_store(given, self.namespace, self.pods.get("store_password_secret"), only_asks=True)
        store = Store.open(found.store, create=False)
        context = trials.find_run_or_trial(store, run_or_trial, self.namespace)
        files = logs.files_of(store, context, node)
        is_here = any(map(os.path.exists, files))
        courier = None if is_here else self._courier(found, store, [store.experiment_of(context)])
        return courier.read_logs(files, env or {}) if courier else logs.read(files)

    def _open(self, given: StoreLike) -> tuple[FoundStore, Store | None]:
        """The store is None if no pod could be meant. The pipeline itself may then name another."""
        found = find_store(given, self.namespace, self.pods.get("store_password_secret"))
        may_mean_pods = "image" in self.pods or Location.of(found.store).is_server
        return found, Store.open(found.store, create=False) if may_mean_pods else None

    def _courier(
        self,
        found: FoundStore,
        store: Store,
        meant: Iterable[StoredExperiment | None],
    ) -> "Courier | None":
        """For the experiment that is meant. If there is none, for the newest that ran in pods."""
        own = list(filter(None, meant)) or [e for e in store.experiments() if self.namespace in (None, e.namespace)]
        in_pods = [(e, then) for e in own if (then := RecordedSetup.of(store, e)) and then.pods]
        if not in_pods:
            if "image" in self.pods:
                cause = "--image takes its pod settings from a sweep that `manifest` or `submit` made, and this is none"
                raise BadInput(cause, fix="Drop --image.")
            return None
        experiment, recorded = in_pods[-1]
        root = str(recorded.setup.root)
        is_only_there = file_system_for(root).is_local and not file_system_for(root).names_in(root)
        if not ("image" in self.pods or found.settings or is_only_there):
            return None
        from kubeflow_adapter.sweep.remote.errands.sending import Courier

        return Courier(store, experiment, recorded, found.settings, self.pods, self.watcher)
