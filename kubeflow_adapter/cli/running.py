"""Commands that run a pipeline on this machine."""

import gc
import os
import re
import shlex
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import kubeflow_adapter as api
from kubeflow_adapter import redaction
from kubeflow_adapter.cli import completing, options, output
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.processes import program
from kubeflow_adapter.results import FAILED, SWEEP_STOPPED, RunResult, Sweep, commands, text

if TYPE_CHECKING:
    from kubeflow_adapter.runtime.run import Observer
    from kubeflow_adapter.sweep.scaffold.first_experiment import Draft
    from kubeflow_adapter.sweep.watcher import Watcher


@click.command()
@click.argument("folder", type=options.PATH, metavar="DIR")
@click.option("--example", default="penguins", metavar="NAME", help="kfp or wine, or for TFX, penguins or tiny.")
@click.option(
    "--from", "source", type=options.PATH, metavar="PIPELINE", help="Write only an Experiment, for this pipeline."
)
@options.factory
@options.param
@options.environment
@options.enable_cache
@options.stand_ins
@options.as_json
def init(folder: str, example: str, source: str | None, as_json: bool, **given: Any) -> None:
    """Write a working example: pipeline, data and Experiment."""
    from kubeflow_adapter.sweep import scaffold

    experiment = os.path.join(folder, "experiment.yaml")
    if source is None:
        files = scaffold.init(folder, example)
        pipeline = "pipeline.py" if example in ("kfp", "wine") else "pipeline.py:create_pipeline"
        then = [f"Next: {shlex.join(['kubeflow-adapter', 'sweep', os.path.join(folder, pipeline), experiment])}"]
    else:
        with output.diverted():
            files, draft = scaffold.init_from(folder, options.setup_from(source, given))
        command = ["kubeflow-adapter", "sweep", source, experiment, "--dry-run", *_options_for(draft, given)]
        again = ", with the same --env" if given["env"] else ""
        then = [f"To do: {task}" for task in draft.to_do] or [f"Next{again}: {shlex.join(command)}"]
    output.answer(as_json, {"files": list(map(str, files))}, [*(f"Wrote {file}" for file in files), *then])


def _options_for(draft: "Draft", given: dict[str, Any]) -> list[str]:
    """Those of `init` that a sweep needs too. A value that is now searched is no longer fixed."""
    fixed = [entry for entry in given["param"] if entry.partition("=")[0] not in draft.searched]
    values = {"--arg": given["arg"], "--param": fixed, "--env-file": given["env_file"], "--mount": given["mount"]}
    values["--args-file"] = [given["args_file"]] if given["args_file"] else []
    flags = {"--cache": given["enable_cache"] or draft.needs_cache, "--on-host": given["on_host"]}
    words = [word for option, entries in values.items() for entry in entries for word in (option, entry)]
    return words + [flag for flag, is_on in flags.items() if is_on]


@click.command()
@click.argument("pipeline", type=options.PATH)
@click.option("--run-id", metavar="ID", help="Name the run. A name used before resumes that run.")
@options.force
@click.option("--jobs", type=click.IntRange(1), default=1, metavar="N", help="Run up to N independent steps at once.")
@click.option("--isolated", is_flag=True, help="Run no marked step, and keep what the others write private.")
@options.anyway
@options.best_of
@options.pipeline
@options.verbose
def run(pipeline: str, jobs: int, **given: Any) -> None:
    """Run a pipeline once, here, computing only what has changed."""
    with program.importing_quickly():
        setup, runner = options.setup_from(pipeline, given), api.LocalDagRunner
    gc.freeze()  # A search for the user's functions and files need not go through our own modules.

    def work(observer: "Observer") -> RunResult:
        how = {name: given[name] for name in ("run_id", "force", "isolated", "best_of", "namespace", "anyway")}
        return runner(observer=observer, jobs=jobs).run_setup(setup, **how)

    show_run(work, given, pipeline)


@click.command()
@click.argument("pipeline", type=options.PATH)
@click.argument("file", type=options.PATH)
@options.sweeping
@options.force
@click.option("--dry-run", is_flag=True, help="Show what would run. Runs no step, and writes nothing.")
@options.pipeline
def sweep(pipeline: str, file: str, dry_run: bool, **given: Any) -> None:
    """Run the Katib Experiment in FILE here. Run it again to resume."""
    from kubeflow_adapter.sweep import local

    setup = options.setup_from(pipeline, given)
    if dry_run:
        preview = local.preview_sweep(setup, file, time_limit=given["time_limit"])
        output.show(preview, given["as_json"])
        output.warn(preview.warnings)
        return
    how = options.sweeping_from(given) | {name: given[name] for name in ("namespace", "deadline", "force")}
    show_sweep(lambda watcher: local.run_sweep(setup, file, watcher=watcher, **how), pipeline, given)


@click.command()
@click.argument("experiment", shell_complete=completing.experiments)
@click.option("--trial", shell_complete=completing.trials, metavar="NAME", help="Only this trial. It cannot win.")
@options.asking
def stop(experiment: str, trial: str | None, as_json: bool, **given: Any) -> None:
    """End a running sweep, which can be resumed, or one of its trials."""
    from kubeflow_adapter.cluster.stores import find_store
    from kubeflow_adapter.sweep import stopping

    store, namespace, secret = given["store"], given["namespace"], given["store_password_secret"]
    store = find_store(store, namespace, secret).store if store and secret else store
    output.show(stopping.stop(experiment, trial=trial, store=store, namespace=namespace), as_json)


