"""`Setup`: which pipeline, and how it is to be run. Every command that takes a PIPELINE starts from one."""

import dataclasses
import math
import os
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.experiment.objective import Assignment, Objective
from kubeflow_adapter.pipeline import arguments as conversions, env as environments
from kubeflow_adapter.pipeline.reference import Pickled, is_file, reference_to, split
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.values import digest, from_fields, seconds_in

_VALUES = ("arguments", "parameters")


class _TfxPipeline(Protocol):
    @property
    def components(self) -> Sequence[object]: ...


PipelineLike = str | Callable[..., object] | _TfxPipeline | Sequence[object]
"""`file.py:name`, `module:name`, `file.py` or `file.yaml`. Or else a pipeline, its factory, or TFX's components."""


@dataclass(frozen=True)
class Setup:
    """Which pipeline to run, and how. It is made once from the command line or from Python, and passed on whole.

    Attributes:
        pipeline: `file.py:name`, `module:name`, `file.py`, a notebook, or a `file.yaml` that KFP compiled. On one
            machine, also a TFX `Pipeline`, a `@dsl.pipeline`, or a factory of either.
        arguments: The arguments for the function that makes the pipeline.
        parameters: Values for RuntimeParameters, paths and the factory's arguments, the same in every trial.
        bind: Short names, each for a path or for several.
        store: A URL, path or ML Metadata configuration, in place of the pipeline's own.
        root: A folder for outputs, in place of the pipeline's own.
        env: Variables for every step. They are part of its key, and stored only as digests.
        until: Run only this node and its ancestors.
        cache: False computes every step.
        enable_cache: True turns the cache on for a pipeline that leaves it off.
        name: A name for the pipeline, in place of its own. A sweep sets it, in case its own has the time in it.
        pinned: Values in place of the pipeline's own, by path. A sweep sets those that differ at each load.
        tuned_by: The `experiment` and the `trial` that `parameters` were taken from. `--best-of` sets it.
        deploy_steps: Steps to treat as if they were declared to have side effects, so that they wait for `promote`.
        reuse: Sources whose stored results are trusted, as `fetch` for good or `fetch=12h` for that long.
        forced: For each step that a sweep is to compute once more, the time before which no result counts.
        allow: Steps that trials run, and that may write where they like.
        metrics: Those of the Experiment that it is loaded for. A sweep sets this and the next two.
        searched: The names of that Experiment's parameters.
        reach: For each of those that is an argument of the factory, the steps that it was seen to change.
        on_host: Run the commands of container components on this machine, without their images.
        mounts: By the name of an existing claim, a Secret or a ConfigMap, the folder that stands in for it.
        formats: How the Experiment's collector reads printed metrics. A sweep sets it.
        reached: The steps that the Experiment's parameters reach. A repeat sets it, since it may give them no values.
        volumes: In the pod of a promotion or a rollback, the paths that outlast it.
        kept_in: In such a pod, the image's working folder, and the folder on a volume that stands in for it.
    """

    pipeline: Any
    arguments: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    bind: Mapping[str, str | Sequence[str]] = field(default_factory=dict)
    store: Any = field(default=None, repr=False)
    root: str | os.PathLike[str] | None = None
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    until: str | None = None
    cache: bool = True
    enable_cache: bool = False
    name: str | None = None
    pinned: Mapping[str, Any] = field(default_factory=dict)
    tuned_by: Mapping[str, str] | None = None
    deploy_steps: Sequence[str] = ()
    reuse: Sequence[str] = ()
    forced: Mapping[str, float] = field(default_factory=dict)
    allow: Sequence[str] = ()
    metrics: Sequence[str] = ()
    searched: Sequence[str] = ()
    reach: Mapping[str, Sequence[str]] = field(default_factory=dict)
    on_host: bool = False
    mounts: Mapping[str, str | os.PathLike[str]] = field(default_factory=dict)
    formats: Sequence[str] = ()
    reached: Sequence[str] = ()
    volumes: Sequence[str] | None = None
    kept_in: tuple[str, str] | None = None

    def __post_init__(self) -> None:
        if self.enable_cache and not self.cache:
            raise BadInput("The cache is turned both on and off. Keep one of --cache and --no-cache.")
        object.__setattr__(self, "env", environments.checked(self.env))
        for name in ("deploy_steps", "allow"):
            steps = getattr(self, name)
            object.__setattr__(self, name, sorted({steps} if isinstance(steps, str) else set(steps)))
        if both := [step for step in self.allow if step in self.deploy_steps]:
            raise BadInput(f"--deploy keeps {both[0]} out of trials, and --allow lets it in. Keep one of them.")
        object.__setattr__(self, "reuse", [self.reuse] if isinstance(self.reuse, str) else list(self.reuse))
        folders = {name: os.path.abspath(os.path.expanduser(folder)) for name, folder in self.mounts.items()}
        object.__setattr__(self, "mounts", folders)
        if self.max_ages and not self.cache:
            raise BadInput("--reuse trusts the cache, and --no-cache turns it off. Keep one of them.")

    @property
    def max_ages(self) -> dict[str, float]:
        """What `reuse` says, in seconds."""
        entries = (entry.partition("=") for entry in self.reuse)
        return {step.strip(): seconds_in(age) if has_age else math.inf for step, has_age, age in entries}

    @property
    def aliases(self) -> dict[str, Sequence[str]]:
        return {name: [paths] if isinstance(paths, str) else list(paths) for name, paths in self.bind.items()}

    @property
    def arguments_digest(self) -> str:
        try:
            return digest(conversions.recordable(self.arguments))
        except BadInput:  # An argument that cannot be stored cannot be compared, so it counts as changed.
            return secrets.token_hex(16)

    def as_kept(self, path: str) -> str:
        """Where a path of the image's working folder is to be written. Any other is given back."""
        image, volume = self.kept_in or ("", "")
        return volume + path.removeprefix(image) if image and (path + "/").startswith(image + "/") else path

    def targets_of(self, parameter: str) -> Sequence[str]:
        return self.aliases.get(parameter, [parameter])

    def with_arguments(self, names: Collection[str]) -> "Setup":
        """The same, with the values that `parameters` has for these arguments of the factory among the `arguments`."""
        passed = {
            target: conversions.Typed(value) if isinstance(value, str) else value
            for name, value in self.parameters.items()
            for target in self.targets_of(name)
            if target in names
        }
        return dataclasses.replace(self, arguments={**self.arguments, **passed})

    def scored_by(self, objective: Objective | None, searched: Iterable[str]) -> "Setup":
        metrics, formats = (objective.metrics, objective.formats) if objective else ([], [])
        return dataclasses.replace(self, metrics=metrics, formats=formats, searched=list(searched))

    def for_trial(self, assignment: Assignment) -> "Setup":
        scored = self.scored_by(assignment.objective, assignment.parameters)
        return dataclasses.replace(scored, reached=assignment.repeat.steps if assignment.repeat else ())

    def store_location(self, own_store: Any) -> Location:
        """The store to use, given the one that the pipeline itself names, if any."""
        return Location.for_pipeline(self.store, own_store)

    def importable(self) -> "Setup":
        """The same, with a reference that any process with the source can load."""
        reference = reference_to(self.pipeline) or self.pipeline
        if not isinstance(reference, str):
            raise BadInput("Pods load this pipeline from a file, so name it: 'FILE.py:NAME' or 'MODULE:NAME'.")
        split(reference)
        return self._plain(reference)

    def for_other_processes(self) -> "Setup":
        """Like `importable`, but a snapshot will do."""
        return self._plain(self.pipeline) if isinstance(self.pipeline, Pickled) else self.importable()

    def for_pods(self, folder: str) -> "Setup":
        """The same, with its file named as a pod finds it. `folder` is "/" for source on a shared volume."""
        where, name = split(self.pipeline)
        if folder != "/" and is_file(where) and not os.path.relpath(where).startswith(".."):
            where = os.path.relpath(where)
        elif is_file(where):
            where = os.path.abspath(where)
        return dataclasses.replace(self, pipeline=f"{where}:{name}" if name else where)

    def record(self) -> dict[str, Any]:
        """What a pod or a later command needs of it, as JSON. It lacks the store and `env`, which may hold secrets."""
        # Fields that format 1 lacks are left out unless they are set, so that a manifest stays as it was.
        added = ("enable_cache", "name", "tuned_by", "deploy_steps", "reuse", "allow", "reach", "on_host", "mounts")
        newer = {name: value for name in added if (value := getattr(self, name))}
        return newer | {
            "pipeline": self.pipeline if isinstance(self.pipeline, str) else None,
            "arguments": conversions.recordable(self.arguments),
            "parameters": conversions.recordable(self.parameters),
            "bind": self.aliases,
            "root": os.fspath(self.root) if self.root else None,
            "until": self.until,
            "cache": self.cache,
        }

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Setup":
        return from_fields(cls, record, **{name: conversions.restored(record[name]) for name in _VALUES})

    def _plain(self, pipeline: str | Pickled) -> "Setup":
        """With values that pickle, and that are the same in each process."""
        values = {name: conversions.restored(conversions.recordable(getattr(self, name))) for name in _VALUES}
        store, root = self.store and Location.of(self.store), os.fspath(self.root) if self.root else None
        return dataclasses.replace(self, pipeline=pipeline, bind=self.aliases, store=store, root=root, **values)
