"""`init`: a working example, or a first Experiment for a pipeline that exists."""

from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from kubeflow_adapter import frontends
from kubeflow_adapter.errors import BadInput, listing, suggest
from kubeflow_adapter.files import write_text
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.sweep.scaffold import image
from kubeflow_adapter.sweep.scaffold.first_experiment import first_experiment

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
    folder = Path(folder)
    if pipeline is None:
        files = dict(_texts_in(resources.files("kubeflow_adapter.examples") / example))
        # Every example pushes its models to this folder.
        footprint = image.Footprint(written=frozenset({folder.resolve() / "serving"}))
        is_plain = example in ("kfp", "wine")
    else:
        with frontends.load(pipeline) as loaded:
            told = "".join(f"# Note that {' '.join(line.split())}.\n" for line in loaded.own.lines)
            files = {"experiment.yaml": told + first_experiment(loaded)}
            footprint, is_plain = image.footprint_of(loaded), loaded.plan.dialect.runs_on_kfp
    files |= image.files_for(folder, footprint, keep_dockerfile=pipeline is not None, light=is_plain)
    return _write(folder, files)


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
