"""Commands that write a workload for a cluster, or create one there."""

import json
import os
import signal
import sys
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import click

import kubeflow_adapter as api
from kubeflow_adapter.cli import options, output, running
from kubeflow_adapter.errors import ServiceAway
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.files import read_text
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import env as environments
from kubeflow_adapter.results import Sweep

if TYPE_CHECKING:
    from kubeflow_adapter.sweep.watcher import Watcher

_NOT_BUILT_IN = ("env", "env_file", "until", "volume", "secret", "cpu", "memory", "gpu", "node_selector", "retries")
_kfp_store = click.option("--kfp-store", metavar="URL", help="KFP's own ML Metadata, for a plain KFP pipeline.")


@click.command(name="compile")
@click.argument("pipeline", type=options.PATH)
@options.output
@options.pods(required=False)
@click.option("--exit-handler", metavar="NODE", help="An unconnected node to run last, even after a failure.")
@options.best_of
@options.pipeline
def compile_(pipeline: str, out: str | None, exit_handler: str | None, **given: Any) -> None:
    """Write a KFP v2 pipeline: a plain one's own YAML with the values built in, or for TFX, a task for each node."""
    setup = options.setup_from(pipeline, given).importable()
    with output.diverted():
        from kubeflow_adapter import frontends
        from kubeflow_adapter.production.best_of import tuned

        setup, warnings = tuned(setup, given["best_of"], given["namespace"])
        parameters: Mapping[str, str] = {}
        if given["image"]:
            from kubeflow_adapter.tfx_on_kfp.compiler import build
            from kubeflow_adapter.tfx_on_kfp.planning import tasks_of

            cluster = options.cluster_from(given)
            compiled = build(tasks_of(setup, cluster, exit_handler), cluster, setup.env)
            text, parameters, warnings = compiled.yaml, compiled.parameters, [*warnings, *compiled.warnings]
        else:
            text = frontends.compiled(setup)
            unused = [name for name in _NOT_BUILT_IN if given[name]]
            warnings += [
                f"--{name.replace('_', '-')} is not built into the YAML. Set it in the pipeline" for name in unused
            ]
    _deliver(text, warnings, out, given["as_json"], {"parameters": parameters})


@click.command()
@click.argument("pipeline", type=options.PATH)
@click.argument("file", type=options.PATH)
@options.output
@options.pods(required=True)
@options.trial_pods
@_kfp_store
@options.sweeping
@options.pipeline
def manifest(pipeline: str, file: str, out: str | None, **given: Any) -> None:
    """Write the Experiment in FILE for Katib, or with --scheduler kubernetes, a Job that runs it."""
    setup, cluster = options.setup_from(pipeline, given), options.cluster_from(given)
    with output.diverted():
        written = api.manifest(setup, file, cluster, namespace=given["namespace"], **options.sweeping_from(given))
    _deliver(written.yaml, written.warnings, out, given["as_json"], written.document)


@click.command()
@click.argument("pipeline", type=options.PATH)
@click.argument("file", type=options.PATH)
@click.option("--wait", is_flag=True, help="Follow it to its end, and show the best trial.")
@options.pods(required=True)
@options.trial_pods
@_kfp_store
@options.sweeping
@options.pipeline
def submit(pipeline: str, file: str, wait: bool, **given: Any) -> None:
    """Create that Experiment on the cluster of your kubeconfig."""
    from kubeflow_adapter.cli.progress import SweepProgress

    setup, cluster = options.setup_from(pipeline, given), options.cluster_from(given)
    how = {"namespace": given["namespace"], **options.sweeping_from(given)}

    def work(watcher: "Watcher") -> Sweep:
        with output.diverted():
            return api.submit(setup, file, cluster, wait=wait, watcher=watcher, **how)

    if wait:
        running.show_sweep(work, pipeline, given, ["--image", cluster.image])
        return
    sweep = work(SweepProgress(remember_store=False))
    look = "get trials" if cluster.scheduler == "katib" else f"logs --follow job/{sweep.experiment}"
    lines = [f"Created {sweep.experiment} in {sweep.namespace}. See: kubectl {look} -n {sweep.namespace}"]
    output.answer(given["as_json"], sweep.to_json(), lines)


