"""The sweep loop: keep trials running until the Experiment ends, as Katib's controller does on a cluster."""

import math
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace

from kubeflow_adapter import results
from kubeflow_adapter.errors import Harmful
from kubeflow_adapter.experiment import space
from kubeflow_adapter.experiment.objective import Assignment, Repeat
from kubeflow_adapter.experiment.space import Values
from kubeflow_adapter.experiment.spec import Confirm, Experiment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage import trials
from kubeflow_adapter.results import Step, Sweep, Trial
from kubeflow_adapter.store import StoredTrial, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.shared_steps import SharedFailure, SharedSteps
from kubeflow_adapter.store.trials import add_warning, ensure_trial
from kubeflow_adapter.sweep import endings, interruptions, samplers
from kubeflow_adapter.sweep.confirming import Repeats
from kubeflow_adapter.sweep.confirming.stage import Stage
from kubeflow_adapter.sweep.history import Ending, History
from kubeflow_adapter.sweep.preview.today import Today
from kubeflow_adapter.sweep.samplers.tried import Reach
from kubeflow_adapter.sweep.starter import Activity, Event, TrialExited, TrialStarter
from kubeflow_adapter.sweep.watcher import ENDS_THE_SWEEP, SweepFailed, Watcher
from kubeflow_adapter.values import duration

_MAX_STARTS = 3  # A trial that is killed, say for memory, is started again as a Job's pod would be.
_NAME_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"  # Kubernetes' own, which spells no words.
_SECONDS_TO_END = 15
_SECONDS_IF_INTERRUPTED = 2  # Someone is waiting. It is enough to end a container.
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
    today: Today = field(default_factory=Today)


