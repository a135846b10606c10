"""`Lineage`: ask a store about past runs. Every answer comes from the store alone, without TensorFlow."""

import contextlib
import os
from typing import TYPE_CHECKING

from kubeflow_adapter.cluster.stores import find_store, folder_of
from kubeflow_adapter.errors import BadInput, NotFound, listing
from kubeflow_adapter.files import write_text
from kubeflow_adapter.lineage import backward, comparing, curves, forward, trials
from kubeflow_adapter.results import Comparison, Export, Impact, Sweep, Trace, Why
from kubeflow_adapter.results.answer import import_pandas
from kubeflow_adapter.store import Context, StoredArtifact, names
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import StoreLike

if TYPE_CHECKING:
    import pandas

    from kubeflow_adapter.render.live import LiveReport


class Lineage:
    """Ask a store what made a model.

        trace = Lineage("metadata.sqlite").trace("serving/1767000000")
        print(trace.trial.parameters, trace.sources)

    A name that the store lacks raises `NotFound`, which offers the near names.

    Args:
        store: A URL, a SQLite path, an ML Metadata configuration or a `KubeflowMetadataAdapter`. By default, the
            store that was last used in the working folder.
        namespace: In place of `store`, that of a namespace that `provision` has set up. Its port is forwarded.
    """

    def __init__(self, store: StoreLike = None, *, namespace: str | None = None) -> None:
        found = find_store(store, namespace, only_asks=True)
        self._store = Store.open(found.store, create=False)
        self._volumes = list(found.settings.volumes.values()) if found.settings else []

    def experiments(self) -> list[Sweep]:
        """Every instance of every experiment, oldest first."""
        return [trials.read_sweep(self._store, found) for found in self._store.experiments()]

    def trials(self, experiment: str, namespace: str | None = None) -> Sweep:
        """An experiment and its trials.

        Args:
            experiment: Its name, for the newest of that name. `name@instance` picks an earlier one.
            namespace: It is needed only if several namespaces have the name.
        """
        return trials.read_sweep(self._store, trials.find_experiment(self._store, experiment, namespace))

    def curves(self, experiment: str, namespace: str | None = None) -> "pandas.DataFrame":
        """A row for each trial, metric and epoch, with the columns `trial`, `metric`, `epoch` and `value`.

        An epoch is one report of that metric, counted from 1. Running and failed trials give what they have reported.

        Args:
            experiment: As for `trials`.
            namespace: As for `trials`.
        """
        rows = curves.rows(self._store, trials.find_experiment(self._store, experiment, namespace))
        return import_pandas().DataFrame(rows, columns=curves.COLUMNS).astype({"epoch": "int64", "value": "float64"})

    def trace(self, artifact: int | str | os.PathLike[str], *, reusers: bool = False) -> Trace:
        """Follow an artifact back to the trial, the pods and the data that made it.

        Args:
            artifact: Its id, or a path in or under it, or under a pushed model.
            reusers: Have each step list all who reused it, which takes longer the more there are.
        """
        return backward.trace(self._store, self._find(artifact), reusers)

    def _find(self, artifact: int | str | os.PathLike[str]) -> StoredArtifact:
        """On a cluster, a path within the project is in the pipeline's folder on the volume."""
        try:
            return backward.find_artifact(self._store, artifact)
        except NotFound:
            pipelines = [group.name for group in self._store.contexts_of_type(Context, names.PIPELINE)]
            paths = [
                f"{folder_of(volume, name)}/{os.path.relpath(str(artifact))}"
                for volume in self._volumes
                for name in pipelines
            ]
            found = {}
            for path in paths:
                with contextlib.suppress(NotFound):
                    found[path] = backward.find_artifact(self._store, path)
            if len(found) > 1:
                raise BadInput(f"Several pipelines serve there. Name one of: {listing(found)}.") from None
            if not found:
                raise
            return found.popitem()[1]

    def impact(
        self,
        artifact: int | str | os.PathLike[str] | None = None,
        *,
        pod: str | None = None,
        namespace: str | None = None,
    ) -> Impact:
        """All that depends on an artifact, a data or code file, or a pod's work, through reuse too.

        For a path or a pod, this reads each execution in the store once.

        Args:
            artifact: An artifact's id, or the path of an artifact, a data file or a Python file.
            pod: A pod's name, in place of `artifact`.
            namespace: The pod's namespace, if others have a pod of that name.
        """
        if pod is not None and artifact is None:
            return forward.of_pod(self._store, pod, namespace)
        if pod is not None or artifact in (None, ""):
            raise BadInput("Name an artifact's id or a path, or else a pod with --pod, and not both.")
        return forward.of_artifact(self._store, str(artifact))

    def why(self, run_or_trial: str, node: str, namespace: str | None = None) -> Why:
        """What had changed since a node was last computed, or whose result it reused.

        Args:
            run_or_trial: A run's id, or a trial's name.
            node: The node's id.
            namespace: It is needed only if several namespaces have a trial of that name.
        """
        return backward.why(self._store, run_or_trial, node, namespace)

    def compare(self, first: str, second: str, namespace: str | None = None) -> Comparison:
        """Two trials or runs, and the first step at which they part.

        Args:
            first: The name of one trial, or the id of a run.
            second: The other.
            namespace: It is needed only if several namespaces have a trial of either name.
        """
        return comparing.compare(
            self._store, *(trials.find_run_or_trial(self._store, name, namespace) for name in (first, second))
        )

    def report(
        self, experiment: str, output: str | os.PathLike[str] | None = None, namespace: str | None = None
    ) -> str:
        """An experiment as one HTML page that opens offline.

        Args:
            experiment: As for `trials`.
            output: A file to write the page to, as well as returning it.
            namespace: As for `trials`.
        """
        from kubeflow_adapter.render import report

        page = report.page(self._store, trials.find_experiment(self._store, experiment, namespace))
        if output is not None:
            write_text(os.fspath(output), page)
        return page

    def live_report(self, experiment: str, namespace: str | None = None, *, port: int = 0) -> "LiveReport":
        """Serve the report on loopback, and keep it current. It returns at once, with the page's `url`.

        It serves until `close()`, the end of a `with` block, or the end of this process. `wait()` blocks until then.

        Args:
            experiment: As for `trials`. A name alone follows the newest experiment of that name.
            namespace: As for `trials`.
            port: By default, a free one.
        """
        from kubeflow_adapter.render.following import Follower
        from kubeflow_adapter.render.live import LiveReport

        within = trials.find_experiment(self._store, experiment, namespace).namespace
        return LiveReport(Follower(self._store, lambda store: trials.find_experiment(store, experiment, within)), port)

    def export(
        self,
        experiment: str,
        mlflow: str | os.PathLike[str],
        namespace: str | None = None,
        *,
        mlflow_experiment: str | None = None,
        register: str | None = None,
    ) -> Export:
        """Write an experiment to MLflow, as a parent run with a child run for each trial.

        Exporting again updates those runs, and completes an export that was cut short. It needs the extra `mlflow`.

        Args:
            experiment: As for `trials`.
            mlflow: A tracking URI that the installed MLflow accepts.
            namespace: As for `trials`.
            mlflow_experiment: The MLflow experiment that gets the runs. By default, it has the experiment's name.
            register: A name under which to register the promoted trial's model, unless that has been done.
        """
        from kubeflow_adapter.render import mlflow as exporting

        found = trials.find_experiment(self._store, experiment, namespace)
        return exporting.export(self._store, found, os.fspath(mlflow), mlflow_experiment, register)
