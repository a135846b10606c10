"""`KubeflowDagRunner`, under the names of the runner that TFX removed."""

import dataclasses
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kubeflow_adapter.cluster.settings import Cluster
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import write_text
from kubeflow_adapter.pipeline import runners
from kubeflow_adapter.pipeline.setup import PipelineLike, Setup
from kubeflow_adapter.production.best_of import tuned
from kubeflow_adapter.store.location import StoreLike
from kubeflow_adapter.tfx_on_kfp.compiler import build
from kubeflow_adapter.tfx_on_kfp.planning import tasks_of
from kubeflow_adapter.values import from_fields


class KubeflowDagRunnerConfig:
    """How `KubeflowDagRunner` sets up the tasks.

    Args:
        pipeline_operator_funcs: Each is called with every KFP `PipelineTask`.
        tfx_image: Has kubeflow-adapter, TFX, and the pipeline's code in its working folder.
        kubeflow_metadata_config: A store URL or ML Metadata configuration. By default, the cluster's service.
        volumes: As in `Cluster`, as are `secrets` and `resources`.
        **pods: Any other field of `Cluster`. An option of TFX's own runner that has no meaning here is refused.
    """

    def __init__(
        self,
        pipeline_operator_funcs: Sequence[Callable[[Any], Any]] | None = None,
        tfx_image: str | None = None,
        kubeflow_metadata_config: StoreLike = None,
        *,
        volumes: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        resources: Mapping[str, Mapping[str, str]] | None = None,
        **pods: object,
    ) -> None:
        if not tfx_image:
            raise BadInput("No public image has your code, so tfx_image has no default. `init` writes a Dockerfile.")
        if unknown := sorted(set(pods) - {field.name for field in dataclasses.fields(Cluster)}):
            raise BadInput(f"{unknown[0]} means nothing under KFP v2. Remove it.")
        self.pipeline_operator_funcs = list(pipeline_operator_funcs or ())
        self.tfx_image, self.kubeflow_metadata_config = tfx_image, kubeflow_metadata_config
        self.cluster = from_fields(
            Cluster, pods, image=tfx_image, volumes=volumes or {}, secrets=secrets or {}, resources=resources or {}
        )


class KubeflowDagRunner:
    """Compiles a TFX pipeline for open-source KFP v2. It opens neither the store nor the root.

        config = KubeflowDagRunnerConfig(tfx_image="registry/penguins:1", volumes={"shared": "/mnt/shared"})
        KubeflowDagRunner(config=config).run("pipeline.py:create_pipeline", root="/mnt/shared/root")

    Args:
        output_dir: The folder to write to. By default, the working folder.
        output_filename: A `.yaml` file. By default it is named after the pipeline.
        config: The image, and how the tasks are set up.
        pod_labels_to_attach: Labels for each task's pod.
    """

    def __init__(
        self,
        output_dir: str | os.PathLike[str] | None = None,
        output_filename: str | None = None,
        config: KubeflowDagRunnerConfig | None = None,
        pod_labels_to_attach: Mapping[str, str] | None = None,
    ) -> None:
        self._folder, self._file = Path(output_dir or "."), output_filename
        self._config = config or KubeflowDagRunnerConfig()
        cluster = self._config.cluster
        self._cluster = dataclasses.replace(cluster, labels={**cluster.labels, **(pod_labels_to_attach or {})})
        self._exit_handler: Any = None
        if self._file and not self._file.endswith((".yaml", ".yml")):
            raise BadInput(f"KFP v2 takes YAML, not {self._file}. Name a .yaml file.")

    def set_exit_handler(self, exit_handler: Any) -> None:
        """Run `exit_handler`, a component or an unconnected node's id, after all others, even if one fails."""
        self._exit_handler = exit_handler

    def run(
        self,
        pipeline: PipelineLike,
        best_of: str | None = None,
        *,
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
    ) -> Path:
        """Write the YAML, and return its path.

        `pipeline`, `arguments`, `parameters`, `bind`, `store`, `root`, `env`, `until`, `cache`, `enable_cache`,
        `deploy_steps`, `reuse` and `allow` are as in `Setup`.
        `best_of` names an experiment, whose promoted or best trial gives the parameters their values.
        Given `file.py:name`, and not the `Pipeline` itself, a task that is reused never loads TensorFlow.
        """
        if runners.hand_over(pipeline):
            return self._folder / (self._file or "")
        store = store or self._config.kubeflow_metadata_config
        given = (arguments or {}, parameters or {}, bind or {}, store, root, env or {}, until, cache, enable_cache)
        setup = Setup(pipeline, *given, deploy_steps=deploy_steps, reuse=reuse, allow=allow)
        setup, warnings = tuned(setup.importable() if callable(pipeline) else setup, best_of, None)
        tasks = tasks_of(setup, self._cluster, self._exit_handler)
        compiled = build(tasks, self._cluster, setup.env, self._config.pipeline_operator_funcs)
        for warning in (*warnings, *compiled.warnings):
            logging.getLogger(__name__).warning("%s", warning)
        write_text(path := self._folder / (self._file or f"{tasks.plan.name}.yaml"), compiled.yaml)
        return path
