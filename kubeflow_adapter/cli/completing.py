"""Shell completion: the script that turns it on, and the names that it offers from the store."""

import contextlib
from collections.abc import Callable
from typing import Any

import click
from click.shell_completion import get_completion_class

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.store import StoredTrial, names


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a completion script. In ~/.bashrc: eval "$(kubeflow-adapter completion bash)"."""
    kind: Any = get_completion_class(shell)
    click.echo(kind(context.find_root().command, {}, "kubeflow-adapter", "_KUBEFLOW_ADAPTER_COMPLETE").source())


def _names_of(kind: str) -> Callable[[click.Context, click.Parameter, str], list[str]]:
    def offer(context: click.Context, _: click.Parameter, start: str) -> list[str]:
        from kubeflow_adapter.store.client import Store

        with contextlib.suppress(AdapterError):
            found = Store.open(context.params.get("store"), create=False).contexts_of_type(StoredTrial, kind)
            return sorted({n for c in found if (n := c.given_name).startswith(start) and n.isprintable()})
        return []

    return offer


experiments, trials = _names_of(names.EXPERIMENT), _names_of(names.TRIAL)
