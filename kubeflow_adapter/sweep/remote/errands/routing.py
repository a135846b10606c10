"""Decide whether a command that needs the root runs here or in a pod, and have it run."""

import dataclasses
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kubeflow_adapter import frontends
from kubeflow_adapter.cluster.kfp_backend import KFPS_SECRET
from kubeflow_adapter.cluster.stores import FoundStore, find_store
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.files import file_system_for
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.pipeline import env as environments, runners
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.production import candidates, cleanup, promotion, rollback
from kubeflow_adapter.production.deployment import Terms
from kubeflow_adapter.results import Cleanup, RunResult
from kubeflow_adapter.runtime.provenance import RecordedSetup
from kubeflow_adapter.runtime.run import Observer
from kubeflow_adapter.store import StoredExperiment
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import STORE_VARIABLE, Location, StoreLike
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
            if courier := self.courier(found, store, [context or store.experiment_of(chosen.context)]):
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
        if store and (swept := self._swept_as(store, setup)):
            name, experiment = swept
            if courier := self.courier(found, store, [experiment]):
                return courier.roll_back(dataclasses.replace(setup, name=name), to)
        elif found.settings or "image" in self.pods:
            cause = f"The pipeline of {setup.pipeline} has not been swept in pods in {self.namespace or 'this store'}"
            raise BadInput(cause, fix="Check PIPELINE, the folder that you are in, and -n.")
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
        if store and (courier := self.courier(found, store, [])):
            return courier.clean_up(env or {}, **how)
        with environments.applied(env or {}):
            return cleanup.clean_up(found.store, self.namespace, **how)  # type: ignore[arg-type]

    def _swept_as(self, store: Store, setup: Setup) -> tuple[str, StoredExperiment] | None:
        """The pipeline's name, and its sweep in pods that has served last. Many projects have a `pipeline.py`."""
        sweeps = self._in_pods(store, store.experiments())
        sweeps.sort(key=lambda own: last.promoted_at if (last := trials.last_promoted(store, own[0])) else 0)
        newest = {(name, e.namespace): (e, then) for e, then in sweeps if (name := trials.pipeline_of(store, e))}
        found, refusal = [], None
        for (name, _), (experiment, then) in newest.items():
            try:
                with frontends.load(dataclasses.replace(then.under(setup), name=None, mounts={})) as loaded:
                    # A sweep has pinned a name only if that differs at each load, as one with the time does.
                    is_it = (
                        _without_digits(loaded.plan.name) == _without_digits(name)
                        if then.setup.name
                        else loaded.plan.name == name
                    )
                    found += [(name, experiment)] * is_it
            except BadInput as error:  # These may be the arguments of another pipeline.
                refusal = error
        if len(found) > 1:
            raise BadInput(f"It was swept as {listing(f'{name} in {e.namespace}' for name, e in found)}. Add -n.")
        if refusal and not found and self.namespace:
            raise refusal
        return found[0] if found else None

    def _in_pods(
        self, store: Store, experiments: Iterable[StoredExperiment]
    ) -> list[tuple[StoredExperiment, RecordedSetup]]:
        own = (experiment for experiment in experiments if self.namespace in (None, experiment.namespace))
        return [(experiment, then) for experiment in own if (then := RecordedSetup.of(store, experiment)) and then.pods]

    def _open(self, given: StoreLike) -> tuple[FoundStore, Store | None]:
        """The store is None if no pod could be meant. The pipeline itself may then name another."""
        found = find_store(given, self.namespace, self.pods.get("store_password_secret"))
        is_named = found.store is not None or STORE_VARIABLE in os.environ
        may_mean_pods = "image" in self.pods or (is_named and Location.of(found.store).is_server)
        return found, Store.open(found.store, create=False) if may_mean_pods else None

    def courier(
        self,
        found: FoundStore,
        store: Store,
        meant: Iterable[StoredExperiment | None],
    ) -> "Courier | None":
        """For the experiment that is meant. If there is none, for the newest that ran in pods."""
        in_pods = self._in_pods(store, list(filter(None, meant)) or store.experiments())
        if not in_pods:
            if "image" in self.pods:
                cause = "--image takes its pod settings from a sweep that `manifest` or `submit` made, and this is none"
                raise BadInput(cause, fix="Drop --image.")
            return None
        experiment, recorded = in_pods[-1]
        if not ("image" in self.pods or found.settings or _is_only_there(recorded)):
            return None
        from kubeflow_adapter.sweep.remote.errands.sending import Courier

        return Courier(store, experiment, recorded, self.pods, self.watcher)


def _is_only_there(recorded: RecordedSetup) -> bool:
    """Whether the root is on a volume, or in KFP's own bucket."""
    system = file_system_for(root := str(recorded.setup.root))
    if system.is_local:
        return not system.names_in(root)
    return KFPS_SECRET in str(recorded.pods) and not os.environ.get("MINIO_ENDPOINT_URL")


def _without_digits(name: str) -> str:
    return re.sub(r"[0-9a-f]*[0-9][0-9a-f]*", "", name)
