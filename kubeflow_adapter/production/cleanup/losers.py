"""The trials whose files `gc` may free, unless something else needs them."""

import collections
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kubeflow_adapter import results
from kubeflow_adapter.files import is_within
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.runtime.provenance import RecordedSetup
from kubeflow_adapter.store import StoredExperiment, StoredTrial
from kubeflow_adapter.store.client import Store


@dataclass(frozen=True)
class Losers:
    """The trials that have ended, and are neither promoted nor among the best."""

    contexts: Mapping[int, StoredTrial]  # Those of the losing trials, by id.
    ended: Collection[int]  # The ids of all trials that have ended, the best ones too.
    foreign_roots: Collection[str]  # Those that belong to the project that this one was copied from.

    @classmethod
    def find(cls, store: Store, namespace: str | None, keep_best: int, cutoff: float | None) -> "Losers":
        """A trial that may still go on is no loser. Nor is one whose experiment has no objective to rank it by."""
        losers: dict[int, StoredTrial] = {}
        all_ended, foreign = set[int](), set[str]()
        for experiment in (e for e in store.experiments() if namespace in (None, e.namespace)):
            foreign.update(_originals_root(store, experiment))
            ended = {c.given_name: c for c in store.trials_of(experiment, with_repeats=True) if _has_ended(c)}
            all_ended |= {context.id for context in ended.values()}
            if objective := next(filter(None, [experiment.objective, *(c.objective for c in ended.values())]), None):
                ranked = results.ranked([trials.read_trial(store, c, "", objective) for c in ended.values()], objective)
                by_code = collections.defaultdict(list)  # The scores of different code may not compare.
                for trial in (
                    trial for trial in ranked if trial.state == results.SUCCEEDED and not ended[trial.name].repeat
                ):
                    by_code[ended[trial.name].earlier_code].append(trial.name)
                best = {name for some in by_code.values() for name in some[:keep_best]}
                if keep_best:
                    best |= _worth_promoting(trials.read_sweep(store, experiment))
                old = (trial for trial in ranked if cutoff is None or (trial.ended or trial.started) < cutoff)
                losers |= {ended[t.name].id: ended[t.name] for t in old if t.name not in best and not t.promoted}
        return cls(losers, all_ended, foreign)

    @property
    def warnings(self) -> Sequence[str]:
        return [
            f"this store is a copy, so the original's files in {root} are left alone" for root in self.foreign_roots
        ]

    def restarted(self, store: Store) -> set[int]:
        """The ids of those that have begun again since, as with `--retry-failed`."""
        now = store.contexts(StoredTrial, self.contexts)
        return {c.id for c in now if c.outcome != self.contexts[c.id].outcome}

    def unflagged(self, trial_ids: Iterable[int]) -> list[int]:
        return [i for i in trial_ids if i in self.contexts and not self.contexts[i].is_gone]


def _worth_promoting(sweep: results.Sweep) -> set[str]:
    """The confirmed winner and the trials on the front need not have the best scores."""
    return {*sweep.front, *([sweep.winner.name] if sweep.winner else [])}


def _has_ended(trial: StoredTrial) -> bool:
    return trial.outcome is not None and not trial.was_cut_off


def _originals_root(store: Store, experiment: StoredExperiment) -> list[str]:
    """A copied project's store still names the files of the original, whose own store counts on them."""
    recorded = RecordedSetup.of(store, experiment) if store.location.kind == "sqlite" else None
    if (
        recorded is None
        or not recorded.working_folder
        or is_within(str(store.location.path), [recorded.working_folder])
    ):
        return []
    path = store.location.path
    namesakes = (Path(recorded.working_folder, path.relative_to(folder)) for folder in path.parents)
    return [str(recorded.setup.root)] if any(n.is_file() and not n.samefile(path) for n in namesakes) else []
