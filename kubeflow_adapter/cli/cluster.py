"""Commands that write a workload for a cluster, or create one there."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import click

import kubeflow_adapter as api
from kubeflow_adapter.cli import options, output, running
from kubeflow_adapter.errors import ServiceAway
from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.files import read_text
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.pipeline import env as environments
from kubeflow_adapter.results import Sweep, commands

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
    """Sweep on the cluster of your kubeconfig. After provision, -n and --image are all that it needs."""
    from kubeflow_adapter.cli.progress import SweepProgress

    setup, cluster = options.setup_from(pipeline, given), options.cluster_from(given)
    how = {"namespace": given["namespace"], **options.sweeping_from(given)}

    def work(watcher: "Watcher") -> Sweep:
        with output.diverted():
            return api.submit(setup, file, cluster, wait=wait, watcher=watcher, **how)

    if wait:
        running.show_sweep(work, pipeline, given)
        return
    sweep = work(SweepProgress(remember_store=False))
    look = commands.asking("trials", sweep.experiment, namespace=sweep.namespace)
    lines = [f"Created {sweep.experiment} in {sweep.namespace}. Once it has begun, see: {look}"]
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
@click.option("--apply", is_flag=True, help="Create what is missing. No password or claim is ever replaced.")
@click.option("--user", "users", multiple=True, metavar="NAME", help="Let this user sweep and promote there.")
@click.option("--store", metavar="URL", help="An existing database, as pods reach it, in place of ours.")
@options.password_secret
@options.ca_secret
@click.option("--volume", multiple=True, metavar="CLAIM[:PATH]", help="An existing claim, in place of ours.")
@click.option("--root", metavar="URL", help="A bucket, in place of our claim. Or a folder on the volume.")
@options.secret
@options.environment
@click.option("--size", default="20Gi", metavar="SIZE", help="Of our claim. 20Gi by default.")
@click.option("--storage-class", metavar="NAME", help="For our claims, in place of the cluster's default.")
@click.option("--database-image", metavar="I", help="In place of mariadb:11.4.")
@options.as_json
def provision(namespace: str, apply: bool, as_json: bool, **given: Any) -> None:
    """Print all that sweeps need in a namespace: roles, a claim, a database and settings. --apply creates it."""
    claims = given.pop("volume")
    volumes = {claim: path or f"/mnt/{claim}" for claim, _, path in (entry.partition(":") for entry in claims)}
    secrets = dict(options.pairs("--secret", given.pop("secret")))
    variables = environments.parse(given.pop("env"), given.pop("env_file"))
    done = api.provision(namespace, apply=apply, volumes=volumes, secrets=secrets, env=variables, **given)
    if apply:
        output.show(done, as_json)
    else:
        output.deliver(done.yaml, None, as_json, {"apiVersion": "v1", "kind": "List", "items": done.objects})
    output.warn(done.warnings)


@click.command()
@click.option("-n", "--namespace", required=True, metavar="NAME", help="Where sweeps will run.")
def rbac(namespace: str) -> None:
    """Print only the roles that `provision` makes."""
    from kubeflow_adapter.katib.manifests import rbac

    sys.stdout.write(rbac(namespace))


@click.command(hidden=True)
def job() -> None:
    """What the Job of a trial runs. Manifests name it, so it stays."""
    from kubeflow_adapter.sweep.remote import supervision
    from kubeflow_adapter.sweep.remote.instructions import Instructions

    supervision.supervise(Instructions.from_environment().setup.get("root"))

    from kubeflow_adapter.cli.run_progress import PodProgress
    from kubeflow_adapter.katib import collectors
    from kubeflow_adapter.sweep.remote.pod import run_pod

    assignment = Assignment.from_environment()
    collector = collectors.Collector(Identity.from_environment(), assignment)
    # Where Katib reads this process's own output, it would take any `name=1` that a step prints for a metric.
    is_read = assignment.collector.get("kind") == collectors.STDOUT and "descriptor" not in assignment.collector
    with _exiting_as_a_pod(), output.diverted(verbose=not is_read) as diversion:
        run_pod(PodProgress(diversion, collector), collector)


@click.command(hidden=True)
def errand() -> None:
    """What the Job of `promote`, `rollback`, `gc` or `logs` runs."""
    from kubeflow_adapter.sweep.remote import errands, supervision

    asked = errands.Errand.from_environment()
    serves = asked.do in (errands.PROMOTE, errands.ROLL_BACK)
    supervision.supervise(asked.root if serves else None)

    from kubeflow_adapter.cli.run_progress import PodProgress
    from kubeflow_adapter.sweep.remote.errands.pod import run_errand

    with _exiting_as_a_pod(), output.diverted(verbose=True) as diversion:
        run_errand(PodProgress(diversion))


@contextlib.contextmanager
def _exiting_as_a_pod() -> Iterator[None]:
    """With a status after which the Job starts another pod, if that may help."""
    from kubeflow_adapter.processes.signals import StepDied, Terminated
    from kubeflow_adapter.sweep.remote import supervision

    try:
        yield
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
            output.tell(
                RESULT_PREFIX
                + json.dumps(pod.run_loop(SweepProgress(False, Identity.from_environment().namespace)).to_json())
            )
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


COMMANDS = [provision, submit, manifest, compile_, inject, rbac, job, errand, loop]
