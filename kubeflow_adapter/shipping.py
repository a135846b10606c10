"""`promote`, `rollback` and `gc`: each runs here, or in a pod if that is where the sweep's files are."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from kubeflow_adapter.pipeline.reference import reference_to
from kubeflow_adapter.pipeline.setup import PipelineLike, Setup
from kubeflow_adapter.results import Cleanup, RunResult
from kubeflow_adapter.runtime.run import Observer
from kubeflow_adapter.store.location import StoreLike
from kubeflow_adapter.sweep.remote.errands.routing import Shipping
from kubeflow_adapter.values import Duration


def promote(
    pipeline: PipelineLike,
    experiment: str | None = None,
    *,
    trial: str | None = None,
    namespace: str | None = None,
    observer: Observer | None = None,
    anyway: bool = False,
    arguments: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    bind: Mapping[str, str | Sequence[str]] | None = None,
    store: StoreLike = None,
    root: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    until: str | None = None,
    cache: bool = True,
    enable_cache: bool = False,
    deploy_steps: Sequence[str] = (),
    reuse: Sequence[str] = (),
    allow: Sequence[str] = (),
    on_host: bool = False,
    mounts: Mapping[str, str | os.PathLike[str]] | None = None,
    image: str | None = None,
) -> RunResult:
    """Serve the model of the confirmed or the best trial, or of a named trial or run, and make it the baseline.

    Its outputs are taken by id, so the model that is pushed is the one that was measured, whatever has been edited
    since. If it is served already, nothing happens.

    `arguments`, `parameters`, `bind`, `root`, `on_host` and `mounts` are as in `Setup`, and default to the sweep's.
    So are `store`, `env`, `until`, `cache`, `enable_cache`, `deploy_steps`, `reuse` and `allow`. Give the store and any
    secrets again.

    Args:
        pipeline: The pipeline that was swept: `file.py:name`, `module:name`, a `Pipeline` or its factory.
        experiment: The experiment's name, or `name@instance` for an earlier one. With `trial`, it may be left out.
        trial: The trial or the run to promote, in place of the best.
        namespace: That of a sweep on a cluster. Once it is provisioned, it gives the store too.
        image: For the Job that does this if the sweep ran in pods, in place of the sweep's own.
        observer: Hears of each step.
        anyway: Serve a model that was rolled back, scores worse than the served one, or was not confirmed.

    Raises:
        BadInput: Nothing was run.
        RunFailed: A step failed, or the model was not blessed.
    """
    given = (arguments or {}, parameters or {}, bind or {}, store, root, env or {}, until, cache, enable_cache)
    setup = Setup(
        pipeline, *given, deploy_steps=deploy_steps, reuse=reuse, allow=allow, on_host=on_host, mounts=mounts or {}
    )
    setup = setup.importable() if reference_to(pipeline) else setup
    return Shipping(namespace, _pods(image)).promote(setup, experiment, trial, anyway, observer)


def rollback(
    pipeline: PipelineLike,
    to: str | None = None,
    *,
    namespace: str | None = None,
    observer: Observer | None = None,
    arguments: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    bind: Mapping[str, str | Sequence[str]] | None = None,
    store: StoreLike = None,
    root: str | os.PathLike[str] | None = None,
    env: Mapping[str, str] | None = None,
    until: str | None = None,
    cache: bool = True,
    enable_cache: bool = False,
    deploy_steps: Sequence[str] = (),
    reuse: Sequence[str] = (),
    allow: Sequence[str] = (),
    on_host: bool = False,
    mounts: Mapping[str, str | os.PathLike[str]] | None = None,
    image: str | None = None,
) -> RunResult:
    """Serve an earlier model again, and make it the baseline. It is not judged again, and nothing is deleted.

    `arguments`, `parameters`, `bind`, `store`, `root`, `env`, `until`, `cache`, `enable_cache`, `deploy_steps`,
    `reuse`, `allow`, `on_host` and `mounts` are as for `promote`, but they default to those that the model was served
    with.

    Args:
        pipeline: `file.py:name`, `module:name`, a `Pipeline` or its factory.
        to: A run or a trial whose model has been served. By default, the one before at the destination last changed.
        namespace: That of a sweep on a cluster. Once it is provisioned, it gives the store too.
        image: For the Job that does this if the sweep ran in pods, in place of the sweep's own.
        observer: Hears of each step.

    Raises:
        BadInput: Nothing was run. For example, that model has never been served.
        RunFailed: A step failed.
    """
    given = (arguments or {}, parameters or {}, bind or {}, store, root, env or {}, until, cache, enable_cache)
    setup = Setup(
        pipeline, *given, deploy_steps=deploy_steps, reuse=reuse, allow=allow, on_host=on_host, mounts=mounts or {}
    )
    setup = setup.importable() if reference_to(pipeline) else setup
    return Shipping(namespace, _pods(image)).roll_back(setup, to, observer)


def gc(
    store: StoreLike = None,
    *,
    keep_best: int = 3,
    older_than: Duration | None = None,
    yes: bool = False,
    namespace: str | None = None,
    image: str | None = None,
) -> Cleanup:
    """Find the outputs that only losing trials have used, and those of dead attempts. It is safe beside running sweeps.

    `namespace` and `image` are as for `promote`.

    Args:
        store: As for `Lineage`.
        keep_best: How many of each experiment's best trials keep their files.
        older_than: Only what ended longer ago than this, such as `30d`.
        yes: Remove them. Otherwise they are only listed, and nothing is written.
    """
    return Shipping(namespace, _pods(image)).clean_up(store, keep_best, older_than, yes)


def _pods(image: str | None) -> dict[str, str]:
    return {"image": image} if image else {}
