"""Begin a local sweep, resume it, or continue it after its code or its search space has changed."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter import redaction, results
from kubeflow_adapter.cache import key
from kubeflow_adapter.cache.watching import record
from kubeflow_adapter.code_digest import Sources
from kubeflow_adapter.errors import AdapterError, BadInput, listing
from kubeflow_adapter.experiment import space
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.results import Change
from kubeflow_adapter.store import Parts, StoredExperiment, StoredTrial, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.facts import Facts
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.shared_steps import SharedSteps
from kubeflow_adapter.store.trials import ensure_experiment
from kubeflow_adapter.sweep.local.children import Inspection
from kubeflow_adapter.sweep.local.inspection import Ready
from kubeflow_adapter.sweep.preview import format_1
from kubeflow_adapter.sweep.samplers.optuna_study import Asker
from kubeflow_adapter.sweep.trial import record_running
from kubeflow_adapter.sweep.watcher import Watcher

_LOCAL = "local-"
_DIGESTS_VERSION = 4
_MOST_LEARNT = 3
_QUESTION = ("objective", "search space")


def earlier_sweeps(store: Store, experiment: Experiment) -> list[StoredExperiment]:
    """The local sweeps of this name, oldest first."""
    namespace, found = experiment.metadata.namespace, trials.experiments_named(store, experiment.metadata.name)
    return [c for c in found if c.namespace == namespace and c.instance.startswith(_LOCAL)]


def never_got_going(store: Store, context: StoredExperiment) -> bool:
    """Whether a step that all trials share failed before any trial had a result.

    Such a sweep has nothing to keep. The fix may well be to its code, or to data that it has frozen or fetched.
    """
    if SharedSteps.of(store, context.id).failure is None:
        return False
    return all(trial.state != results.SUCCEEDED for trial in store.trials_of(context))


def pins_to_resume(experiment: Experiment, restart: bool, location: Location) -> Mapping[str, Any]:
    if restart or (location.kind == "sqlite" and not location.path.exists()):
        return {}
    earlier = earlier_sweeps(store := Store.open(location), experiment)
    if not earlier or never_got_going(store, earlier[-1]):
        return {}
    return (store.note(notes.starting_point(earlier[-1].id)) or {}).get("pins", {})


@dataclass
class Opened:
    """The experiment to begin or to go on with."""

    store: Store
    experiment: Experiment
    ready: Ready
    context: StoredExperiment
    began_with: Mapping[str, Any]  # Its starting point, as it is stored.

    @classmethod
    def open(cls, store: Store, experiment: Experiment, ready: Ready, restart: bool) -> "Opened":
        earlier = earlier_sweeps(store, experiment)
        # Numbered, so that two commands that start together open the same one.
        instance = f"{_LOCAL}{len(earlier) + 1 if restart or not earlier else len(earlier)}"
        identity = Identity(namespace=experiment.metadata.namespace or None, experiment_name=experiment.metadata.name)
        context = ensure_experiment(store, identity, Assignment(instance, experiment.digest(), experiment.objective))
        point = _starting_point(experiment, ready, secrets.randbits(32))
        return cls(store, experiment, ready, context, store.write_note(notes.starting_point(context.id), point))

    def changes(self) -> list[Change]:
        """Since it began, or was last continued."""
        changed = self._changes_in(self.ready.inspection)
        return changed or Facts.of(self.store, self.context).changes_to(self.ready.inspection.loaded_files)

    def check_unchanged(self) -> None:
        if changed := self.changes():
            self._check_comparable(changed, "resume")
            raise BadInput(
                f"Cannot resume {self.experiment.metadata.name}, because it has changed: {key.summary(changed, 6)}. "
                "Keep its trials and go on with --continue, or start anew with --restart."
            )

    def take_in_changes(self, watcher: Watcher) -> None:
        """Each part can be done twice, and the starting point is written last. So this may be killed."""
        store, changed = self.store, self._changes_in(self.ready.inspection)
        if any(change.part == "search space" for change in changed):
            changed = self._changes_apart_from_space(changed)
        self._check_comparable(changed, "continue")
        changed = [change for change in changed if change.part not in _QUESTION]
        changed += Facts.of(store, self.context).changes_to(self.ready.inspection.loaded_files)
        ended = {c.id for c in store.trials_of(self.context, with_repeats=True) if c.outcome and not c.earlier_code}
        stale = dict.fromkeys(ended, changed) if changed else self._trials_whose_files_changed(ended)
        following = self.context.round_number + 1
        if stale:
            marked = store.contexts(StoredTrial, stale)
            for trial in marked:
                trial.earlier_code = str(following)
            store.revise_note(notes.confirmation(self.context.id), {})
            store.update(marked)
            cause = key.summary(next(iter(stale.values())))
            watcher.warn(f"its trials so far are marked as made by earlier code: {cause}")
        with store.editing(self.context) as self.context:
            self.context.round_number, self.context.digest = following, self.experiment.digest()
            self.context.objective = self.experiment.objective
        Facts.of(store, self.context).changes_to(self.ready.inspection.loaded_files)  # This freezes them anew.
        self.began_with = _starting_point(self.experiment, self.ready, self.began_with["seed"])
        store.revise_note(notes.starting_point(self.context.id), self.began_with)

    def learn_from(self, earlier: StoredExperiment, watcher: Watcher) -> None:
        """Only its best values are taken. Its scores may be of other data or another objective."""
        sweep, contexts = trials.read_sweep(self.store, earlier), self.store.trials_of(earlier)
        values = {context.given_name: context.parameters for context in contexts}
        succeeded = (trial for trial in sweep.ranked() if trial.state == results.SUCCEEDED)
        best = [values[t.name] for t in succeeded if results.score_of(t, sweep.objective) is not None][:_MOST_LEARNT]
        asker = Asker(parameters := self.experiment.spec.parameters)
        points = [asker.completed(self.began_with["seed"] + n, own) for n, own in enumerate(best)]
        unfit = [p.name for p in parameters if p.name in points[0] and space.fitted(p, best[0].get(p.name, "")) is None]
        if unfit:
            lack = f"the best trial of {sweep.experiment} has no value that fits {listing(unfit)}"
            watcher.warn(f"{lack}, so one is drawn")
        self.store.revise_note(notes.tried_first(self.context.id), {"from": earlier.id, "values": points})

    def reopen_failed(self) -> None:
        """From here on they count as unfinished, so a loop that is killed and resumed retries each only once."""
        for trial in self.store.trials_of(self.context, with_repeats=True):
            fits = not trial.earlier_code if trial.repeat else space.within_space(self.experiment, trial.parameters)
            if fits and trial.state == results.FAILED:
                for kfp_run_id in {e.kfp_run_id for e in self.store.executions_in(trial)} - {""}:
                    self.store.revise_note(notes.kfp_run_terminated(kfp_run_id), True)  # So its Job retries that run.
                record_running(self.store, trial)

    @property
    def warm_start_id(self) -> int | None:
        return (self.store.note(notes.tried_first(self.context.id)) or {}).get("from")

    @property
    def tried_first(self) -> list[Values]:
        points = (self.store.note(notes.tried_first(self.context.id)) or {}).get("values", ())
        return list(filter(None, (space.within_space(self.experiment, values) for values in points)))

    def _changes_in(self, inspection: Inspection) -> list[Change]:
        then, question = self.began_with["parts"], self.experiment.question()
        if self.began_with.get("digests", 0) < _DIGESTS_VERSION:
            with redaction.hiding(self.ready.setup.env):
                then = _of_needed_steps(
                    {**then, "parameters": redaction.hidden(then.get("parameters", {}))}, inspection
                )
        if format_1.began(self.began_with):
            return format_1.changes(then, {**question, **inspection.format_1_point}, inspection.folder)
        changes = key.changes(then, {**question, **inspection.starting_point})
        if self.began_with["digests"] < 3:
            # What loading did was digested under other names then. Any other edit changes an entry that both have.
            changes = [c for c in changes if c.part != "code" or (c.before and c.after and "on import" not in c.name)]
        return changes

    def _changes_apart_from_space(self, changed: list[Change]) -> list[Change]:
        """A starting point has the first values of its search space in it. So we look once more, with the old space."""
        if "experiment" not in self.began_with:
            return changed
        try:
            return self._changes_in(self.ready.inspection_for(Experiment.model_validate(self.began_with["experiment"])))
        except AdapterError:  # The pipeline no longer takes the old parameters.
            return [*changed, Change("code", "of the old parameters", "", None)]

    def _check_comparable(self, changed: Sequence[Change], verb: str) -> None:
        name = self.experiment.metadata.name
        ranking = ("metric", "type", f"strategy of {self.experiment.objective.metric}")
        if other := [c for c in changed if c.part == "data" or (c.part == "objective" and c.name in ranking)]:
            raise BadInput(
                f"Cannot {verb} {name}, because new trials would not compare with its old ones: "
                f"{key.summary(other, 6)}. Start anew from its best parameters with --learn-from {name}, "
                "or from nothing with --restart."
            )
        if moved := [change for change in changed if change.part == "pipeline" and change.name in ("name", "root")]:
            raise BadInput(f"Cannot {verb} {name}: {key.summary(moved)}. Put that back, or start anew with --restart.")

    def _trials_whose_files_changed(self, trial_ids: set[int]) -> dict[int, list[Change]]:
        """A step may import a module or read a file as it runs, and those are in no starting point."""
        project = record.Project(self.ready.inspection.folder, Sources(), self.store, self.ready.setup.env)
        records = {e.id: e.record for e in self.store.executions_in(self.context) if e.has_succeeded}
        users = [(r.trial_id, r.computed_by or i) for i, r in records.items() if r.trial_id and r.trial_id in trial_ids]
        changes = {}
        for execution_id, execution in self.store.executions(computed for _, computed in users).items():
            if (seen := execution.dependencies).folder:
                sources = {n: was for n, was in seen.loading.get(record.SOURCE, {}).items() if n != "."}
                files = {**project.contents_in(seen.record), record.SOURCE: sources}
                changes[execution_id] = project.changes_since(files, seen.folder)
        return {trial_id: changes[computed] for trial_id, computed in users if changes.get(computed)}


def _of_needed_steps(then: Parts, inspection: Inspection) -> Parts:
    """Trials used to run the steps that their score does not need."""
    later = set(inspection.preview.on_promote).intersection(n.removeprefix("step ") for n in then.get("pipeline", ()))
    if not later:
        return then
    of_later = re.compile(rf"(^step | of )({'|'.join(map(re.escape, later))})( with .*)?$")
    kept = {part: {n: v for n, v in entries.items() if not of_later.search(n)} for part, entries in then.items()}
    read = inspection.format_1_point or inspection.starting_point
    return kept | {"data": {name: was for name, was in kept.get("data", {}).items() if name in read.get("data", {})}}


def _starting_point(experiment: Experiment, ready: Ready, seed: int) -> dict[str, Any]:
    parts = {**experiment.question(), **ready.inspection.starting_point}
    document = experiment.document()
    return {"parts": parts, "seed": seed, "digests": _DIGESTS_VERSION, "pins": ready.pins, "experiment": document}
