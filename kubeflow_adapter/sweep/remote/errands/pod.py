"""What an errand's pod runs."""

import contextlib
import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.cluster.carried import values_in_pod
from kubeflow_adapter.errors import AdapterError, BadInput, ServiceAway
from kubeflow_adapter.files import is_within
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.lineage import logs
from kubeflow_adapter.pipeline import reference
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.production import cleanup, promotion, rollback
from kubeflow_adapter.production.deployment import Terms
from kubeflow_adapter.results import Answer, RunResult
from kubeflow_adapter.runtime.run import Observer, RunFailed
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.names import STATE_FOLDER_NAME
from kubeflow_adapter.sweep.remote.errands import CLEAN_UP, PROMOTE, READ_LOGS, Errand
from kubeflow_adapter.values import with_texts


def run_errand(observer: Observer) -> None:
    errand = Errand.from_environment()
    store, variables = Store.open(errand.store, create=False), values_in_pod(errand.env)
    if store.note(notes.errand(errand.name)) is None:
        raise BadInput(f"Here, {errand.store} is not the store that the command was given", fix="Check KUBECONFIG.")

    def answer(**said: Any) -> None:
        store.revise_note(notes.errand(errand.name), with_texts(said, lambda text: redaction.scrubbed(text, variables)))

    try:
        answer(result=_carry_out(errand, variables, observer).to_json())
    except RunFailed as failed:
        answer(result=failed.result.to_json(), error=str(failed))
        raise
    except AdapterError as error:
        if not isinstance(error, ServiceAway):
            answer(error=str(error), is_refusal=isinstance(error, BadInput))
        raise


def _carry_out(errand: Errand, variables: dict[str, str], observer: Observer) -> Answer:
    asked, namespace = errand.arguments, Identity.from_environment().namespace
    if errand.do == READ_LOGS:
        sys.stdout.buffer.write(logs.read([logs.Part(**part) for part in asked["parts"]]).encode())
        return RunResult("", [])
    if errand.do == CLEAN_UP:
        return cleanup.clean_up(errand.store, namespace, **asked)
    project = reference.folder_of(errand.setup["pipeline"])  # It refuses an image that lacks the pipeline.
    given = {"store": errand.store, "env": variables, "volumes": errand.mounts}
    setup = dataclasses.replace(Setup.from_record(errand.setup), **given)  # type: ignore[arg-type]
    if errand.kept_in and not is_within(os.getcwd(), errand.mounts) and os.getcwd() != "/":
        setup = dataclasses.replace(setup.for_pods("/"), kept_in=(os.getcwd(), errand.kept_in))
        _mirror(Path.cwd(), Path(errand.kept_in))
        sys.path.append(project)
        os.chdir(errand.kept_in)
    if errand.do == PROMOTE:
        terms = Terms(asked["is_chosen"], asked["anyway"])
        return promotion.promote_trial(setup, asked["experiment"], asked["trial"], namespace, observer, terms)
    return rollback.roll_back(setup, asked["to"], namespace, observer)


def _mirror(image: Path, kept: Path) -> None:
    """Make a working folder that outlasts the pod. It shows the image's files as links, and keeps what steps write."""
    for link in [path for path in kept.rglob("*") if path.is_symlink() and path.readlink().is_relative_to(image)]:
        if not link.exists():
            link.unlink()
    for folder, inner, files in os.walk(image):
        inner[:] = [name for name in inner if name not in (".git", "__pycache__", STATE_FOLDER_NAME)]
        inner[:] = [name for name in inner if not os.path.ismount(Path(folder, name))]
        (there := kept / Path(folder).relative_to(image)).mkdir(parents=True, exist_ok=True)
        for name in [*files, *(name for name in inner if Path(folder, name).is_symlink())]:
            with contextlib.suppress(FileExistsError):
                (there / name).symlink_to(Path(folder, name))
