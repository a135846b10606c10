"""Run an Experiment on this machine. The store holds all of its state, so running it again resumes it."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any

from kubeflow_adapter import frontends
from kubeflow_adapter.experiment import spec
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.pipeline import runners
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.results import Sweep
from kubeflow_adapter.sweep import samplers
from kubeflow_adapter.sweep.local.inspection import inspected
from kubeflow_adapter.sweep.local.opening import opened_sweep
from kubeflow_adapter.sweep.local.starter import ForkedTrials
from kubeflow_adapter.sweep.loop import SweepLoop, parallelism
from kubeflow_adapter.sweep.options import SweepOptions
from kubeflow_adapter.sweep.preview import Preview, unshared_by_search
from kubeflow_adapter.sweep.watcher import Watcher
from kubeflow_adapter.values import Duration


def run_sweep(
    setup: Setup,
    experiment: str | os.PathLike[str] | Mapping[str, Any],
    *,
    namespace: str | None = None,
    seed: int | None = None,
    restart: bool = False,
    watcher: Watcher | None = None,
    continue_: bool = False,
    retry_failed: bool = False,
    learn_from: str | None = None,
    time_limit: Duration | None = None,
    deadline: float | None = None,
    force: Iterable[str] = (),
) -> Sweep:
    """Run an Experiment on this machine, or resume it. After `stop` it returns the trials so far, maybe with no best.

    Args:
        setup: The pipeline, and how to run it.
        experiment: A Katib Experiment, as a file's path or as a mapping.
        namespace: In place of the Experiment's own. It only tells experiments of one name apart.
        seed: Makes the suggestions repeatable.
        restart: Start anew under the same name. Earlier trials are kept, and unchanged steps are still reused.
        watcher: Hears of each trial and step.
        continue_: Go on although the search space or the code has changed, and keep the trials so far.
        retry_failed: Run the failed trials again, with the code as it is now. New ones start only with `continue_`.
        learn_from: An experiment whose three best sets of values are tried first. Its scores are not used.
        time_limit: Such as `2h`. The running trials are then stopped, and the sweep ends normally.
        deadline: A trial that runs for more seconds than this fails.
        force: The nodes to compute even if their results are stored. Trials share the new results.

    Raises:
        BadInput: Nothing was run. For example, the sweep differs from the one to resume, and `restart` is off.
        SweepFailed: No trial gave a result, too many failed, or a step that all trials share failed.
    """
    options = SweepOptions(seed, restart, continue_, retry_failed, learn_from, time_limit, deadline)  # type: ignore[arg-type]
    watcher, checked = watcher or Watcher(), _read(experiment, namespace, has_time_limit=time_limit is not None)
    if runners.hand_over():
        return Sweep(checked.metadata.name, None, [])
    setup = dataclasses.replace(setup, forced=dict.fromkeys([force] if isinstance(force, str) else force, time.time()))
    with (
        opened_sweep(setup, checked, options, watcher) as (store, ready, loop_plan),
        contextlib.closing(ForkedTrials(ready, parallelism(checked))) as starter,
    ):
        inspection = ready.inspection
        trials = SweepLoop(store, checked, loop_plan, starter, watcher)
        watcher.began(inspection.preview, checked.objective, trials.total, trials.earlier, inspection.location)
        return trials.run()


def preview_sweep(
    setup: Setup, experiment: str | os.PathLike[str] | Mapping[str, Any], *, time_limit: Duration | None = None
) -> Preview:
    """What `run_sweep` would do with this `setup`, `experiment` and `time_limit`. It runs and writes nothing."""
    checked = _read(experiment, None, has_time_limit=time_limit is not None)
    for_cluster = ["trialTemplate", *([] if checked.objective.formats else ["metricsCollectorSpec"]), "resumePolicy"]
    ignored = [f"spec.{field} is for a cluster" for field in for_cluster if field in checked.document()["spec"]]
    if runners.hand_over():
        return Preview(checked.metadata.name, [], [], {}, {})
    with inspected(frontends.sendable(setup), checked, True, lambda _: {}) as ready:
        shown = ready.inspection.preview
    warnings = [*shown.warnings, *unshared_by_search(checked, shown)]
    return dataclasses.replace(shown, ignored=ignored + samplers.unused_settings(checked), warnings=warnings)


def _read(
    experiment: str | os.PathLike[str] | Mapping[str, Any], namespace: str | None, has_time_limit: bool
) -> Experiment:
    document, source = spec.document_of(experiment)
    given = document.get("spec")
    if isinstance(given, dict) and "trialTemplate" in given:
        document["spec"] = given | {"trialTemplate": {"retain": True}}  # Ignored here, so never at fault.
    return samplers.checked(document, source, has_time_limit).within(namespace)
