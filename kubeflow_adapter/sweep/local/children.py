"""Look a pipeline over, in a child of a local sweep's fork server."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from kubeflow_adapter import frontends, redaction
from kubeflow_adapter.errors import AdapterError, BadInput
from kubeflow_adapter.experiment.space import sample
from kubeflow_adapter.experiment.spec import Experiment
from kubeflow_adapter.pipeline import deploy_steps, env, git
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.processes import forking
from kubeflow_adapter.processes.forking import Parent
from kubeflow_adapter.runtime import isolation
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.runtime.preflight import check_places
from kubeflow_adapter.store import Parts
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.sweep import preview
from kubeflow_adapter.sweep.preview import format_1
from kubeflow_adapter.sweep.preview.reloading import Snapshot, Variation

_READ_ON_IMPORT = ("TF_", "KERAS_", "CUDA_", "XLA_", "OMP_", "MKL_", "OPENBLAS_")


@dataclass(frozen=True)
class Inspection:
    """What loading the pipeline showed, before any trial began."""

    preview: preview.Preview
    snapshot: Snapshot
    location: Location
    folder: str
    starting_point: Parts
    format_1_point: Parts  # The same, for comparing with a sweep that the first release began.
    loaded_files: Parts  # The digests of the files that loading read.
    files: Mapping[str, bytes]  # The user's sources, which every trial will run as they are now.
    is_safe_to_fork: bool  # False if loading starts threads, so that each step has to load the pipeline again.
    is_steady: bool  # Whether two loads gave the same.
    gpus: str | None  # Those that the user has listed, in the environment or in the pipeline's file.
    commit: str
    frameworks: Sequence[str]  # Those that its steps will import.


@dataclass(frozen=True)
class Imported:
    """What a child had to import, which the server can import once for all later children."""

    modules: Sequence[str]
    variables: Mapping[str, str]  # Those that the pipeline's file sets, and that libraries read on import.


def answer(parent: Parent, question: Callable[..., object], setup: Setup, *more: object) -> None:
    """Sends `Imported`, and then what the question gives, or its error."""
    newest, variables = forking.newest_module(), dict(os.environ)
    try:
        outcome = question(setup, *more)
    except AdapterError as error:
        outcome = type(error)(redaction.scrubbed(str(error), setup.env))
    changed = {n: v for n, v in os.environ.items() if n.startswith(_READ_ON_IMPORT) and variables.get(n) != v}
    parent.line.send(Imported(forking.frameworks_imported_since(newest), changed))
    parent.line.send(outcome)


def inspect(setup: Setup, experiment: Experiment, variation: Variation, dry_run: bool) -> Inspection:
    with frontends.load(setup, searched=sample(experiment)) as loaded:
        shown, location = preview.preview(loaded, experiment, variation), loaded.store_location
        if location.kind == "memory":
            raise BadInput("Trials are separate processes, and cannot share an in-memory store. Give a --store.")
        check_places(loaded.plan, (node for node in loaded.plan.nodes if node.id not in shown.on_promote))
        if server := isolation.forked_if_safe(loaded):
            server.close()
        is_new = location.kind == "sqlite" and not location.path.exists()
        store = Store.open(":memory:" if dry_run or is_new else location)
        snapshot = Snapshot.of(loaded)  # Without the store's marks, as are the snapshots that it is compared with.
        is_file = location.kind == "sqlite" and not is_new  # A dry run reads that, but contacts no server.
        existing = Store.open(location, create=False) if dry_run and is_file else store
        existing.homes.check_root(loaded.plan.root)
        if _take_marks(loaded, existing):
            shown = preview.preview(loaded, experiment, variation)
        may_be_old = format_1.began_any(store, experiment.metadata.name)
        variants_files = {
            path: text for snapshot in variation.variants.values() for path, text in snapshot.files.items()
        }
        return Inspection(
            shown,
            snapshot,
            location,
            loaded.plan.folder,
            preview.with_variation(preview.starting_point(loaded, experiment, store), variation),
            preview.starting_point(loaded, experiment, store, as_in_format_1=True) if may_be_old else {},
            loaded.loading.contents(store),
            variants_files | loaded.front_end.sources.files,
            is_safe_to_fork=server is not None,
            is_steady=not (variation.pins or variation.unsteady),
            gpus=os.environ.get(env.GPUS),
            commit=git.state_of(loaded.plan.folder, loaded.front_end.sources.files),
            frameworks=[] if dry_run else [module for node in loaded.digested for module in node.code.frameworks],
        )


def _take_marks(loaded: LoadedPipeline, store: Store) -> bool:
    """Mark the deploy steps that only the store remembers, as each trial will. False if there are none."""
    marked = loaded.plan if loaded.setup.deploy_steps else deploy_steps.with_remembered_marks(store, loaded.plan)
    are_new = marked.held_back().keys() != loaded.plan.held_back().keys()
    loaded.front_end.plan = marked
    return are_new
