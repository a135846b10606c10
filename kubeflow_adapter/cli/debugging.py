"""Commands for finding out why a step failed."""

from typing import Any

import click

from kubeflow_adapter.cli import completing, options, output
from kubeflow_adapter.pipeline import env


@click.command()
@click.argument("run_or_trial", shell_complete=completing.trials)
@click.argument("node", required=False)
@options.errand_image
@options.environment
@options.asking
def logs(run_or_trial: str, node: str | None, as_json: bool, **given: Any) -> None:
    """Print what a run or a trial has printed, even after its pod is gone. With NODE, the log that has that step."""
    variables = env.parse(given["env"], given["env_file"])
    log = options.shipping_from(given).logs(given["store"], run_or_trial, node, variables)
    output.answer(as_json, {"log": log}, log.replace("\r\n", "\n").expandtabs().split("\n"))


COMMANDS = [logs]
