"""Record how a run was started, and read back how an experiment or a run was."""

import contextlib
import dataclasses
import getpass
import json
import os
import re
import socket
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter import redaction
from kubeflow_adapter.errors import BadInput, listing
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.pipeline.arguments import Typed, as_typed
from kubeflow_adapter.pipeline.binding import variables_of
from kubeflow_adapter.pipeline.env import without_credentials
from kubeflow_adapter.pipeline.reference import reference_to
from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.store import StoredExperiment, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.runs import WITHHELD, RunRecord
from kubeflow_adapter.values import digest, texts_in

_UNLIKE_A_SETTING = re.compile(r"[^\w./-]|[^\W_]{20}|.{80}")


@dataclass(frozen=True)
class PodSettings:
    """How a trial's pod was set up, so that `promote --image` can make one like it. Its fields are stored."""

    store: str  # The store's URL, as pods reach it.
    pod: dict[str, Any] = field(default_factory=dict)  # The Job, without its variables' values, which may be passwords.
    primary: str = ""  # The name of the container that runs the pipeline.
    dropped: list[str] = field(default_factory=list)  # The variables whose values were left out.


@dataclass(frozen=True)
class RecordedSetup:
    """What a run, or an experiment's trials, ran with."""

    setup: Setup
    env_digests: Mapping[str, str] = field(default_factory=dict)
    pods: PodSettings | None = None
    working_folder: str = ""  # It is empty for a sweep in pods.

    @classmethod
    def of(cls, store: Store, experiment: StoredExperiment) -> "RecordedSetup | None":
        """None for a workload of the user's own, which records none."""
        note = store.note(notes.setup(experiment.id))
        if note is None:
            return None
        pods = PodSettings(**note["job"]) if note.get("job") else None
        return cls(Setup.from_record(note), note.get("env_digests", {}), pods, note.get("working_folder", ""))

    @classmethod
    def of_run(cls, store: Store, pipeline: str, run_id: str, with_values: bool = True) -> "RecordedSetup | None":
        """`with_values`, its parameters include those that a trial or a KFP run was given."""
        record = RunRecord.of(store, pipeline, run_id)
        if record is None or record.setup is None:
            return None
        setup = Setup.from_record(record.setup)
        if with_values:
            setup = dataclasses.replace(setup, parameters={**record.parameters, **setup.parameters})
        return cls(setup, record.env_digests, None, record.working_folder)

    def under(self, given: Setup) -> Setup:
        """What is given now, with the recorded values wherever it is silent."""
        then = self.setup
        return dataclasses.replace(
            given,
            arguments={**with_secrets(then.arguments, given), **given.arguments},
            parameters={**with_secrets(then.parameters, given), **given.parameters},
            bind={**then.bind, **given.bind},
            root=given.root or then.root,
            enable_cache=given.enable_cache or (then.enable_cache and given.cache),
            name=given.name or then.name,
            tuned_by=given.tuned_by or then.tuned_by,
            on_host=given.on_host or then.on_host,
            mounts={**then.mounts, **given.mounts},
        )

    def check_secrets(self, given: Setup, but_for: Collection[str] = ()) -> None:
        """Their values are never stored, so they have to be given again, `but_for` these variables."""
        if lacking := [name for name in self.env_digests if name not in {*given.env, *os.environ, *but_for}]:
            options = " ".join(f"--env {name}=VALUE" for name in lacking)
            raise BadInput(f"It ran with {listing(lacking)}, and values are never stored", fix=f"Give {options} again.")
        setup = self.under(given)
        for option, values in (("--param", setup.parameters), ("--arg", setup.arguments)):
            for name, value in values.items():
                if secret := redaction.lacking_in(value):
                    raise BadInput(
                        f"{name} had {secret}, which is never stored", fix=f"Give {option} {name}=VALUE again."
                    )


def with_secrets(values: Mapping[str, Any], given: Setup) -> dict[str, Any]:
    """Recorded values, with the secrets that are given now."""
    with (
        env.applied(given.env),
        redaction.hiding(given.env, texts_in([*given.parameters.values(), *given.arguments.values()])),
    ):
        whole = redaction.revealed(values)
    return {name: Typed(whole[name]) if isinstance(value, Typed) else whole[name] for name, value in values.items()}


