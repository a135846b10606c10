"""Options that mean the same on every command that has them."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

import kubeflow_adapter as api
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.results import commands, text
from kubeflow_adapter.store.location import Location

if TYPE_CHECKING:
    from kubeflow_adapter.sweep.remote.errands.routing import Shipping

Decorator = Callable[[Any], Any]


PATH = click.Path(readable=False)  # Checks nothing. It makes a shell complete file names.


def together(*options: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _note_store(context: click.Context, option: click.Parameter, given: str | None) -> str | None:
    """So that the commands which we print name the store as the user did."""
    if given and not context.resilient_parsing:
        shown = text.short_path(repr(Location.of(given))) if option.name == "store" else given
        commands.STORE_OPTIONS.set([*commands.STORE_OPTIONS.get(), option.opts[0], shown])
    return given


def _note_namespace(_: click.Context, __: click.Parameter, given: str | None) -> str | None:
    commands.NAMESPACE.set(given)
    return given


store = click.option(
    "--store",
    type=PATH,
    metavar="URL",
    callback=_note_store,
    help="A SQLite path, or a mysql://, postgresql:// or grpc[s]:// URL.",
)
password_secret = click.option(
    "--store-password-secret", metavar="SECRET/KEY", callback=_note_store, help="Where the store's password is."
)
ca_secret = click.option("--store-ca-secret", metavar="SECRET/KEY", help="Where the store's CA certificate is.")
volume = click.option("--volume", multiple=True, metavar="CLAIM:PATH", help="Mount a PersistentVolumeClaim.")
secret = click.option("--secret", multiple=True, metavar="K=SECRET/KEY", help="A variable from a Secret.")
root = click.option("--root", type=PATH, metavar="DIR", help="The folder for outputs, in place of the pipeline's own.")
best_of = click.option("--best-of", metavar="EXPERIMENT", help="Take the parameters of its promoted or best trial.")
namespace = click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    callback=_note_namespace,
    help="A Kubernetes namespace. After provision, it gives the store.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, and nothing else.")
output = click.option("-o", "--output", "out", type=PATH, metavar="OUT", help="A file, in place of standard output.")
verbose = click.option("-v", "--verbose", is_flag=True, help="Show the steps' own output, in place of a log file.")
environment = together(
    click.option("--env", multiple=True, metavar="K=V", help="A variable for every step. Repeatable."),
    click.option(
        "--env-file", type=PATH, multiple=True, metavar="FILE", help="Variables from a file. --env wins over it."
    ),
)
errand_image = click.option("--image", metavar="I", help="For its Job on a cluster, in place of the sweep's.")
anyway = click.option("--anyway", is_flag=True, help="Serve a model that was rolled back, is worse or is unconfirmed.")
force = click.option("--force", multiple=True, metavar="NODE", help="Compute this node even if its result is stored.")
enable_cache = click.option(
    "--cache", "enable_cache", is_flag=True, help="Turn the cache on for a pipeline that leaves it off."
)
factory = together(
    click.option("--arg", multiple=True, metavar="N=V", help="An argument for the pipeline's function. Repeatable."),
    click.option("--args-file", type=PATH, metavar="FILE", help="Its arguments, as a YAML or JSON mapping."),
)
param = click.option(
    "--param", multiple=True, metavar="N=V", help="A value for a pipeline's input, a path or an argument."
)
stand_ins = together(
    click.option("--on-host", is_flag=True, help="Run container components' commands here, without their images."),
    click.option(
        "--mount", multiple=True, metavar="CLAIM=FOLDER", help="The folder that stands in for an existing claim."
    ),
)
pipeline = together(
    factory,
    param,
    click.option("--bind", multiple=True, metavar="NAME=PATH", help="A short name for a path."),
    store,
    root,
    environment,
    click.option("--deploy", multiple=True, metavar="NODE", help="A step that deploys, and so waits for promote."),
    click.option("--allow", multiple=True, metavar="NODE", help="Let trials run this step, and write where it likes."),
    click.option("--until", metavar="NODE", help="Run only this node and its ancestors. Trials run it too."),
    enable_cache,
    click.option("--no-cache", is_flag=True, help="Compute every step."),
    click.option(
        "--reuse", multiple=True, metavar="NODE[=DURATION]", help="Trust a source's stored result, or for that long."
    ),
    stand_ins,
    namespace,
    as_json,
)
# A question takes these too, so that one line of options serves every command.
question = together(store, click.option("--root", hidden=True, expose_value=False), namespace, as_json)
asking = together(password_secret, question)


def pods(required: bool) -> Decorator:
    resource = "For every step, or with NODE= for one."
    return together(
        click.option("--image", required=required, metavar="I", help="An image with the pipeline's code."),
        volume,
        secret,
        password_secret,
        ca_secret,
        click.option("--cpu", multiple=True, metavar="[NODE=]N", help=resource),
        click.option("--memory", multiple=True, metavar="[NODE=]SIZE", help=resource),
        click.option("--gpu", multiple=True, metavar="[NODE=]N", help=resource),
        click.option("--node-selector", multiple=True, metavar="K=V", help="Run only on nodes with this label."),
        click.option("--label", multiple=True, metavar="K=V", help="A label for each pod."),
        click.option("--image-pull-secret", metavar="SECRET", help="For a private registry."),
        click.option("--retries", type=click.IntRange(0), metavar="N", help="For a failed task, or a killed trial."),
        click.option("--restricted", is_flag=True, help='Write pods that pass the "restricted" pod security level.'),
    )


sweeping = together(
    click.option("--seed", type=click.IntRange(0), metavar="N", help="Make the suggestions repeatable."),
    click.option("--restart", is_flag=True, help="Start anew under the same name. Earlier trials are kept."),
    click.option(
        "--continue", "continue_", is_flag=True, help="Keep the trials, though the space or the code changed."
    ),
    click.option("--retry-failed", is_flag=True, help="Run only the failed trials again."),
    click.option("--learn-from", metavar="EXPERIMENT", help="Try its best parameters first, as after new data."),
    click.option("--time-limit", metavar="DURATION", help="Stop the sweep after this long. It ends in s, m, h or d."),
    click.option("--deadline", type=click.IntRange(1), metavar="SECONDS", help="End a trial that runs longer."),
)
trial_pods = together(
    click.option(
        "--scheduler",
        type=click.Choice(["katib", "kubernetes"]),
        help="Who runs the loop. By default, Katib if it can.",
    ),
    click.option("--trial-kind", type=click.Choice(["job", "kfp"]), help="A trial in one pod, or its steps on KFP."),
    click.option("--service-account", metavar="NAME", help="For each trial's Job."),
    click.option("--retain", is_flag=True, help="Keep finished Jobs and their pods."),
    click.option("--istio", is_flag=True, help="Let Istio add its sidecar."),
    click.option("--kfp-endpoint", metavar="URL", help="KFP's API, as pods reach it."),
    click.option("--db-manager", metavar="HOST:PORT", help="Katib's DB manager, as pods reach it."),
)


def sweeping_from(given: dict[str, Any]) -> dict[str, Any]:
    """Without the deadline, which on a cluster is a setting of the pods."""
    return {name: given[name] for name in ("seed", "restart", "continue_", "retry_failed", "learn_from", "time_limit")}


def cluster_from(given: dict[str, Any]) -> "api.Cluster":
    return api.Cluster(**pods_from(given))


def pods_from(given: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Cluster` that the user has set."""
    resources: dict[str, dict[str, str]] = {}
    for kind in ("cpu", "memory", "gpu"):
        for node, _, amount in (entry.rpartition("=") for entry in given.get(kind, ())):
            resources.setdefault(node, {})[kind] = amount
    same_name = {name: given.get(name) for name in api.Cluster.__dataclass_fields__ if name != "node_selector"}
    chosen: dict[str, Any] = {name: v for name, v in same_name.items() if v is not None and v is not False}
    mappings = {
        "node_selector": dict(pairs("--node-selector", given.get("node_selector", ()))),
        "volumes": {claim: path for claim, _, path in (entry.partition(":") for entry in given.get("volume", ()))},
        "secrets": dict(pairs("--secret", given.get("secret", ()))),
        "labels": dict(pairs("--label", given.get("label", ()))),
        "resources": resources,
    }
    return chosen | {name: mapping for name, mapping in mappings.items() if mapping}


