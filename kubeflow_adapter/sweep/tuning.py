"""`tune`: a sweep described in Python, with the argument names of Katib's SDK."""

import dataclasses
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from kubeflow_adapter.cluster.settings import ALL_STEPS, KATIB, KUBERNETES, Cluster
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment.rules import PIPELINE_BAYES
from kubeflow_adapter.experiment.spec import API_VERSION
from kubeflow_adapter.pipeline.setup import PipelineLike, Setup
from kubeflow_adapter.results import Sweep
from kubeflow_adapter.store.location import StoreLike
from kubeflow_adapter.sweep.local import run_sweep
from kubeflow_adapter.sweep.watcher import Watcher
from kubeflow_adapter.values import Duration, as_text

_SEEDED_BY_KATIB = (*PIPELINE_BAYES, "random", "tpe", "multivariate-tpe", "cmaes", "sobol", "bayesianoptimization")
_SPACE_FIELDS = ("min", "max", "step", "list", "distribution")


def tune(
    pipeline: PipelineLike,
    *,
    name: str,
    parameters: Mapping[str, Any],
    objective_metric_name: str,
    objective_type: str = "maximize",
    objective_goal: float | None = None,
    additional_metric_names: Sequence[str] = (),
    metric_strategies: Mapping[str, str] | None = None,
    algorithm_name: str = "random",
    algorithm_settings: Mapping[str, Any] | None = None,
    early_stopping: Mapping[str, Any] | None = None,
    max_trial_count: int | None = None,
    parallel_trial_count: int | None = None,
    max_failed_trial_count: int | None = None,
    namespace: str | None = None,
    env_per_trial: Mapping[str, str] | None = None,
    arguments: Mapping[str, Any] | None = None,
    bind: Mapping[str, str | Sequence[str]] | None = None,
    store: StoreLike = None,
    root: str | os.PathLike[str] | None = None,
    until: str | None = None,
    cache: bool = True,
    seed: int | None = None,
    restart: bool = False,
    watcher: Watcher | None = None,
    base_image: str | None = None,
    cluster: Cluster | None = None,
    resources_per_trial: Mapping[str, Any] | None = None,
    retain_trials: bool | None = None,
    trial_active_deadline_seconds: int | None = None,
    metrics_collector_config: Mapping[str, Any] | None = None,
    wait: bool = True,
    enable_cache: bool = False,
    continue_: bool = False,
    retry_failed: bool = False,
    learn_from: str | None = None,
    constraints: Mapping[str, Mapping[str, float]] | None = None,
    start_with: Sequence[Mapping[str, Any]] = (),
    early_stopping_algorithm: str | None = None,
    time_limit: Duration | None = None,
    scheduler: str | None = None,
    deploy_steps: Sequence[str] = (),
    reuse: Sequence[str] = (),
    force: Sequence[str] = (),
    allow: Sequence[str] = (),
    on_host: bool = False,
    mounts: Mapping[str, str | os.PathLike[str]] | None = None,
    trade_offs: Mapping[str, str] | Sequence[Mapping[str, str]] = (),
    confirm: Mapping[str, Any] | bool | None = None,
) -> Sweep:
    """Tune a pipeline, and return its trials. Called again, it resumes.

        sweep = tune(
            "pipeline.py:create_pipeline",
            name="penguins",
            parameters={"Trainer.train_args.num_steps": search.int(min=50, max=500)},
            objective_metric_name="accuracy",
            max_trial_count=8,
        )

    Args:
        pipeline: `file.py:name`, `module:name`, a `Pipeline` or its factory. Here, a notebook's cell may define it.
        name: The experiment's name, in lowercase letters, digits and dashes.
        parameters: For each RuntimeParameter, path or argument of the factory, a space from `search`, or a fixed value.
        objective_metric_name: The metric to optimise. An Evaluator or `report_metrics` must give it.
        objective_type: `maximize` or `minimize`.
        objective_goal: The sweep ends once a trial reaches this value.
        additional_metric_names: Other metrics to show, and to send to Katib.
        metric_strategies: For a metric that is reported many times, which value counts: `min`, `max` or `latest`.
        algorithm_name: pipeline-bayes, random, grid, tpe, multivariate-tpe, cmaes or sobol. Under Katib, any of its.
        algorithm_settings: Katib's settings for that algorithm, such as `{"n_startup_trials": 5}`.
        early_stopping: Its settings, such as `{"metric": "val_loss", "type": "minimize"}`. `{}` gives the defaults.
        early_stopping_algorithm: `asha`, or `medianstop`, which is the default if there are settings.
        constraints: What the best trial must meet, such as `{"size_mb": {"max": 5}}`.
        trade_offs: Further objectives, such as `{"size_mb": "minimize"}`, or as an Experiment lists them.
        confirm: Run the best trials and today's values again on fresh seeds: True, or such as `{"vary": "seed"}`.
        start_with: Values to try first. Any that are left out are drawn at random.
        time_limit: Such as `2h`. The running trials are then stopped, and the sweep ends normally.
        trial_active_deadline_seconds: End a trial that runs for longer than this.
        max_trial_count: The most trials to run. Only a grid, or a sweep with a goal, can do without it.
        parallel_trial_count: How many trials run at once. It is 3 by default.
        max_failed_trial_count: The sweep fails once this many trials have.
        namespace: The Kubernetes namespace. Here, it only tells experiments of one name apart.
        env_per_trial: Variables for every step. They are part of its key, and are stored only as digests.
        arguments: The arguments for the function that makes the pipeline.
        bind: Short names for `parameters` to use, each for a path or for several.
        store: A URL, a path or an ML Metadata configuration, in place of the pipeline's own. It cannot be in memory.
        root: A folder for outputs, in place of the pipeline's own.
        until: A step that trials run too, though the score does not need it.
        cache: False computes every step in every trial.
        enable_cache: True turns the cache on for a pipeline that leaves it off.
        deploy_steps: Steps that wait for `promote` in any case, with all that follows them.
        allow: Steps that trials run, and that may write where they like.
        on_host: Run the commands of container components on this machine, without their images.
        mounts: By the name of an existing claim, the folder that stands in for it.
        reuse: Sources whose stored results are trusted, as `fetch` for good or `fetch=12h` for that long.
        force: Steps to compute once more, even if their results are stored. It applies only on this machine.
        seed: Makes the suggestions repeatable. Under Katib, it becomes the setting `random_state`.
        restart: Start anew under the same name, in place of resuming. Katib cannot do this or the next three.
        continue_: Go on although the search space or the code has changed, and keep the trials so far.
        retry_failed: Run the failed trials again. New ones start only with `continue_`.
        learn_from: An experiment whose best values are tried first.
        watcher: Hears of each trial and step. In a notebook, the default one shows the progress.
        base_image: With this or `cluster`, the sweep runs on the cluster of your kubeconfig, and not here.
            The arguments that follow apply only there, and get a warning here.
        cluster: How the pods are set up.
        scheduler: `katib`, which is the default, or `kubernetes`, where a Job runs our own loop.
        resources_per_trial: `cpu`, `memory` and `gpu` for each trial.
        retain_trials: Keep each finished trial's Job, and so its log.
        metrics_collector_config: Katib's collector, such as `{"kind": "StdOut"}`.
        wait: False returns as soon as the Experiment is created, with no trials.

    Raises:
        BadInput: Nothing was run.
        SweepFailed: No trial gave a result, or too many failed.
    """
    watcher = watcher or _default_watcher()
    spaces = {n: _as_space(space) for n, space in parameters.items()}
    searched = {n: space for n, space in spaces.items() if space}
    fixed = {n: value for n, value in parameters.items() if n not in searched}
    fields = (arguments or {}, fixed, bind or {}, store, root, env_per_trial or {}, until, cache, enable_cache)
    setup = Setup(
        pipeline, *fields, deploy_steps=deploy_steps, reuse=reuse, allow=allow, on_host=on_host, mounts=mounts or {}
    )
    cluster = cluster or (Cluster(base_image) if base_image else None)
    if cluster and scheduler:
        cluster = dataclasses.replace(cluster, scheduler=scheduler)
    settings, is_for_katib = dict(algorithm_settings or {}), cluster is not None and cluster.scheduler == KATIB
    may_be_katib = cluster is not None and cluster.scheduler != KUBERNETES
    if may_be_katib and seed is not None and algorithm_name in _SEEDED_BY_KATIB:
        settings, seed = {**settings, "random_state": seed}, None
    if not all(isinstance(limits, Mapping) for limits in (constraints or {}).values()):
        raise BadInput("constraints must give each metric its limits, as in {'size_mb': {'max': 5}}.")
    if not all(isinstance(values, Mapping) for values in start_with):
        raise BadInput("start_with must be a list of dicts, as in [{'optimizer': 'sgd'}].")
    spec: dict[str, Any] = {
        "objective": {
            "type": objective_type,
            "goal": objective_goal,
            "objectiveMetricName": objective_metric_name,
            "additionalMetricNames": _names(additional_metric_names),
            "metricStrategies": _settings(metric_strategies),
            "constraints": [{"name": metric, **limits} for metric, limits in (constraints or {}).items()],
            "tradeOffs": _trade_offs(trade_offs),
        },
        "algorithm": {"algorithmName": algorithm_name, "algorithmSettings": _settings(settings)},
        "parameters": [{"name": n, **space} for n, space in searched.items()],
        "startWith": list(map(dict, start_with)),
        "maxTrialCount": max_trial_count,
        "parallelTrialCount": min(3, max_trial_count or 3) if parallel_trial_count is None else parallel_trial_count,
        "maxFailedTrialCount": max_failed_trial_count,
    }
    if confirm is not None and confirm is not False:
        spec["confirm"] = {} if confirm is True else dict(confirm) if isinstance(confirm, Mapping) else confirm
    if early_stopping is not None or early_stopping_algorithm:
        stopper = early_stopping_algorithm or "medianstop"
        spec["earlyStopping"] = {"algorithmName": stopper, "algorithmSettings": _settings(early_stopping)}
    experiment = {"apiVersion": API_VERSION, "kind": "Experiment", "metadata": {"name": name}, "spec": spec}
    going_on: dict[str, Any] = {
        "restart": restart,
        "continue_": continue_,
        "retry_failed": retry_failed,
        "learn_from": learn_from,
        "time_limit": time_limit,
    }
    if cluster is None:
        for_cluster = {
            "resources_per_trial": resources_per_trial,
            "retain_trials": retain_trials,
            "scheduler": scheduler,
            "metrics_collector_config": metrics_collector_config,
            "wait=False": not wait,
        }
        _warn_of(for_cluster, "applies only on a cluster", watcher)
        here = {"seed": seed, "deadline": trial_active_deadline_seconds, "force": force, **going_on}
        return run_sweep(setup, experiment, namespace=namespace, watcher=watcher, **here)

    from kubeflow_adapter.sweep.remote.submission import submit

    if force:
        raise BadInput("force applies only on this machine. Leave it out, or pass cache=False.")
    if is_for_katib:
        _warn_of({"seed": seed is not None, **going_on}, "does not apply under Katib", watcher)
    if metrics_collector_config:
        spec["metricsCollectorSpec"] = _collector(metrics_collector_config, watcher)
    given = {
        "image": base_image,
        "resources": {**cluster.resources, ALL_STEPS: resources_per_trial} if resources_per_trial else None,
        "retain": retain_trials,
        "deadline": trial_active_deadline_seconds,
    }
    changes: dict[str, Any] = {field: value for field, value in given.items() if value is not None}
    cluster = dataclasses.replace(cluster, **changes)
    of_our_loop = {} if is_for_katib else {"seed": seed, **going_on}
    return submit(setup, experiment, cluster, namespace=namespace, wait=wait, watcher=watcher, **of_our_loop)


