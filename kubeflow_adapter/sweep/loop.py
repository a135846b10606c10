"""The sweep loop: keep trials running until the Experiment ends, as Katib's controller does on a cluster."""

import math
import secrets
import time
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass

from kubeflow_adapter import results
from kubeflow_adapter.errors import Harmful
from kubeflow_adapter.experiment import space
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.results import Step, Sweep, Trial
from kubeflow_adapter.store import StoredTrial, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.trials import add_warning, ensure_trial
from kubeflow_adapter.sweep import endings, samplers
from kubeflow_adapter.sweep.history import Ending, History
from kubeflow_adapter.sweep.samplers.tried import Reach
from kubeflow_adapter.sweep.starter import Activity, Event, TrialExited, TrialStarter
from kubeflow_adapter.sweep.watcher import SweepFailed, Watcher
from kubeflow_adapter.values import duration

_MAX_STARTS = 3  # A trial that is killed, say for memory, is started again as a Job's pod would be.
_NAME_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"  # Kubernetes' own, which spells no words.
_SECONDS_TO_END = 15
_TIME_IS_UP = "the sweep reached its time limit"


def parallelism(experiment: Experiment) -> int:
    return min(experiment.spec.parallel_trial_count or 3, experiment.spec.max_trial_count or 2**31)


@dataclass(frozen=True)
class LoopPlan:
    """All that the loop needs to know beyond the Experiment. On a cluster, its fields are stored."""

    context_id: int  # That of the experiment. Any trials that it has are counted, and unfinished ones resumed.
    seed: int
    reach: Reach
    shared: Collection[str] = ()  # The steps that should be computed only once.
    tried_first: Sequence[Values] = ()  # Values to try before any that the sampler suggests.
    starts_new: bool = True  # False if it is only to finish the trials that it has.
    ends_at: float | None = None  # The time limit, in seconds since the epoch.
    deadline: float | None = None  # The seconds that each trial may take, unless the starter sees to that.


@dataclass
class _Active:
    number: int  # Its place among the experiment's trials.
    context: StoredTrial
    starts: int = 0
    stop_at: float = math.inf
    stopped_because: str | None = None


