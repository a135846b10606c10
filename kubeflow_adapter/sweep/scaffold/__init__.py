"""`init`: a working example, or a first Experiment for a pipeline that exists."""

import dataclasses
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from kubeflow_adapter import frontends
from kubeflow_adapter.errors import BadInput, listing, suggest
from kubeflow_adapter.experiment import spec
from kubeflow_adapter.experiment.space import sample
from kubeflow_adapter.files import write_text
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.sweep import preview, samplers
from kubeflow_adapter.sweep.preview.reloading import Variation
from kubeflow_adapter.sweep.scaffold import image
from kubeflow_adapter.sweep.scaffold.first_experiment import Draft, first_experiment

EXAMPLES = ("kfp", "penguins", "tiny", "wine")


def init(folder: str | Path, example: str = "penguins", *, pipeline: Setup | None = None) -> list[Path]:
    """Write the files to start from, and return their paths. It overwrites none.

    Args:
        folder: Where to write them.
        example: `kfp` or `wine`, which need no TFX, or `penguins` or `tiny`.
        pipeline: Write an Experiment for this pipeline, in place of an example.
    """
    if example not in EXAMPLES:
        raise BadInput(f"There is no example {example}. {suggest(example, EXAMPLES)}")
    if pipeline is not None:
        return init_from(folder, pipeline)[0]
    folder = Path(folder)
    files = dict(_texts_in(resources.files("kubeflow_adapter.examples") / example))
    # Every example pushes its models to this folder, and the plain ones install this package.
    footprint = image.Footprint(written=frozenset({folder.resolve() / "serving"}), packages=frozenset({"scikit-learn"}))
    return _write(
        folder, files | image.files_for(folder, footprint, keep_dockerfile=False, light=example in ("kfp", "wine"))
    )


def init_from(folder: str | Path, setup: Setup) -> tuple[list[Path], Draft]:
    """Like `init` for a pipeline. The draft tells what is left to do before a sweep can start."""
    folder = Path(folder)
    with frontends.load(setup) as loaded:
        draft = first_experiment(loaded)
        footprint, is_plain = image.footprint_of(loaded), loaded.plan.dialect.runs_on_kfp
    files = {"experiment.yaml": draft.text} | image.files_for(folder, footprint, keep_dockerfile=True, light=is_plain)
    written = _write(folder, files)
    return written, draft if draft.to_do else dataclasses.replace(draft, to_do=_refusals(setup, draft, written[0]))


def _refusals(setup: Setup, draft: Draft, file: Path) -> list[str]:
    """What a sweep would say, as of a missing input or a step that deploys."""
    fixed = {name: value for name, value in setup.parameters.items() if name not in draft.searched}
    setup = dataclasses.replace(setup, parameters=fixed, enable_cache=setup.enable_cache or draft.needs_cache)
    try:
        experiment = samplers.checked(*spec.document_of(file), False)
        with frontends.load(preview.for_experiment(setup, experiment), searched=sample(experiment)) as loaded:
            preview.preview(loaded, experiment, Variation())
    except BadInput as refusal:
        return [str(refusal)]
    return []


def _write(folder: Path, files: Mapping[str, str]) -> list[Path]:
    if taken := [name for name in files if (folder / name).exists()]:
        raise BadInput(f"{folder} already has {listing(taken)}. Choose another folder.")
    for name, text in files.items():
        write_text(folder / name, text)
    return [folder / name for name in files]


def _texts_in(folder: Any, prefix: str = "") -> Iterator[tuple[str, str]]:
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.name == "data":
            yield from _texts_in(entry, "data/")
        elif entry.is_file():
            yield prefix + entry.name, entry.read_text(encoding="utf-8")