@click.command()
@click.argument("pipeline", type=options.PATH)
@click.argument("experiment", shell_complete=completing.experiments, required=False)
@click.option(
    "--trial", shell_complete=completing.trials, metavar="NAME", help="A trial or a run, in place of the best."
)
@options.anyway
@options.pods(required=False)
@options.pipeline
@options.verbose
def promote(pipeline: str, experiment: str | None, trial: str | None, anyway: bool, **given: Any) -> None:
    """Serve the best trial's model, and make it the baseline. If it was swept in pods, a pod does that."""
    setup, shipping = options.setup_from(pipeline, given), options.shipping_from(given)
    show_run(lambda observer: shipping.promote(setup, experiment, trial, anyway, observer), given)


@click.command()
@click.argument("pipeline", type=options.PATH)
@click.option("--to", shell_complete=completing.trials, metavar="RUN_OR_TRIAL", help="By default, the model before.")
@options.pods(required=False)
@options.pipeline
@options.verbose
def rollback(pipeline: str, to: str | None, **given: Any) -> None:
    """Serve an earlier model again, and move the baseline back."""
    setup, shipping = options.setup_from(pipeline, given), options.shipping_from(given)
    show_run(lambda observer: shipping.roll_back(setup, to, observer), given)


def show_run(work: Callable[["Observer"], RunResult], given: dict[str, Any], to_debug: str = "") -> None:
    """`to_debug` is the pipeline, if `debug` is worth offering after a failure."""
    from kubeflow_adapter.cli.run_progress import RunProgress
    from kubeflow_adapter.runtime.run import RunFailed

    try:
        # In a pod, the output belongs in the pod's log.
        with output.diverted(given["verbose"] or "KUBERNETES_SERVICE_HOST" in os.environ) as diversion:
            result = work(RunProgress(diversion, remember_store=not given["store"]))
    except RunFailed as failed:
        output.show(failed.result, given["as_json"])
        if to_debug and (step := failed.result.failure):
            _offer_debug(to_debug, failed.result.run_id, step.node, step.error)
        raise
    output.show(result, given["as_json"])
    output.warn(result.warnings)


def show_sweep(work: Callable[["Watcher"], Sweep], pipeline: str, given: dict[str, Any]) -> None:
    from kubeflow_adapter.cli.progress import SweepProgress
    from kubeflow_adapter.sweep.watcher import SweepFailed

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with SweepProgress(not given["store"], given["namespace"]) as progress:
            result = work(progress)
    except SweepFailed as failed:
        output.answer(given["as_json"], failed.sweep.to_json(), failed.sweep.lines(models=False, told=str(failed)))
        _offer_to_debug_trial(pipeline, failed.sweep, given)
        raise
    _offer_to_debug_trial(pipeline, result, given)
    # The steps of trials on a cluster are not seen from here.
    counts = "" if "image" in given else f" {text.tally(progress.computed, progress.reused)}."
    # A sweep on this machine may have a namespace too, and `-n` would lead to the cluster's store.
    promoting = commands.asking(
        "promote", pipeline, result.experiment, namespace=result.namespace if "image" in given else None
    )
    if "image" in given:  # Values are never stored.
        promoting += "".join(f" --env {_as_typed(*pair)}" for pair in env.parse(given["env"]).items())
        promoting += "".join(f" --env-file {shlex.quote(file)}" for file in given["env_file"])
        promoting += f" --image {shlex.quote(given['image'])}" * bool(given["store"] or given["root"])
    then = _next(result, promoting)
    if result.ended_because == SWEEP_STOPPED:
        then = f"To resume it, run the same command again{', without --restart' * given['restart']}."
    lines = [*result.lines(models=False), f"Ended because {result.ended_because}.{counts}", then]
    output.answer(given["as_json"], result.to_json(), lines)


def _offer_to_debug_trial(pipeline: str, sweep: Sweep, given: dict[str, Any]) -> None:
    failed = next((trial for trial in sweep.trials if trial.state == FAILED and trial.failed_step), None)
    if failed and "image" not in given:  # A cluster's inputs are seldom within reach.
        _offer_debug(pipeline, failed.name, str(failed.failed_step), failed.error)


def _offer_debug(pipeline: str, run_or_trial: str, step: str, error: str | None) -> None:
    if re.match(r"\w+(: | \(|$)", error or "") and "kubeflow-adapter debug" not in str(error):  # Its code raised that.
        output.tell(f"To stop where it failed: {commands.asking('debug', pipeline, run_or_trial, step)}")


def _as_typed(name: str, value: str) -> str:
    return commands.from_the_shell(name) if redaction.may_be_secret(name, value) else shlex.quote(f"{name}={value}")


def _next(result: Sweep, promoting: str) -> str:
    if result.awaits_confirmation:
        return "Next: run the same command again, to finish the repeats."
    if result.confirmation is None or result.confirmation.winner:
        return f"Next: {promoting}"
    if result.best == result.today:
        return f"To serve the model of today's values: {promoting} --trial {result.best}"
    return f"To serve the best trial all the same: {promoting} --trial {result.best} --anyway"


COMMANDS = [init, run, sweep, stop, promote, rollback]
