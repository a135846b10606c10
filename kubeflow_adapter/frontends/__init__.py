"""Load a pipeline with the front end for its kind. `runtime/front_end.py` has the contract that each one keeps."""

import contextlib
import dataclasses
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from kubeflow_adapter.code_digest import Sources
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.frontends import factories, importing, pickling
from kubeflow_adapter.frontends.kfp import spec as kfp_spec
from kubeflow_adapter.frontends.scripts.inputs import Launch
from kubeflow_adapter.pipeline.binding import variables_of
from kubeflow_adapter.pipeline.reference import Pickled, is_compiled, is_file, reference_to, split
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.runtime import loaded
from kubeflow_adapter.runtime.front_end import Load
from kubeflow_adapter.store.client import Store

_HAS_VARIABLES = re.compile(rb"RuntimeParameter|@(\w+\.)*pipeline\b")


def load(
    setup: Setup, files: Mapping[str, bytes] | None = None, searched: Mapping[str, str] | None = None
) -> contextlib.AbstractContextManager[loaded.LoadedPipeline]:
    """Load the setup's pipeline for the length of a block.

    Args:
        files: Contents to use for the user's source files, in place of what is on disk now.
        searched: A trial's values, some of which may be arguments of the pipeline's factory.
    """
    from kubeflow_adapter.frontends.kfp import lean  # noqa: F401

    return loaded.loading(setup, _load, files, searched)


def compiled(setup: Setup) -> str:
    """A plain KFP pipeline's own YAML, with the setup's values built in."""
    from kubeflow_adapter.frontends.kfp.compiling import yaml_of

    with load(setup) as found:
        return yaml_of(found)


def sendable(setup: Setup) -> Setup:
    """The same, in a form that another process on this machine can load, even if no file defines the pipeline."""
    if not (isinstance(setup.pipeline, str) or reference_to(setup.pipeline)):
        value = kfp_spec.of_object(setup.pipeline) if kfp_spec.is_pipeline(setup.pipeline) else setup.pipeline
        setup = dataclasses.replace(setup, pipeline=pickling.pickled(value, os.getcwd()))
    return setup.for_other_processes()


def seems_plain_kfp(setup: Setup) -> bool:
    """A guess, made without importing anything. It may decide only what to import ahead of time."""
    if isinstance(setup.pipeline, Pickled):
        return b"tfx" not in setup.pipeline.content
    where, _ = split(setup.pipeline)
    text = Sources().peek(where) if is_file(where) else b""
    return is_compiled(where) or (b"kfp" in text and b"tfx" not in text)


def _load(setup: Setup, sources: Sources) -> Load:
    found = importing.find(setup.pipeline, sources)
    if isinstance(found.value, Launch) or kfp_spec.is_pipeline(found.value):
        return _kfp_load(found, found.value, setup, setup.arguments)
    accepted = factories.bindings(found.value)
    named = {target for name in setup.parameters for target in setup.targets_of(name)} & accepted.keys()
    needed = named.intersection(factories.required(found.value)).difference(setup.arguments)
    # A variable wins over an argument of its name, and only the pipeline can tell us which variables it has.
    may_have_variables = not found.ran_here or any(map(_HAS_VARIABLES.search, sources.files.values()))
    passed = needed if may_have_variables else named
    made = _made_by(found, setup, passed)
    if passed != (settled := needed | named.difference(variables_of(made.front_end.plan))):
        made = _made_by(found, setup, settled)
    return dataclasses.replace(made, arguments=accepted, passed=settled)


def _made_by(found: importing.Found, setup: Setup, parameters_to_pass: Collection[str]) -> Load:
    value = found.pipeline(setup.with_arguments(parameters_to_pass).arguments)
    if kfp_spec.is_pipeline(value):
        return _kfp_load(found, value, setup, {})
    # TFX is imported only now, because the file may set variables that TensorFlow reads on import.
    if "tfx" in sys.modules:
        from kubeflow_adapter.frontends.tfx import compiler

        if pipeline := compiler.as_pipeline(value, found.default_name):
            return Load(compiler.front_end_of(pipeline, found.folder, setup, found.sources), found.ran_here)
    raise BadInput(
        f"{found.label} gives a {type(value).__name__}. "
        "Name a @dsl.pipeline, a TFX Pipeline, a list of components, or a function that returns one."
    )


def _kfp_load(found: importing.Found, pipeline: object, setup: Setup, arguments: Mapping[str, Any]) -> Load:
    from kubeflow_adapter.frontends.kfp.front_end import front_end_of

    if isinstance(pipeline, Launch):
        launch = pipeline
    else:
        launch = found.script.launch_of(pipeline) if found.script else Launch(kfp_spec.of_object(pipeline), found.label)
    own = launch.own_values({*arguments, *(target for name in setup.parameters for target in setup.targets_of(name))})
    defaults = {**own.values, **arguments}
    front_end = front_end_of(launch.spec, found.label, found.folder, setup, found.sources, defaults)
    return Load(front_end, found.ran_here, own=own)


Found = TypeVar("Found")


def in_store_of(given: Setup, find: Callable[[Store], Found]) -> tuple[Store, Found]:
    """Look in the store that is given or was last used here, and then in the one that the pipeline names."""
    try:
        store = Store.open(given.store, create=False)
        return store, find(store)
    except BadInput as first:
        if given.store:
            raise
        try:
            with load(given) as found:
                location = found.store_location
        except BadInput:
            raise first from None
    store = Store.open(location, create=False)
    return store, find(store)