def _default_watcher() -> Watcher:
    if "ipykernel" not in sys.modules or not sys.modules["IPython"].get_ipython():
        return Watcher()
    from kubeflow_adapter.sweep.notebook import NotebookProgress

    return NotebookProgress()


def _as_space(value: Any) -> dict[str, Any] | None:
    """None for a fixed value. A space comes from our `search`, or from that of Katib's SDK."""
    if hasattr(value, "feasible_space"):
        given = {name: getattr(value.feasible_space, name, None) for name in _SPACE_FIELDS}
        feasible = {name: field for name, field in given.items() if field is not None}
        return {"parameterType": value.parameter_type, "feasibleSpace": feasible}
    return value if isinstance(value, dict) and "feasibleSpace" in value else None


def _collector(config: Mapping[str, Any], watcher: Watcher) -> dict[str, Any]:
    unknown = {f"metrics_collector_config's {key}": True for key in config if key not in ("kind", "source")}
    _warn_of(unknown, "is not one of kind and source", watcher)
    return {"collector": {"kind": config.get("kind")}} | ({"source": config["source"]} if "source" in config else {})


def _warn_of(arguments: Mapping[str, object], why: str, watcher: Watcher) -> None:
    for name in (name for name, is_given in arguments.items() if is_given):
        watcher.warn(f"{name} {why}, so it is ignored")


def _trade_offs(given: Mapping[str, str] | Sequence[Mapping[str, str]]) -> object:
    if isinstance(given, Mapping):
        return [{"name": name, "type": direction} for name, direction in given.items()]
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else given


def _names(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _settings(given: Mapping[str, Any] | None) -> list[dict[str, str]]:
    return [{"name": name, "value": as_text(value)} for name, value in (given or {}).items()]
