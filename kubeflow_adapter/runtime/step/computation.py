"""Compute one step, and check afterwards that what it read is still what its key says."""

import contextlib
import dataclasses
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing.connection import Connection

from kubeflow_adapter import redaction
from kubeflow_adapter.cache import contents, freshness, key, reuse
from kubeflow_adapter.cache.external_data import ExternalData
from kubeflow_adapter.cache.outputs import inventory
from kubeflow_adapter.cache.watching.findings import Findings, findings_of
from kubeflow_adapter.cache.watching.step import Observation
from kubeflow_adapter.errors import AdapterError, Harmful
from kubeflow_adapter.files import (
    absolute,
    exists,
    file_system_for,
    is_closed,
    is_staged,
    is_within,
    names_files,
    staging,
    upload_if_possible,
)
from kubeflow_adapter.files.local import DISK_FAULTS, disk_fault_in
from kubeflow_adapter.files.overlay import layers
from kubeflow_adapter.files.overlay.mounts import is_virtual
from kubeflow_adapter.files.overlay.policy import Policy
from kubeflow_adapter.files.overlay.privacy import Privacy
from kubeflow_adapter.files.overlay.view import View
from kubeflow_adapter.katib.collectors import DB_MANAGER
from kubeflow_adapter.lineage import logs
from kubeflow_adapter.pipeline import Node, Role, env
from kubeflow_adapter.pipeline.scoring import counts_for
from kubeflow_adapter.processes import debugger
from kubeflow_adapter.processes.debugger import Debugging
from kubeflow_adapter.processes.reports import Reports
from kubeflow_adapter.processes.signals import Stopped
from kubeflow_adapter.processes.step_output import StepOutput
from kubeflow_adapter.results import commands
from kubeflow_adapter.results.text import short_path
from kubeflow_adapter.runtime.front_end import Produced, StepRequest
from kubeflow_adapter.runtime.inputs import data_of
from kubeflow_adapter.runtime.isolation import InThisProcess
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.safety import bucket_paths, private_files, shared_volumes
from kubeflow_adapter.runtime.sharing import refuse_changes
from kubeflow_adapter.runtime.step import leftovers
from kubeflow_adapter.runtime.step.attempt import Attempt, Result
from kubeflow_adapter.runtime.step.early_stopping import Pruner
from kubeflow_adapter.runtime.step_process import StepProcess
from kubeflow_adapter.store import Artifacts, Dependencies, StoredArtifact, all_of
from kubeflow_adapter.store.records.executions import FOLDER_NAME
from kubeflow_adapter.values import texts_in, with_texts

_NOBODY = "nothing, since it ran in a container"