def stored_form(setup: Setup) -> dict[str, Any]:
    record = setup.record()
    return record | {name: redaction.hidden(record[name]) for name in ("arguments", "parameters")}


def env_digests_of(setup: Setup) -> dict[str, str]:
    return {name: digest(name, value) for name, value in without_credentials(setup.env).items()}


def record_run(run: Run) -> None:
    setup = dataclasses.replace(run.setup, pipeline=reference_to(run.setup.pipeline) or run.setup.pipeline)
    record = RunRecord(None, {}, {}, env_digests_of(setup), os.getcwd(), _user(), time.time(), run.restores)
    defaults = {name: variable.default for name, variable in variables_of(run.front_end.plan).items()}
    record = dataclasses.replace(record, folder=run.plan.folder, defaults=redaction.hidden(defaults))
    arguments = _without_secrets(run.front_end.plan.argument_defaults)
    record = dataclasses.replace(record, argument_defaults=arguments, source=_record_source(run))
    run.store.note_home(run.plan.root)
    with contextlib.suppress(BadInput):  # From Python, an argument may be an object that cannot be stored.
        fixed = {name: value for name, value in setup.parameters.items() if name not in run.values}
        record = dataclasses.replace(
            record,
            setup=stored_form(dataclasses.replace(setup, root=run.plan.root, parameters=fixed)),
            parameters=_as_stored({**fixed, **run.values}),
            arguments=_as_stored(setup.arguments),
        )
    record.write(run.store, run.plan.name, run.run_id)
    if run.rules.touches_production and isinstance(setup.pipeline, str):
        run.store.revise_note(notes.last_production_run(setup.pipeline), [run.plan.name, run.run_id])
        if setup.volumes is not None:
            run.store.revise_note(notes.last_run_in_a_pod(run.plan.name), [run.plan.name, run.run_id])


def record_task(run: Run, own_parameters: Collection[str]) -> None:
    """Each task of a KFP run is told only the values that its own node takes, and adds those to the record."""
    if run.store.note(notes.run_record(run.plan.name, run.run_id)) is None:
        record_run(dataclasses.replace(run, values=run.setup.parameters))
    if values := _as_stored({name: value for name, value in run.setup.parameters.items() if name in own_parameters}):
        run.store.append_note(notes.values_of_tasks(run.plan.name, run.run_id), values)


def _record_source(run: Run) -> str:
    """Returns the digest of the run's code. Only the first run of that code has to read its literals."""
    nodes = [node for node in run.plan.nodes if node.code.entries]
    code = digest({node.id: node.code.entries for node in nodes})
    if run.store.note(subject := notes.values_in_source(code)) is None:
        found = {f"{n.id}.{name}": value for n in nodes for name, value in run.front_end.literals_of(n).items()}
        run.store.write_note(subject, _without_secrets(found))
    return code


def _without_secrets(written: Mapping[str, Any]) -> dict[str, Any]:
    """Nobody gave us these, and nothing marks the secrets among them. So a text has to look like a setting."""

    def may_be_secret(name: str, text: str) -> bool:
        is_login = re.search(r"(?i)auth|login", name)
        return bool(is_login or _UNLIKE_A_SETTING.search(text)) or redaction.may_be_secret(name.split(".", 1)[-1], text)

    plain = {name: json.loads(json.dumps(value, default=repr)) for name, value in written.items()}
    return {n: WITHHELD if any(may_be_secret(n, text) for text in texts_in(v) if text) else v for n, v in plain.items()}


def _as_stored(values: Mapping[str, object]) -> dict[str, str]:
    return {name: redaction.hidden(as_typed(value)) for name, value in values.items()}


def _user() -> str:
    try:
        return f"{getpass.getuser()}@{socket.gethostname()}"
    except (KeyError, OSError):  # A pod's uid may have no name.
        return f"uid {os.getuid()} on {socket.gethostname()}"
