"""Sweeps and promotions on a cluster: what is written for it, how it is followed, and what runs in its pods."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:  # The first process of each pod imports this package, and has to stay small.
    from kubeflow_adapter.cluster.settings import Cluster
    from kubeflow_adapter.pipeline.setup import Setup
    from kubeflow_adapter.results import RunResult
    from kubeflow_adapter.sweep.watcher import Watcher


def promote_on_cluster(
    setup: "Setup",
    experiment: str,
    cluster: "Cluster",
    *,
    trial: str | None = None,
    anyway: bool = False,
    namespace: str | None = None,
    watcher: "Watcher | None" = None,
) -> "RunResult":
    """Run `promote` as a Job with the sweep's pod settings, and wait for it.

    Args:
        setup: As for `promote`. Its store must answer from here, and its root need not.
        experiment: The experiment's name, or `name@instance` for an earlier one.
        cluster: The image, and any pod settings that are to go over the sweep's.
        trial: The trial to promote, in place of the best.
        anyway: As for `promote`.
        namespace: It is needed only if several namespaces have an experiment of that name.
        watcher: Hears what the Job is stuck on.
    """
    from kubeflow_adapter.sweep.remote.errands.routing import Shipping
    from kubeflow_adapter.sweep.watcher import Watcher

    return Shipping(namespace, vars(cluster), watcher or Watcher()).promote(setup, experiment, trial, anyway, None)