class Computation:
    """`start` it, and then call `poll` until that returns the result or raises the step's error."""

    def __init__(self, run: Run, node: Node, inputs: Artifacts, keyed_data: ExternalData, attempt: Attempt) -> None:
        self._execution_id, self._key = attempt.execution.id, attempt.execution.key
        self._folder_name = attempt.record.folder_name(self._execution_id)
        self._private_uri = private_files.uri_for(run, node, self._folder_name)
        self._view = private_files.view_for(run, node, private_files.folder_for(run, node, self._private_uri))
        self._run, self._node, self._inputs, self._keyed_data = run, node, inputs, keyed_data
        self._process: StepProcess | None = None
        self._result: Result | None = None
        self._attempt, self._has_failed = attempt, False
        self._output: StepOutput | None = None
        self._pruner = Pruner(run, node.id)
        self.reports = Reports(self._show_report)
        self._observation, self._day = self._new_observation(), freshness.today()

    @property
    def connections(self) -> list[Connection]:
        return self._process.connections if self._process else []

    def start(self) -> None:
        run, node = self._run, self._node
        if node.is_resolver:
            chosen = {name: found for name, found in self._inputs.items() if not name.startswith("_")}
            self._result = Result(chosen, Dependencies(run.plan.folder))
            return
        if run.rules.freezes_inputs:
            self._refuse(self._data_changes())
        types = run.store.types_of(all_of(self._inputs))
        watch = self._observation.watch
        inputs = {name: [a.with_texts(redaction.revealed) for a in members] for name, members in self._inputs.items()}
        given = (inputs, types, run.store, watch, run.assignment.seed_of(run.plan.node_id_of(node.id)))
        request = StepRequest(
            node, run.run_id, self._execution_id, self._folder_name, *given, debugging=self._debugging()
        )
        assert run.executor is not None
        # An Importer runs none of the user's code, so it needs no process.
        if node.role is Role.IMPORTER:
            self._result = self._checked(run.front_end.execute(request))
            return
        marks = logs.marks_of(self._attempt.record) if run.log else None
        self._output = StepOutput(marks, is_alone=run.jobs == 1 or isinstance(run.executor, InThisProcess))
        with self._noting_failure():
            started = run.executor.start(request, self.reports, self._observation, self._output.streams)
            if isinstance(started, Produced):
                self._result = self._checked(started)
            else:
                self._process = started

    def poll(self) -> Result | None:
        if self._result is None and self._process:
            with self._noting_failure():
                produced = self._process.poll()
                self._result = self._checked(produced) if produced else None
        return self._result

    def stop(self) -> None:
        if self._process:
            self._process.stop()

    def close(self) -> None:
        """Read what the step reported, and remove the files that it wrote for us."""
        self._observation.close()
        if self._output:
            self._output.close()
        if self._result is None:
            self._keep_leftovers()
        self.reports.close()
        if working_copy := self._observation.watch.privacy.working_copy:
            shutil.rmtree(working_copy, ignore_errors=True)
        if self._result and private_files.OUTPUT not in self._result.outputs:
            private_files.discard(self._view)

    def _keep_leftovers(self) -> None:
        if self._view.folder != os.path.realpath(self._private_uri):  # It is a temporary folder.
            if self._has_failed and is_staged(self._private_uri):
                upload_if_possible(self._view.folder, self._private_uri)
            private_files.discard(self._view)
        kept = leftovers.sort_out(self._run.plan.root, self._node.id, self._folder_name, self._has_failed)
        self._attempt.record = dataclasses.replace(self._attempt.record, kept=kept)

    def _debugging(self) -> Debugging:
        run = self._run
        if run.debugging:
            return run.debugging
        pipeline = run.setup.pipeline if isinstance(run.setup.pipeline, str) else "PIPELINE"
        where, name = pipeline.partition(":")[0], run.identity.trial_name or run.run_id
        command = commands.asking("debug", short_path(where) + pipeline.removeprefix(where), name, self._node.id)
        return Debugging(debugger.is_at_terminal(), command=command)

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        """If we stopped a step, that is why it failed, whatever error it made of it."""
        try:
            yield
        except Exception:
            self._has_failed = not self._run.stopped
            if refusal := self._observation.refusal():
                raise Harmful(refusal) from None
            raise

    def _new_observation(self) -> Observation:
        run, node, root = self._run, self._node, self._run.plan.root
        inputs = [absolute(artifact.uri) for artifact in all_of(self._inputs) if artifact.uri]
        own = [f"{root}/{node.id}", f"{root}/_wheels", self.reports.file, staging.folder(), *env.credential_files()]
        texts = [*texts_in(node.parsed_parameters()), *node.code.texts]
        host, _, port = DB_MANAGER.partition(":")
        ours = [(host, int(port))]
        if run.store.location.kind == "grpc":  # A database server may hold the user's own tables too.
            ours.append(run.store.location.address)
        keyed = [*own, *inputs, *self._keyed_data.uris]
        if run.store.location.kind == "sqlite":
            own += [f"{run.store.location.path}{ending}" for ending in ("", "-journal", "-wal", "-shm")]
        is_private = not (run.rules.touches_production or node.is_allowed)
        # Under `debug`, the inputs lie under another root than the outputs.
        an_output = re.compile(rf"({re.escape(root)}(/[^/]+){{1,3}}|.*/{FOLDER_NAME})(?=/|$)")
        shared = [found[0] for found in map(an_output.match, inputs) if found]
        volumes = [mount.folder for mount in node.mounts]
        texts += [folder for folder in volumes if not is_virtual(folder)]
        policy = Policy(is_private, own, shared, texts, run.logs if is_private else set(), volumes=volumes)
        working_copy = private_files.temporary_name("step-") if is_private or volumes else ""
        disputed = shared_volumes.disputed_for(run, node)
        name = run.plan.node_id_of(node.id)
        privacy = Privacy(name, policy, self._view, run.stale, working_copy, node.mounts, disputed)
        return Observation([run.plan.folder, os.getcwd()], keyed, self._keyed_data.bases, texts, ours, privacy, root)

    def _findings(self, before: View) -> Findings:
        run = self._run
        assert run.loading is not None
        if self._node.role is Role.IMPORTER:
            return Findings(Dependencies(run.plan.folder))
        if self._node.is_unwatched:
            why = ["it runs in a container, where we cannot see what it connects to"]
            return Findings(Dependencies(run.plan.folder, watcher=_NOBODY), why, acted=True)
        project = dataclasses.replace(run.project, view=before)
        found = findings_of(self._observation, self._node.code, run.loading, project, self._node.touches_production)
        if run.rules.freezes_inputs:
            self._refuse([f"file {run.project.name_of(p)} changed" for p in found.edited if p not in found.written])
            refuse_changes(run.facts.changes_to(project.contents_in(found.dependencies.record, found.written)))
        return found

    def _show_report(self, values: Mapping[str, str]) -> None:
        try:
            own = counts_for(self._run.plan, self._node.id, self._run.metrics)
            values = {**values, **{metric: values[name] for metric, name in own.items() if name in values}}
            self._run.observer.reported(self._node.id, values)
            self._pruner.judge(values)
        except Stopped as stopped:
            self._run.stop(stopped)

    def _checked(self, produced: Produced) -> Result:
        run, node = self._run, self._node
        if run.stopped:
            raise run.stopped
        self.reports.close()
        if refusal := self._observation.refusal():
            raise Harmful(refusal)
        before, watch = private_files.view_for(run, node), self._observation.watch
        watch.working_copy.take_changes()
        layers.tidy(self._view, before, watch.privacy.policy)
        incidental = [name for name in produced.incidental if name not in self.reports.metrics]
        for name, text in produced.metrics.items():
            self.reports.metrics.setdefault(name, [text])

        changes = self._data_changes() + self._code_changes()
        if run.rules.freezes_inputs:
            self._refuse(changes)
        else:
            changes += [f"its input {uri} is gone" for uri in self._lost_inputs()]
        found = self._findings(before)
        changes += [*(f"file {run.project.name_of(path)} changed" for path in found.edited), *found.doubts]
        reasons = [f"its result will not be reused: while it ran, {change}" for change in changes]
        if self._process and self._process.has_other_code:
            reasons.append("its result will not be reused: loading the pipeline again for it gave other code or values")

        outputs: dict[str, list[StoredArtifact]] = {}
        for name, members in produced.outputs.items():
            for artifact, artifact_type in members:
                artifact.type_id, artifact.type = run.store.type_id("artifact", artifact_type), artifact_type.name
                real = artifact.with_texts(lambda t: self._view.without_places(watch.working_copy.with_real_paths(t)))
                outputs.setdefault(name, []).append(real.without_secrets())
        traffic = with_texts(found.traffic, redaction.scrubbed)
        if run.trial:
            bucket_paths.check(run, node, self._key, self._inputs, traffic)
        handed = self._handed_files(outputs)
        if self._view.written or any(self._view.is_private(a.uri) for a in all_of(outputs) if a.uri[:1] == "/"):
            outputs[private_files.OUTPUT] = [private_files.stored(run, self._view, before, self._private_uri, outputs)]
        paths = [] if node.role is Role.IMPORTER else [artifact.uri for artifact in all_of(outputs)]
        paths = [*produced.folders, *(path for path in paths if not is_within(path, produced.folders))]
        _check_room_for([path for path in paths if path.startswith(run.plan.root + "/")])
        paths += [artifact.pushed_to for artifact in all_of(outputs)]
        closed = [path for path in paths if not path.startswith(run.plan.root + "/") and is_closed(path)]
        files = inventory(path for path in paths if self._holds_files(path) and path not in closed)
        unchecked = [*self._keyed_data.unchecked, *(f"{path} cannot be checked for changes" for path in closed)]
        contents.add_digests(outputs, files, run.plan.root)
        is_component = node.role is Role.COMPONENT
        return Result(
            outputs,
            dataclasses.replace(found.dependencies, bound_to=contents.inputs_named_by(outputs, self._inputs)),
            files,
            produced.properties,
            produced.ran_as,
            handed,
            reasons,
            found.notes,
            sorted(found.written),
            watched_by=_NOBODY if node.is_unwatched else self._observation.watched_by if is_component else "",
            why_source=[redaction.scrubbed(why, run.setup.env) for why in (*found.why_source, *unchecked)],
            day=self._day if found.asks_for_date else "",
            shared_file=run.project.name_of(min(found.read_back)) if run.trial and found.read_back else "",
            acted=found.acted,
            took=found.took,
            traffic=traffic,
            incidental=incidental,
        )

    def _handed_files(self, outputs: Artifacts) -> dict[str, str]:
        run, node = self._run, self._node
        if not run.plan.dialect.hands_on_paths or node.role is not Role.COMPONENT or node.touches_production:
            return {}
        return reuse.handed_files_in(outputs, run.plan.root, self._observation.began_ns, run.setup.env)

    def _data_changes(self) -> list[str]:
        now = data_of(self._run, self._node, self._inputs, self._run.facts.unfrozen())
        changed = key.changes({"data": self._keyed_data.digests}, {"data": now.digests})
        return [key.summary(changed)] if changed else []

    def _code_changes(self) -> list[str]:
        """A step runs the bytes that are in its key, unless it or its workers read the files again."""
        if not self._node.reads_code_from_disk:
            return []
        edited = list(filter(self._run.front_end.sources.is_edited, self._node.code.files))
        return [f"{edited[0]} was edited, and its workers read it from disk"] if edited else []

    def _lost_inputs(self) -> list[str]:
        uris = (artifact.uri for artifact in all_of(self._inputs) if artifact.has_files)
        return [uri for uri in uris if uri.startswith(self._run.plan.root + "/") and not exists(uri)]

    def _holds_files(self, path: str) -> bool:
        """A Pusher's destination may be a service's name for the model, which we cannot check."""
        return bool(path) and (names_files(path) or path.startswith(self._run.plan.root))

    @staticmethod
    def _refuse(changes: Sequence[str]) -> None:
        if changes:
            raise AdapterError(f"Since the experiment began, {changes[0]}. Put it back, or start anew with --restart.")


def _check_room_for(outputs: Sequence[str]) -> None:
    """A write to a file that is never closed fails without a word if the disk is full."""
    for folder in {os.path.dirname(path) for path in outputs if os.path.exists(path)}:
        if (fault := disk_fault_in(folder, 2**14)) and fault.errno in DISK_FAULTS:
            for path in filter(os.path.isdir, outputs):
                file_system_for(path).remove(path)
            cause = f"Its outputs may not be whole, since {folder} could take no more: {fault.strerror}"
            raise AdapterError(cause, fix="Free some space, or choose another --root.")
