"""A trial of the kind `kfp`: its Job submits a KFP run, follows it, and reports to Katib for it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from kubeflow_adapter import results
from kubeflow_adapter.cluster import kfp_api
from kubeflow_adapter.cluster.settings import Cluster
from kubeflow_adapter.cluster.waiting import Stuck
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.katib import collectors
from kubeflow_adapter.katib.collectors import Collector
from kubeflow_adapter.lineage import backward
from kubeflow_adapter.lineage.steps import latest_attempts
from kubeflow_adapter.processes.signals import Stopped, Terminated
from kubeflow_adapter.results import RunResult, Step
from kubeflow_adapter.runtime.run import Run
from kubeflow_adapter.runtime.sharing import freeze_inputs
from kubeflow_adapter.store import notes
from kubeflow_adapter.store.attempts import mark_dead
from kubeflow_adapter.tfx_on_kfp import payload


class KfpTrial:
    """Runs one trial as one KFP run. Tasks in the trial's namespace get the `service_account`, or else KFP's own."""

    def __init__(self, run: Run, cluster: Cluster, collector: Collector, service_account: str | None):
        self._run, self._cluster, self._collector = run, cluster, collector
        self._service_account = service_account
        self._kfp = kfp_api.KfpClient(cluster.kfp_endpoint, run.identity.namespace)
        self._kfp_run_id: str | None = None
        self._reported: set[int | None] = set()

    def perform(self, left_out: Mapping[str, str]) -> RunResult:
        run = self._run
        freeze_inputs(run, [node for node in run.plan.nodes if node.id not in left_out])
        elsewhere = self._kfp.other_namespace()
        try:
            with run.stopping_on_sigterm():
                self._kfp_run_id = self._submit(None if elsewhere else self._service_account)
                state = self._follow(self._kfp_run_id)
        except Terminated:
            self._terminate()
            return RunResult(run.run_id, self._steps())
        except Stuck as stuck:
            self._terminate()
            raise Stuck(f"{stuck}{kfp_api.namespace_advice(elsewhere)}") from None
        if state == "SUCCEEDED":
            return RunResult(run.run_id, self._steps())
        if cause := run.store.note(notes.stopped_early(run.run_id)):
            run.stopped = Stopped(cause)
            return RunResult(run.run_id, self._steps())
        error = f"the run {self._kfp_run_id} ended as {state}. {self._kfp.failure_of(self._kfp_run_id)}"
        for execution in run.store.executions_in(run.trial) if run.trial else ():
            mark_dead(run.store, execution, error)  # A task that was killed, say for memory, left its step running.
        steps = self._steps()
        if all(step.succeeded for step in steps):
            steps.append(Step("KFP", results.FAILED, error=error))
        return RunResult(run.run_id, steps)

    def _submit(self, service_account: str | None) -> str:
        """The id of the trial's KFP run. If an earlier pod terminated that run as it was evicted, it goes on."""
        run, kfp = self._run, self._kfp
        experiment, (compiled, parameters) = run.identity.experiment_name or run.plan.name, self._compiled()
        run_id = kfp.ensure_run(experiment, run.run_id, compiled, parameters, service_account)["run_id"]
        print(f"KFP run {run_id}", flush=True)
        if run.store.note(notes.kfp_run_terminated(run_id)):
            if self._follow(run_id) != "SUCCEEDED":
                kfp.retry(run_id)
            run.store.revise_note(notes.kfp_run_terminated(run_id), False)
        return run_id

    def _follow(self, run_id: str) -> str:
        """Wait for the run to end, and return its last state."""
        if self._run.assignment.early_stopping:
            return self._kfp.follow(run_id, self._report_finished_steps)
        return self._kfp.follow(run_id)

    def _report_finished_steps(self) -> None:
        for step in self._steps():
            if step.succeeded and step.execution_id not in self._reported:
                self._reported.add(step.execution_id)
                for metric, texts in step.metrics.items():
                    for text in texts:
                        self._collector.send_live({metric: text})

    def _terminate(self) -> None:
        if self._kfp_run_id:
            self._run.store.revise_note(notes.kfp_run_terminated(self._kfp_run_id), True)
            self._kfp.terminate(self._kfp_run_id)

    def _compiled(self) -> tuple[str, dict[str, Any]]:
        from kubeflow_adapter.tfx_on_kfp.compiler import TRIAL_INPUTS, build, kfp_value
        from kubeflow_adapter.tfx_on_kfp.planning import tasks_of

        identity, assignment = self._run.identity, self._run.assignment
        values = assignment.parameters
        tasks = tasks_of(self._run.setup, self._cluster, searched=values)
        compiled = build(tasks, self._cluster, self._run.setup.env)
        # This Job speaks to Katib for all of the tasks.
        for_tasks = dataclasses.replace(assignment, collector={"kind": collectors.NONE}).environment()
        variables = payload.to_hex(for_tasks | Identity(namespace=identity.namespace).environment())
        parameters = {
            compiled.parameters[b.name]: kfp_value(b, values[b.name]) for b in tasks.parameters if b.name in values
        }
        trial = (identity.trial_name, identity.experiment_name or "", variables)
        return compiled.yaml, parameters | dict(zip(TRIAL_INPUTS, trial, strict=True))

    def _steps(self) -> list[Step]:
        order = [node.id for node in self._run.plan.nodes]
        steps = latest_attempts(backward.run_steps(self._run.store, self._run.run_id))
        return sorted(steps, key=lambda step: order.index(step.node))
