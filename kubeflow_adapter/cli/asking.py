"""Commands that need only a store. None loads TensorFlow."""

from typing import Any

import click

import kubeflow_adapter as api
from kubeflow_adapter.cli import completing, options, output
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.results import text
from kubeflow_adapter.results.sweeps import experiment_lines
from kubeflow_adapter.values import printable


@click.command()
@click.argument("experiment", shell_complete=completing.experiments, required=False)
@click.option("--csv", type=options.PATH, is_flag=False, flag_value="-", metavar="[FILE]", help="Write them as CSV.")
@options.question
def trials(experiment: str | None, csv: str | None, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Show an experiment's trials, best first. Without one, list the experiments."""
    if experiment is None:
        if csv:
            raise BadInput("CSV is written for one experiment. Name it first: trials EXPERIMENT --csv [FILE].")
        sweeps = [sweep for sweep in api.Lineage(store).experiments() if namespace in (None, sweep.namespace)]
        output.answer(as_json, {"experiments": [s.to_json() for s in sweeps]}, experiment_lines(sweeps))
        return
    sweep = api.Lineage(store).trials(experiment, namespace)
    if csv:
        output.deliver(sweep.to_csv(), csv, as_json, sweep.to_json())
    else:
        output.show(sweep, as_json)


@click.command()
@click.argument("artifact", type=options.PATH)
@click.option("--reusers", is_flag=True, help="List all who reused each step.")
@click.option("--format", "form", type=click.Choice(["tree", "mermaid", "dot"]), default="tree", help="How to draw it.")
@options.output
@options.question
def trace(artifact: str, reusers: bool, form: str, out: str | None, **given: Any) -> None:
    """Go back from an artifact's id or path to its trial, pods and data."""
    found = api.Lineage(given["store"]).trace(artifact, reusers=reusers)
    tree = "".join(f"{printable(line)}\n" for line in found.lines())
    drawn = tree if form == "tree" else found.to_mermaid() if form == "mermaid" else found.to_dot()
    output.deliver(drawn, out, given["as_json"], found.to_json())


@click.command()
@click.argument("artifact", type=options.PATH, required=False)
@click.option("--pod", metavar="NAME", help="Start from what this pod ran.")
@options.question
def impact(artifact: str | None, pod: str | None, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Go forward from an artifact, a data or code file, or a pod, to all that depends on it."""
    output.show(api.Lineage(store).impact(artifact, pod=pod, namespace=namespace), as_json)


@click.command()
@click.argument("run_or_trial", shell_complete=completing.trials)
@click.argument("node")
@options.question
def why(run_or_trial: str, node: str, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Say why a step ran, or whose result it reused."""
    output.show(api.Lineage(store).why(run_or_trial, node, namespace), as_json)


@click.command()
@click.argument("first", metavar="TRIAL", shell_complete=completing.trials)
@click.argument("second", metavar="TRIAL", shell_complete=completing.trials)
@options.question
def compare(first: str, second: str, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Set two trials or runs side by side, and find the first step at which they part."""
    output.show(api.Lineage(store).compare(first, second, namespace), as_json)


@click.command()
@click.argument("experiment", shell_complete=completing.experiments)
@click.option(
    "-o", "--output", "out", type=options.PATH, default="report.html", metavar="OUT", help="By default, report.html."
)
@options.question
def report(experiment: str, out: str, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Write an experiment's plots, lineage and trials as one HTML page."""
    output.deliver(api.Lineage(store).report(experiment, namespace=namespace), out, as_json, {"file": out})


@click.command()
@click.argument("experiment", shell_complete=completing.experiments)
@click.option("--mlflow", "uri", required=True, metavar="URI", help="MLflow's tracking URI.")
@click.option("--mlflow-experiment", metavar="NAME", help="Where the runs go. By default, the experiment's own name.")
@click.option("--register", metavar="NAME", help="Register the promoted trial's model under this name.")
@options.question
def export(experiment: str, uri: str, store: str | None, as_json: bool, **how: Any) -> None:
    """Write an experiment to MLflow, with a run for each trial. Exporting again updates the runs."""
    done = api.Lineage(store).export(experiment, uri, **how)
    output.show(done, as_json)
    output.warn(done.warnings)


@click.command()
@click.option("--keep-best", type=click.IntRange(0), default=3, metavar="N", help="Of each experiment. 3 by default.")
@click.option("--older-than", metavar="DURATION", help="Only what ended longer ago. It ends in s, m, h or d.")
@click.option("--yes", is_flag=True, help="Remove them. Without it, they are only listed.")
@options.store
@click.option("--root", hidden=True, expose_value=False)
@options.as_json
def gc(store: str | None, as_json: bool, **how: Any) -> None:
    """Free the files of losing trials and dead attempts. Their lineage and metrics stay."""
    found = api.gc(store, **how)
    output.show(found, as_json)
    output.warn(found.warnings)


@click.command()
@options.store
@options.root
@options.as_json
def doctor(store: str | None, root: str | None, as_json: bool) -> int:
    """Say what is wrong with this install or store, and the fix."""
    from kubeflow_adapter.runtime import doctor

    findings = doctor.doctor(store, root)
    rows: list[list[str]] = []
    for finding in findings:
        rows.append([finding.level, finding.subject, finding.message])
        if finding.fix:
            rows.append(["", "", f"Fix: {finding.fix}"])
    output.answer(as_json, {"findings": [finding.to_json() for finding in findings]}, text.table(rows))
    return int(any(finding.level == doctor.PROBLEM for finding in findings))


COMMANDS = [trials, trace, impact, why, compare, report, export, gc, doctor, completing.completion]
