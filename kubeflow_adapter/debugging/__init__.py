"""`logs` and `debug`: find out what a step did, and why it failed."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kubeflow_adapter.debugging.reading import LogReader
from kubeflow_adapter.debugging.replay import replay
from kubeflow_adapter.pipeline.setup import PipelineLike, Setup
from kubeflow_adapter.results import Step
from kubeflow_adapter.store.location import StoreLike
from kubeflow_adapter.sweep.remote.errands.routing import Shipping


def logs(run_or_trial: str, node: str | None = None, *, store: StoreLike = None, namespace: str | None = None) -> str:
    """What a run or a trial has printed, even after its pod is gone.

    Args:
        run_or_trial: A run's id, or a trial's name.
        node: Give only this step's output. For one that was reused, that is from the run that computed it.
        store: As for `Lineage`.
        namespace: That of a sweep on a cluster. Once it is provisioned, it gives the store too.
    """
    return LogReader(Shipping(namespace), store, run_or_trial, node).read()


def follow_logs(
    run_or_trial: str, node: str | None = None, *, store: StoreLike = None, namespace: str | None = None
) -> Iterator[str]:
    """The same piece by piece, until it ends. `run_or_trial`, `node`, `store` and `namespace` are as for `logs`."""
    return LogReader(Shipping(namespace), store, run_or_trial, node).follow()


def debug(
    pipeline: PipelineLike,
    run_or_trial: str,
    node: str,
    *,
    store: StoreLike = None,
    namespace: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    parameters: Mapping[str, Any] | None = None,
    env: Mapping[str, str] | None = None,
    allow: Sequence[str] = (),
    on_host: bool = False,
    mounts: Mapping[str, str | os.PathLike[str]] | None = None,
) -> Step:
    """Run one step here with today's code, on the inputs and values that it had. pdb stops where it fails.

    It stores nothing, and what it writes is private, as in a trial. `arguments`, `parameters`, `on_host` and `mounts`
    are as in `Setup`, and go over those that it had. So are `env` and `allow`, which have to be given again.

    Args:
        pipeline: `file.py:name`, `module:name`, a pipeline or its factory.
        run_or_trial: A run's id, or a trial's name.
        node: The step. One in a loop has the number of its item, as in `train.0`.
        store: As for `Lineage`.
        namespace: As for `logs`.

    Raises:
        BadInput: Nothing was run. For example, the step deploys, or its inputs are gone.
    """
    setup = Setup(
        pipeline,
        arguments or {},
        parameters or {},
        store=store,
        env=env or {},
        allow=allow,
        on_host=on_host,
        mounts=mounts or {},
    )
    return replay(setup, run_or_trial, node, namespace)