class SweepLoop:
    """Asks the sampler for values, starts a trial for each, and counts the trials as they end."""

    def __init__(
        self, store: Store, experiment: Experiment, loop_plan: LoopPlan, starter: TrialStarter, watcher: Watcher
    ) -> None:
        self._store, self._experiment, self._plan = store, experiment, loop_plan
        self._starter, self._watcher, self._context = starter, watcher, store.experiment(loop_plan.context_id)
        self._sampler = samplers.sampler_for(experiment, loop_plan.seed, loop_plan.reach)
        self._history = History(store, experiment)
        self._active: dict[str, _Active] = {}
        self._unfinished: list[_Active] = []
        self._tried_first, self._warned = list(loop_plan.tried_first), 0
        self._times_computed = dict.fromkeys(loop_plan.shared, 0)
        self.earlier: list[Trial] = []  # The trials that had ended before this loop was made.
        running = starter.running()
        for trial in store.trials_of(self._context):
            self._take_in(trial, running)

    @property
    def total(self) -> int | None:
        """How many trials it will have at most. None if only a goal or the time can end it."""
        tried, limits = self._history.tried, [self._experiment.spec.max_trial_count]
        if samplers.uses_up_its_space(self._experiment) and (size := space.grid_size(self._experiment.spec.parameters)):
            limits.append(size + sum(not trial.values for trial in tried))
        most = min(filter(None, limits), default=None) if self._plan.starts_new else len(tried)
        return most and max(most, len(tried))

    def run(self) -> Sweep:
        """Raises `SweepFailed` if no trial gave a result, or too many failed."""
        store = self._store
        store.revise_note(notes.ending(self._context.id), "")
        while True:
            while len(self._active) < parallelism(self._experiment) and (trial := self._next_trial()):
                self._start(trial)
            if not self._active:
                break
            if news := self._starter.next_event(self._stop_overdue()):
                self._hear(*news)
        is_grid = self._experiment.spec.algorithm.algorithm_name == "grid"
        ending = self._reason_to_end() or Ending("the grid is complete" if is_grid else "every point has been tried")
        store.revise_note(notes.ending(self._context.id), ending.because)
        sweep = trials.read_sweep(store, self._context)
        if ending.is_refusal:
            raise Harmful(f"{ending.because}.")
        if ending.is_failure:
            raise SweepFailed(sweep, ending.because)
        if sweep.best is None:
            raise SweepFailed(sweep, self._why_none_is_best(sweep))
        return sweep

    def _why_none_is_best(self, sweep: Sweep) -> str:
        if any(trial.unmet for trial in sweep.trials):
            return "no trial meets the constraints"
        if self._is_time_up:
            return "it reached its time limit before any trial had a result. Run it again to go on"
        return f"no trial gave a number for {self._experiment.objective.metric}"

    def _take_in(self, trial: StoredTrial, running: Collection[str]) -> None:
        values, name = trial.parameters, trial.given_name
        if self._context.round_number:
            values = space.within_space(self._experiment, values)
        number = self._history.add(values)
        if name in running:  # Between two of its pods, the store may say that it has failed.
            self._start(_Active(number, trial))
        elif not endings.is_unfinished(trial):
            self.earlier.append(self._history.count(number, trial))
        elif values:
            self._unfinished.append(_Active(number, trial))
        else:
            endings.record_crash(self._store, trial, "it had not ended when its values left the search space", None)
            self.earlier.append(self._history.count(number, self._store.trial(trial.id)))

    @property
    def _is_time_up(self) -> bool:
        return time.time() >= (self._plan.ends_at or math.inf)

    def _reason_to_end(self) -> Ending | None:
        ending = self._history.reason_to_end()
        if self._is_time_up and not (ending and ending.is_failure):
            return Ending("it reached its time limit")
        if not (self._plan.starts_new or (ending and ending.is_failure)):
            return Ending("no failed trial is left to run again")
        return ending

    def _next_trial(self) -> _Active | None:
        if self._unfinished and not (self._history.cut_off or self._history.refusal or self._is_time_up):
            return self._unfinished.pop(0)
        if self._reason_to_end() or (values := self._next_values()) is None:
            return None
        name = f"{self._experiment.metadata.name}-{''.join(secrets.choice(_NAME_ALPHABET) for _ in range(8))}"
        context = ensure_trial(self._store, self._identity(name), self._assignment(values))
        return _Active(self._history.add(values), context)

    def _next_values(self) -> Values | None:
        while self._tried_first:
            values = self._tried_first.pop(0)
            if all(trial.values != values for trial in self._history.tried):
                return values
        return self._sampler.next(self._history.tried)

    def _identity(self, trial: str) -> Identity:
        metadata = self._experiment.metadata
        return Identity(namespace=metadata.namespace or None, trial_name=trial, experiment_name=metadata.name)

    def _assignment(self, values: Values) -> Assignment:
        instance = self._context.instance
        experiment = self._experiment
        rule = self._history.stopping.rule()
        stopping = asdict(rule) if rule else None
        return Assignment(
            instance, experiment.digest(), experiment.objective, values, {"kind": "None"}, stopping=stopping
        )

    def _start(self, trial: _Active) -> None:
        name, values = trial.context.given_name, trial.context.parameters
        self._active[name] = trial
        trial.starts += 1
        trial.stop_at = min(
            trial.stop_at, self._plan.ends_at or math.inf, time.time() + (self._plan.deadline or math.inf)
        )
        self._starter.start(self._identity(name), self._assignment(values))
        self._watcher.trial_began(name, values)

    def _stop_overdue(self) -> float | None:
        """Returns the seconds until it has to be called again, if ever."""
        now = time.time()
        for name, trial in self._active.items():
            if trial.stop_at <= now:
                late = f"it ran past its deadline of {duration(self._plan.deadline or 0)}"
                trial.stopped_because = trial.stopped_because or (_TIME_IS_UP if self._is_time_up else late)
                trial.stop_at = now + _SECONDS_TO_END
                self._starter.stop(name)
        soonest = min(trial.stop_at for trial in self._active.values())
        return min(soonest - now, 3600) if soonest < math.inf else None

    def _hear(self, name: str, event: Event) -> None:
        if isinstance(event, Activity):
            self._watcher.trial_is(name, event.node, event.doing)
        elif isinstance(event, Step):
            self._watcher.step_ended(name, event)
            self._check_shared(event)
        else:
            self._finish(name, self._active.pop(name), event)

    def _check_shared(self, step: Step) -> None:
        if step.node in self._times_computed and step.state == results.EXECUTED:
            self._times_computed[step.node] += 1
            if self._times_computed[step.node] == 2:
                self._watcher.warn(f"all trials were to share {step.node}, and it was computed again: {step.reason}")

    def _finish(self, name: str, trial: _Active, exited: TrialExited) -> None:
        store, cause = self._store, trial.stopped_because
        if exited.error is None:
            pass  # It has stored its own ending, maybe just before it was told to stop.
        elif cause == _TIME_IS_UP:
            endings.record_crash(store, trial.context, cause, exited.log, is_cut_off=True, state=results.EARLY_STOPPED)
        elif exited.may_recover and trial.starts < _MAX_STARTS and not cause:
            self._watcher.warn(f"{name} was killed, and starts again")
            self._start(trial)
            return
        else:
            endings.record_crash(store, trial.context, cause or exited.error, exited.log, exited.was_cut_off)
        self._watcher.trial_ended(self._history.count(trial.number, store.trial(trial.context.id)))
        for warning in list(self._history.warnings)[self._warned :]:
            self._warned += 1
            self._watcher.warn(warning)
            add_warning(store, self._context, warning)
