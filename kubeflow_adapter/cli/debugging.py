"""Commands for finding out why a step failed."""

import contextlib
import sys
from typing import Any

import click

from kubeflow_adapter.cli import completing, options, output
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.results import text
from kubeflow_adapter.results.steps import step_line
from kubeflow_adapter.values import printable


@click.command()
@click.argument("run_or_trial", shell_complete=completing.trials)
@click.argument("node", required=False, metavar="[STEP]")
@click.option("-f", "--follow", is_flag=True, help="Go on printing until it ends.")
@options.errand_image
@options.environment
@options.asking
def logs(run_or_trial: str, node: str | None, follow: bool, as_json: bool, **given: Any) -> None:
    """Print the output of a run, a trial or one step, even after its pod is gone."""
    from kubeflow_adapter.debugging.reading import LogReader

    variables = env.parse(given["env"], given["env_file"])
    reader = LogReader(options.shipping_from(given), given["store"], run_or_trial, node, variables)
    pieces = reader.follow() if follow else [reader.read()]
    if as_json:
        output.answer(True, {"log": "".join(pieces)}, [])
        return
    for piece in pieces:
        lines = piece.replace("\r\n", "\n").replace("\r", "\n").expandtabs().split("\n")
        sys.stdout.buffer.write("\n".join(map(printable, lines)).encode(sys.stdout.encoding, errors="replace"))
        sys.stdout.flush()
    for line in reader.failures():
        output.tell(line)


@click.command()
@click.argument("pipeline", type=options.PATH)
@click.argument("run_or_trial", shell_complete=completing.trials)
@click.argument("node", metavar="STEP")
@options.factory
@options.param
@options.environment
@click.option("--allow", multiple=True, metavar="STEP", help="Run it though it deploys, and let it write for real.")
@options.stand_ins
@options.question
def debug(pipeline: str, run_or_trial: str, node: str, as_json: bool, **given: Any) -> int:
    """Run one step on its stored inputs with today's code. pdb stops where it fails, and nothing is stored."""
    from kubeflow_adapter.debugging.replay import replay

    with output.diverted(verbose=True) if as_json else contextlib.nullcontext():
        step = replay(options.setup_from(pipeline, given), run_or_trial, node, given["namespace"])
    metrics = text.pairs({name: float(values[-1]) for name, values in step.metrics.items()})
    output.answer(as_json, step.to_json(), filter(None, [step_line(step), metrics, "Nothing was stored."]))
    return int(not step.succeeded)


COMMANDS = [logs, debug]