def shipping_from(given: dict[str, Any]) -> "Shipping":
    from kubeflow_adapter.cli.progress import SweepProgress
    from kubeflow_adapter.sweep.remote.errands.routing import Shipping

    return Shipping(given["namespace"], pods_from(given), SweepProgress(remember_store=False))


def setup_from(reference: str, given: dict[str, Any]) -> "api.Setup":
    from kubeflow_adapter.files import documents
    from kubeflow_adapter.pipeline.arguments import Typed

    from_file = documents.read_mapping(given["args_file"]) if given.get("args_file") else {}
    aliases: dict[str, list[str]] = {}
    for name, path in pairs("--bind", given.get("bind", ())):
        aliases.setdefault(name, []).append(path)
    return api.Setup(
        reference,
        arguments=from_file | {name: Typed(value) for name, value in pairs("--arg", given["arg"])},
        parameters={name: Typed(value) for name, value in pairs("--param", given.get("param", ()))},
        bind=aliases,
        store=given.get("store"),
        root=given.get("root"),
        env=env.parse(given.get("env", ()), given.get("env_file", ())),
        until=given.get("until"),
        cache=not given.get("no_cache"),
        enable_cache=bool(given.get("enable_cache")),
        deploy_steps=given.get("deploy", ()),
        allow=given.get("allow", ()),
        reuse=given.get("reuse", ()),
        on_host=bool(given.get("on_host")),
        mounts=dict(pairs("--mount", given.get("mount", ()))),
    )


def pairs(flag: str, entries: Iterable[str]) -> list[tuple[str, str]]:
    for entry in entries:
        if "=" not in entry[1:]:
            raise BadInput(f"{flag} {entry!r} is not NAME=VALUE. Add the missing part.")
    return [(name, value) for name, _, value in (entry.partition("=") for entry in entries)]
