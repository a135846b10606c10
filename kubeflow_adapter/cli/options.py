"""Options that mean the same on every command that has them."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from kubeflow_adapter.errors import BadInput

if TYPE_CHECKING:
    from kubeflow_adapter.runtime.setup import Setup

Decorator = Callable[[Any], Any]


def together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


store = click.option("--store", metavar="URL", help="A SQLite path, or a mysql://, postgresql:// or grpc:// URL.")
root = click.option("--root", metavar="DIR", help="The folder for outputs, in place of the pipeline's own.")
namespace = click.option("-n", "--namespace", metavar="NAME", help="The experiment's Kubernetes namespace.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, and nothing else.")
verbose = click.option("-v", "--verbose", is_flag=True, help="Show the steps' own output, in place of a log file.")
environment = together(
    click.option("--env", multiple=True, metavar="K=V", help="A variable for every step. Repeatable."),
    click.option("--env-file", multiple=True, metavar="FILE", help="Variables from a file. --env wins over it."),
)
factory = together(
    click.option("--arg", multiple=True, metavar="N=V", help="An argument for the pipeline's function. Repeatable."),
    click.option("--args-file", metavar="FILE", help="Its arguments, as a YAML or JSON mapping."),
)
pipeline = together(
    factory,
    click.option("--param", multiple=True, metavar="N=V", help="A value for a RuntimeParameter or a path."),
    click.option("--bind", multiple=True, metavar="NAME=PATH", help="A short name for a path."),
    store,
    root,
    environment,
    click.option("--until", metavar="NODE", help="Run only this node and its ancestors."),
    click.option("--no-cache", is_flag=True, help="Compute every step."),
    namespace,
    as_json,
)
# A question takes these too, so that one line of options serves every command.
question = together(store, click.option("--root", hidden=True, expose_value=False), namespace, as_json)


def setup_from(reference: str, given: dict[str, Any]) -> "Setup":
    from kubeflow_adapter import documents, env
    from kubeflow_adapter.runtime.arguments import Typed
    from kubeflow_adapter.runtime.setup import Setup

    from_file = documents.read_mapping(given["args_file"]) if given.get("args_file") else {}
    aliases: dict[str, list[str]] = {}
    for name, path in pairs("--bind", given.get("bind", ())):
        aliases.setdefault(name, []).append(path)
    return Setup(
        reference,
        arguments=from_file | {name: Typed(value) for name, value in pairs("--arg", given["arg"])},
        parameters={name: Typed(value) for name, value in pairs("--param", given.get("param", ()))},
        bind=aliases,
        store=given.get("store"),
        root=given.get("root"),
        env=env.parse(given.get("env", ()), given.get("env_file", ())),
        until=given.get("until"),
        cache=not given.get("no_cache"),
    )


def pairs(flag: str, entries: Iterable[str]) -> list[tuple[str, str]]:
    for entry in entries:
        if "=" not in entry[1:]:
            raise BadInput(f"{flag} {entry!r} is not NAME=VALUE. Add the missing part.")
    return [(name, value) for name, _, value in (entry.partition("=") for entry in entries)]
