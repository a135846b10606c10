"""Commands that need only a store. None loads TensorFlow."""

import contextlib
from typing import Any

import click

import kubeflow_adapter as api
from kubeflow_adapter.cli import completing, options, output
from kubeflow_adapter.cluster.stores import find_store
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.processes import signals
from kubeflow_adapter.results import text
from kubeflow_adapter.results.sweeps import experiment_lines
from kubeflow_adapter.values import printable


def _lineage(given: dict[str, Any]) -> "api.Lineage":
    if given["store"] is None:
        return api.Lineage(namespace=given["namespace"])
    return api.Lineage(find_store(given["store"], given["namespace"], given["store_password_secret"]).store)


@click.command()
@click.argument("experiment", shell_complete=completing.experiments, required=False)
@click.option("--csv", type=options.PATH, is_flag=False, flag_value="-", metavar="[FILE]", help="Write them as CSV.")
@options.asking
def trials(experiment: str | None, csv: str | None, as_json: bool, **given: Any) -> None:
    """Show an experiment's trials, best first. Without one, list the experiments."""
    if experiment is None:
        if csv:
            raise BadInput("CSV is written for one experiment. Name it first: trials EXPERIMENT --csv [FILE].")
        sweeps = [sweep for sweep in _lineage(given).experiments() if given["namespace"] in (None, sweep.namespace)]
        output.answer(as_json, {"experiments": [s.to_json() for s in sweeps]}, experiment_lines(sweeps))
        return
    sweep = _lineage(given).trials(experiment, given["namespace"])
    if csv:
        output.deliver(sweep.to_csv(), csv, as_json, sweep.to_json())
    else:
        output.show(sweep, as_json)


@click.command()
@click.argument("artifact", type=options.PATH)
@click.option("--reusers", is_flag=True, help="List all who reused each step.")
@click.option("--format", "form", type=click.Choice(["tree", "mermaid", "dot"]), default="tree", help="How to draw it.")
@options.output
@options.asking
def trace(artifact: str, reusers: bool, form: str, out: str | None, **given: Any) -> None:
    """Go back from an artifact's id or path to its trial, pods and data."""
    found = _lineage(given).trace(artifact, reusers=reusers)
    tree = "".join(f"{printable(line)}\n" for line in found.lines())
    drawn = tree if form == "tree" else found.to_mermaid() if form == "mermaid" else found.to_dot()
    output.deliver(drawn, out, given["as_json"], found.to_json())


@click.command()
@click.argument("artifact", type=options.PATH, required=False)
@click.option("--pod", metavar="NAME", help="Start from what this pod ran.")
@options.asking
def impact(artifact: str | None, pod: str | None, as_json: bool, **given: Any) -> None:
    """Go forward from an artifact, a data or code file, or a pod, to all that depends on it."""
    output.show(_lineage(given).impact(artifact, pod=pod, namespace=given["namespace"]), as_json)


@click.command()
@click.argument("run_or_trial", shell_complete=completing.trials)
@click.argument("node")
@options.asking
def why(run_or_trial: str, node: str, as_json: bool, **given: Any) -> None:
    """Say why a step ran, or whose result it reused."""
    output.show(_lineage(given).why(run_or_trial, node, given["namespace"]), as_json)


@click.command()
@click.argument("first", metavar="TRIAL", shell_complete=completing.trials)
@click.argument("second", metavar="TRIAL", shell_complete=completing.trials)
@options.asking
def compare(first: str, second: str, as_json: bool, **given: Any) -> None:
    """Set two trials or runs side by side, and find the first step at which they part."""
    output.show(_lineage(given).compare(first, second, given["namespace"]), as_json)


@click.command()
@click.argument("experiment", shell_complete=completing.experiments)
@click.option("-o", "--output", "out", type=options.PATH, metavar="OUT", help="By default, report.html.")
@click.option("--live", is_flag=True, help="Serve the page on loopback, and keep it current until Ctrl-C.")
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="For --live. By default, a free one.")
@options.asking
def report(experiment: str, out: str | None, live: bool, port: int | None, as_json: bool, **given: Any) -> None:
    """Write an experiment's plots, lineage and trials as one HTML page."""
    if live and out is not None:
        raise BadInput("--live serves the page, and writes no file", fix="Leave out either --live or --output.")
    if port is not None and not live:
        raise BadInput("--port is for a page that is served", fix="Add --live.")
    if not live:
        out = "report.html" if out is None else out
        output.deliver(_lineage(given).report(experiment, namespace=given["namespace"]), out, as_json, {"file": out})
        return
    with (
        contextlib.suppress(KeyboardInterrupt, signals.Terminated),
        signals.on_sigterm(signals.raise_terminated),
        _lineage(given).live_report(experiment, given["namespace"], port=port or 0) as served,
    ):
        output.answer(as_json, {"url": served.url}, [f"Serving {experiment} at {served.url} until Ctrl-C"])
        served.wait()


@click.command()
@click.argument("experiment", shell_complete=completing.experiments)
@click.option("--mlflow", "uri", required=True, metavar="URI", help="MLflow's tracking URI.")
@click.option("--mlflow-experiment", metavar="NAME", help="Where the runs go. By default, the experiment's own name.")
@click.option("--register", metavar="NAME", help="Register the promoted trial's model under this name.")
@options.asking
def export(experiment: str, uri: str, as_json: bool, **given: Any) -> None:
    """Write an experiment to MLflow, with a run for each trial. Exporting again updates the runs."""
    how = {name: given[name] for name in ("namespace", "mlflow_experiment", "register")}
    done = _lineage(given).export(experiment, uri, **how)
    output.show(done, as_json)
    output.warn(done.warnings)


@click.command()
@click.option("--keep-best", type=click.IntRange(0), default=3, metavar="N", help="Of each experiment. 3 by default.")
@click.option("--older-than", metavar="DURATION", help="Only what ended longer ago. It ends in s, m, h or d.")
@click.option("--yes", is_flag=True, help="Remove them. Without it, they are only listed.")
@options.errand_image
@options.environment
@options.asking
def gc(keep_best: int, older_than: str | None, yes: bool, as_json: bool, **given: Any) -> None:
    """Free the files of losing trials and dead attempts. Their lineage and metrics stay."""
    variables = env.parse(given["env"], given["env_file"])
    found = options.shipping_from(given).clean_up(given["store"], keep_best, older_than, yes, variables)
    output.show(found, as_json)
    output.warn(found.warnings)


@click.command()
@options.store
@options.root
@options.namespace
@options.as_json
def doctor(store: str | None, root: str | None, namespace: str | None, as_json: bool) -> int:
    """Say what is wrong with this install or store, and the fix."""
    from kubeflow_adapter.runtime import doctor

    findings = doctor.doctor(find_store(store, namespace, only_asks=True).store, root)
    rows: list[list[str]] = []
    for finding in findings:
        rows.append([finding.level, finding.subject, finding.message])
        if finding.fix:
            rows.append(["", "", f"Fix: {finding.fix}"])
    output.answer(as_json, {"findings": [finding.to_json() for finding in findings]}, text.table(rows))
    return int(any(finding.level == doctor.PROBLEM for finding in findings))


COMMANDS = [trials, trace, impact, why, compare, report, export, gc, doctor, completing.completion]