@click.command()
@click.argument("file", type=options.PATH, metavar="MANIFEST")
@options.output
@options.environment
@options.question
def inject(file: str, out: str | None, env: list[str], env_file: list[str], store: str | None, **given: Any) -> None:
    """Add --env and identity to your own workload or Experiment. `-` reads standard input."""
    injected = api.inject(read_text(file), environments.parse(env, env_file), store=store, source=file)
    _deliver(injected.yaml, injected.warnings, out, given["as_json"], {"yaml": injected.yaml})


@click.command()
@click.option("-n", "--namespace", required=True, metavar="NAME", help="Where sweeps will run.")
def rbac(namespace: str) -> None:
    """Print the roles that `submit` and its trials need."""
    from kubeflow_adapter.katib.manifests import rbac

    sys.stdout.write(rbac(namespace))


@click.command(hidden=True)
def job() -> None:
    """What the Job of a trial or a promotion runs. Manifests name it, so it stays."""
    from kubeflow_adapter.sweep.remote import supervision

    supervision.supervise()

    from kubeflow_adapter.cli.progress import PodProgress
    from kubeflow_adapter.katib import collectors
    from kubeflow_adapter.processes.signals import StepDied, Terminated
    from kubeflow_adapter.sweep.remote.pod import run_pod

    assignment = Assignment.from_environment()
    collector = collectors.Collector(Identity.from_environment(), assignment)
    # Where Katib reads this process's own output, it would take any `name=1` that a step prints for a metric.
    is_read = assignment.collector.get("kind") == collectors.STDOUT and "descriptor" not in assignment.collector
    try:
        with output.diverted(verbose=not is_read) as diversion:
            run_pod(PodProgress(diversion, collector), collector)
    except Terminated:
        os._exit(supervision.TERMINATED)
    except StepDied as error:
        output.tell(f"Error: a step failed, as {error}.")
        sys.exit(128 - error.status)
    except ServiceAway as error:
        output.tell(f"Error: {error}")
        sys.exit(supervision.START_AGAIN)


@click.command(hidden=True)
@click.option("--look-over-for", metavar="UID")
def loop(look_over_for: str | None) -> None:
    """What the Job of a sweep's loop runs, and the first Job that it makes. Manifests name it, so it stays."""
    from kubeflow_adapter.sweep.remote import supervision

    # It leaves its trials running for the next pod, and frees its lease on the way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(supervision.TERMINATED))

    from kubeflow_adapter.cli.progress import SweepProgress
    from kubeflow_adapter.sweep.remote.scheduler import pod
    from kubeflow_adapter.sweep.remote.scheduler.loop_config import RESULT_PREFIX
    from kubeflow_adapter.sweep.watcher import SweepFailed

    try:
        if look_over_for:
            pod.look_over(look_over_for)
        else:
            output.tell(RESULT_PREFIX + json.dumps(pod.run_loop(SweepProgress(remember_store=False)).to_json()))
    except SweepFailed as failed:
        output.tell(RESULT_PREFIX + json.dumps(failed.sweep.to_json()))
        raise
    except ServiceAway as error:
        output.tell(f"Error: {error}")
        sys.exit(supervision.START_AGAIN)


def _deliver(text: str, warnings: Iterable[str], out: str | None, as_json: bool, document: Mapping[str, Any]) -> None:
    output.warn(warnings)
    more = {} if "kind" in document else {"yaml": text} if out in (None, "-") else {"file": out}
    output.deliver(text, out, as_json, {**document, **more})


COMMANDS = [compile_, manifest, submit, inject, rbac, job, loop]