@dataclass
class _Active:
    number: int  # Its place among the experiment's trials. A repeat has none, and gets -1.
    context: StoredTrial
    starts: int = 0
    stop_at: float = math.inf
    stopped_because: str | None = None
    seconds_to_end: float = _SECONDS_TO_END

    def interrupt(self, cause: str) -> None:
        if not self.stopped_because:
            self.stopped_because, self.stop_at, self.seconds_to_end = cause, 0, _SECONDS_IF_INTERRUPTED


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
        self._repeats: Repeats | None = None
        self._stage = Stage(store, self._context, experiment.spec.confirm, loop_plan.today.digest, loop_plan.ends_at)
        self._news = interruptions.Interruptions(store, self._context.id)
        SharedSteps(list(loop_plan.shared)).write(store, self._context.id)  # A step that failed before gets a new try.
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
        """Raises `SweepFailed` if no trial gave a result, too many failed, or a step that all share did."""
        store, confirm = self._store, self._experiment.spec.confirm
        store.revise_note(notes.ending(self._context.id), "")
        self._keep_running(self._next_trial)
        is_grid = self._experiment.spec.algorithm.algorithm_name == "grid"
        ending = self._reason_to_end() or Ending("the grid is complete" if is_grid else "every point has been tried")
        if confirm and not (ending.is_failure or self._news.is_sweep_stopped) and not self._confirm(confirm):
            ending = self._reason_to_halt() or Ending("it reached its time limit")
        store.revise_note(notes.ending(self._context.id), ending.because)
        sweep = trials.read_sweep(store, self._context)
        if ending.is_refusal:
            raise Harmful(f"{ending.because}.")
        if ending.is_failure:
            raise SweepFailed(sweep, ending.because)
        if sweep.best is None and ending.because != results.SWEEP_STOPPED:
            raise SweepFailed(sweep, self._why_none_is_best(sweep))
        return sweep

    def _keep_running(self, next_trial: Callable[[], _Active | None]) -> None:
        while True:
            if self._news.is_due:
                self._heed_interruptions()
            while len(self._active) < parallelism(self._experiment) and (trial := next_trial()):
                self._start(trial)
            if not self._active:
                return
            if news := self._starter.next_event(min(self._stop_overdue(), interruptions.PAUSE)):
                self._hear(*news)

    def _heed_interruptions(self) -> None:
        news = self._news
        news.look([trial.context.id for trial in (*self._active.values(), *self._unfinished)])
        for trial in self._active.values():
            if trial.context.id in news.stopped_trials:
                trial.interrupt(results.TRIAL_STOPPED)
            elif news.is_sweep_stopped or news.failure:
                trial.interrupt(endings.SWEEP_WAS_STOPPED)
        for trial in [trial for trial in self._unfinished if trial.context.id in news.stopped_trials]:
            self._unfinished.remove(trial)
            endings.record_stop(self._store, trial.context)
            self._count(trial)

    def _confirm(self, confirm: Confirm) -> bool:
        """Returns False if it was cut short."""
        sweep, today = trials.read_sweep(self._store, self._context), self._plan.today
        if sweep.best is None:
            return True
        repeats = self._repeats = Repeats(self._store, self._experiment, confirm, sweep, today, self._context)
        to_run = self._repeats_to_run(repeats)
        self._keep_running(lambda: None if self._must_halt else next(to_run, None))
        if verdict := repeats.verdict():
            self._stage.judged(verdict)
        return verdict is not None

    def _repeats_to_run(self, repeats: Repeats) -> Iterator[_Active]:
        running = self._starter.running()
        if left := repeats.take_in(lambda stored: stored.given_name in running or endings.is_unfinished(stored)):
            self._stage.repeating()
            self._watcher.confirming(left)
        for repeat, values, stored in repeats:
            yield _Active(-1, stored or self._new_trial(values, repeat))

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

    @property
    def _must_halt(self) -> bool:
        return self._is_time_up or self._reason_to_halt() is not None

    def _reason_to_halt(self) -> Ending | None:
        if halt := self._history.reason_to_halt():
            return halt
        if self._news.failure:
            return Ending(self._news.failure.ending, is_failure=True)
        return Ending(results.SWEEP_STOPPED) if self._news.is_sweep_stopped else None

    def _reason_to_end(self) -> Ending | None:
        if halt := self._reason_to_halt():
            return halt
        ending = self._history.reason_to_end()
        if self._is_time_up and not (ending and ending.is_failure):
            return Ending("it reached its time limit")
        if not ending and self._stage.needs_the_time_left(self._history.tried, parallelism(self._experiment)):
            return Ending("it kept the rest of its time limit for `confirm`")
        if not (self._plan.starts_new or (ending and ending.is_failure)):
            return Ending("no failed trial is left to run again")
        return ending

    def _next_trial(self) -> _Active | None:
        if self._unfinished and not self._must_halt:
            return self._unfinished.pop(0)
        if self._reason_to_end() or (values := self._next_values()) is None:
            return None
        return _Active(self._history.add(values), self._new_trial(values))

    def _new_trial(self, values: Values, repeat: Repeat | None = None) -> StoredTrial:
        letters = "".join(secrets.choice(_NAME_ALPHABET) for _ in range(8))
        name = f"{self._experiment.metadata.name}{'-repeat' * bool(repeat)}-{letters}"
        return ensure_trial(self._store, self._identity(name), self._assignment(values, repeat))

    def _next_values(self) -> Values | None:
        while self._tried_first:
            values = self._tried_first.pop(0)
            if all(trial.values != values for trial in self._history.tried):
                return values
        return self._sampler.next(self._history.tried)

    def _identity(self, trial: str) -> Identity:
        metadata = self._experiment.metadata
        return Identity(namespace=metadata.namespace or None, trial_name=trial, experiment_name=metadata.name)

    def _assignment(self, values: Values, repeat: Repeat | None) -> Assignment:
        experiment, rule = self._experiment, None if repeat else self._history.stopping.rule()
        asked = (self._context.instance, experiment.digest(), experiment.objective, values, {"kind": "None"})
        return Assignment(*asked, stopping=asdict(rule) if rule else None, repeat=repeat)

    def _start(self, trial: _Active) -> None:
        name, values, repeat = trial.context.given_name, trial.context.parameters, trial.context.repeat
        if not repeat:
            self._stage.searching()
        self._active[name] = trial
        trial.starts += 1
        trial.stop_at = min(
            trial.stop_at, self._plan.ends_at or math.inf, time.time() + (self._plan.deadline or math.inf)
        )
        self._starter.start(self._identity(name), self._assignment(values, repeat))
        if not repeat:
            self._watcher.trial_began(name, values)

    def _stop_overdue(self) -> float:
        """Returns the seconds until it has to be called again."""
        now = time.time()
        for name, trial in self._active.items():
            if trial.stop_at <= now:
                late = f"it ran past its deadline of {duration(self._plan.deadline or 0)}"
                trial.stopped_because = trial.stopped_because or (_TIME_IS_UP if self._is_time_up else late)
                trial.stop_at = now + trial.seconds_to_end
                self._starter.stop(name)
        return min(trial.stop_at for trial in self._active.values()) - now

    def _hear(self, name: str, event: Event) -> None:
        if isinstance(event, Activity):
            self._watcher.trial_is(name, event.node, event.doing)
        elif isinstance(event, Step):
            self._watcher.step_ended(name, event)
            self._check_shared(event)
        else:
            self._finish(name, event)

    def _check_shared(self, step: Step) -> None:
        if self._repeats is None and step.node in self._times_computed and step.state == results.EXECUTED:
            self._times_computed[step.node] += 1
            if self._times_computed[step.node] == 2:
                self._watcher.warn(f"all trials were to share {step.node}, and it was computed again: {step.reason}")

    def _finish(self, name: str, exited: TrialExited) -> None:
        store, ended = self._store, self._store.trial(self._active[name].context.id)
        if is_cut_short := exited.error is not None or ended.was_cut_off:
            self._heed_interruptions()  # One of them may be why.
        trial = self._active.pop(name)
        cause = trial.stopped_because
        if trial.context.id in self._news.stopped_trials:
            endings.record_stop(store, trial.context, exited.log)
        elif is_cut_short and self._news.failure:
            self._hold_up(trial, self._news.failure, exited)
            return
        elif exited.error is None:
            self._count(trial, ended)  # It has stored its own ending, maybe just before it was told to stop.
            return
        elif cause and cause in (_TIME_IS_UP, endings.SWEEP_WAS_STOPPED):
            endings.record_pause(store, trial.context, cause, exited.log)
        elif exited.may_recover and trial.starts < _MAX_STARTS and not cause:
            self._watcher.warn(f"{name} was killed, and starts again")
            self._start(trial)
            return
        else:
            endings.record_crash(store, trial.context, cause or exited.error, exited.log, exited.was_cut_off)
        self._count(trial)

    def _hold_up(self, trial: _Active, failure: SharedFailure, exited: TrialExited) -> None:
        """It is not counted. The error is told once, as the sweep's own."""
        endings.record_held_up(self._store, trial.context, failure, exited.log)
        ended = trials.read_trial(self._store, self._store.trial(trial.context.id))
        told = replace(ended, error=ENDS_THE_SWEEP)
        self._watcher.trial_ended(told if ended.state == results.FAILED else ended)

    def _count(self, trial: _Active, ended: StoredTrial | None = None) -> None:
        store, ended = self._store, ended or self._store.trial(trial.context.id)
        if self._repeats is not None and ended.repeat:
            repeat = self._repeats.count(ended)
            self._history.heed(repeat, ended)
            self._watcher.repeat_ended(repeat, ended.repeat.of or None, ended.repeat.seed)
            return
        self._watcher.trial_ended(self._history.count(trial.number, ended))
        for warning in list(self._history.warnings)[self._warned :]:
            self._warned += 1
            self._watcher.warn(warning)
            add_warning(store, self._context, warning)
