"""Commands that question a store. None loads TensorFlow."""

import click

from kubeflow_adapter.cli import options, output


@click.command()
@click.argument("experiment", required=False)
@options.question
def trials(experiment: str | None, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Show an experiment's trials, best first. Without one, list the experiments."""
    from kubeflow_adapter.lineage import Lineage, text

    if experiment is None:
        sweeps = [sweep for sweep in Lineage(store).experiments() if namespace in (None, sweep.namespace)]
        output.answer(as_json, {"experiments": [s.to_json() for s in sweeps]}, text.experiment_lines(sweeps))
        return
    sweep = Lineage(store).trials(experiment, namespace)
    output.answer(as_json, sweep.to_json(), text.sweep_lines(sweep))


@click.command()
@click.argument("artifact")
@click.option("--reusers", is_flag=True, help="List all who reused each step.")
@options.question
def trace(artifact: str, reusers: bool, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Go back from an artifact's id or path to its trial, pods and data."""
    from kubeflow_adapter.lineage import Lineage, text

    found = Lineage(store).trace(artifact, reusers=reusers)
    output.answer(as_json, found.to_json(), text.trace_lines(found))


@click.command()
@click.argument("run_or_trial")
@click.argument("node")
@options.question
def why(run_or_trial: str, node: str, store: str | None, namespace: str | None, as_json: bool) -> None:
    """Say why a step ran, or whose result it reused."""
    from kubeflow_adapter.lineage import Lineage, text

    found = Lineage(store).why(run_or_trial, node)
    output.answer(as_json, found.to_json(), text.why_lines(found))


@click.command()
@options.store
@options.root
@options.as_json
def doctor(store: str | None, root: str | None, as_json: bool) -> int:
    """Say what is wrong with this install or store, and the fix."""
    from kubeflow_adapter.lineage import text
    from kubeflow_adapter.runtime import doctor

    findings = doctor.doctor(store, root)
    rows = [
        row for f in findings for row in [[f.level, f.subject, f.message], *[["", "", f"Fix: {f.fix}"]] * bool(f.fix)]
    ]
    output.answer(as_json, {"findings": [finding.to_json() for finding in findings]}, text.table(rows))
    return int(any(finding.level == doctor.PROBLEM for finding in findings))


COMMANDS = [trials, trace, why, doctor]
