"""`provision`: all that sweeps need in a namespace."""

import base64
import contextlib
import dataclasses
import secrets as randomness
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

import yaml

from kubeflow_adapter import redaction
from kubeflow_adapter.cluster import reachability, roles
from kubeflow_adapter.cluster.kfp_backend import KFPS_SECRET
from kubeflow_adapter.cluster.kfp_install import KfpInstall
from kubeflow_adapter.cluster.kubernetes_api import Exists, Forbidden, Kubernetes, Missing
from kubeflow_adapter.cluster.namespace import DATABASE, MOUNT, NAME, NamespaceSettings
from kubeflow_adapter.cluster.settings import Cluster, require, require_amount
from kubeflow_adapter.cluster.workloads import KATIB_LABEL, KubeObject
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import documents, is_staged
from kubeflow_adapter.pipeline import env as environments
from kubeflow_adapter.results import Answer

_HOLD_DATA = ("Secret", "PersistentVolumeClaim")


@dataclass(frozen=True)
class Provision(Answer):
    """The `objects` of a `namespace`. Once they are applied, `changes` says what became of each, in their place."""

    namespace: str
    objects: Sequence[KubeObject] = dataclasses.field(default=(), repr=False)
    changes: Mapping[str, str] = dataclasses.field(default_factory=dict)
    warnings: Sequence[str] = ()

    @property
    def yaml(self) -> str:
        return documents.dump(*self.objects)

    def lines(self) -> Iterator[str]:
        yield from (f"{name} {change}" for name, change in self.changes.items())
        yield f"Next: kubeflow-adapter submit PIPELINE EXPERIMENT.yaml -n {self.namespace} --image IMAGE --wait"


@dataclass(frozen=True)
class _Wishes:
    users: Sequence[str]
    size: str
    storage_class: str | None
    database_image: str | None


def provision(
    namespace: str,
    *,
    apply: bool = False,
    users: Sequence[str] = (),
    store: str | None = None,
    store_password_secret: str | None = None,
    store_ca_secret: str | None = None,
    volumes: Mapping[str, str] | None = None,
    root: str | None = None,
    secrets: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    size: str = "20Gi",
    storage_class: str | None = None,
    database_image: str | None = None,
) -> Provision:
    """Write the roles, a claim, a database with a new password, and the settings that `-n` then finds.

    `store_password_secret`, `store_ca_secret` and `secrets` are as in `Cluster`.

    Args:
        namespace: Where sweeps will run. It is created if there is none.
        apply: Create on the cluster of your kubeconfig whatever is missing. No password or claim is ever replaced.
        users: Who gets the role that lets them sweep and promote there.
        store: The URL of an existing database, as pods reach it, in place of ours.
        volumes: Existing claims, each with the path to mount it at, in place of ours.
        root: A bucket's URL, in place of our claim. Or a folder on one of the volumes.
        env: Variables for every pod, such as the bucket's address.
        size: That of our claim.
        storage_class: For our claims, in place of the cluster's default.
        database_image: In place of `mariadb:11.4`, as from a mirror.
    """
    roles.check_namespace(namespace)
    require_amount("memory", size, "size")
    for name in filter(None, [storage_class, database_image]):
        require(name, r"\w[-\w.:/@]*", "name", "it as Kubernetes does")
    named = {"store": store, "root": root, "volumes": volumes, "secrets": secrets, "env": env}
    named |= {"store_password_secret": store_password_secret, "store_ca_secret": store_ca_secret}
    given = NamespaceSettings.from_fields({"store": "", "root": ""} | {k: v for k, v in named.items() if v})
    wishes = _Wishes([users] if isinstance(users, str) else users, size, storage_class, database_image)
    if not apply:
        objects = _objects(namespace, _completed(namespace, given), wishes)
        keep = "this holds a new password, so keep it out of version control. With --apply, it is never shown"
        return Provision(namespace, objects, warnings=[keep] * any(each["kind"] == "Secret" for each in objects))
    return _applied(Kubernetes(namespace), given, wishes)


def _completed(namespace: str, given: NamespaceSettings) -> NamespaceSettings:
    """With our own claim and database wherever it names none. What pods could not use is refused."""
    volumes = given.volumes or ({} if is_staged(given.root) else {NAME: MOUNT})
    root = given.root.rstrip("/") or f"{next(iter(volumes.values())).rstrip('/')}/root"
    if not given.store and (given.store_password_secret or given.store_ca_secret):
        raise BadInput("Our database has a Secret of its own", fix="To use another database, give its --store too.")
    password = given.store_password_secret if given.store else f"{DATABASE}/password"
    pods = Cluster("any", volumes, given.secrets, password, store_ca_secret=given.store_ca_secret)
    store = reachability.store_for_pods(given.store or _own_store(namespace), None, pods, volumes.values())
    assert store is not None
    if not store.is_server:
        raise BadInput(f"The file {store} could not be asked from outside", fix="Give a database, or drop --store.")
    reachability.check_root(root, environments.checked(given.env))
    reachability.check_shared(root, store, volumes.values())
    for name in (n for n, text in given.env.items() if redaction.may_be_secret(n, text)):
        raise BadInput(f"{name} would be readable in a ConfigMap", fix=f"Give --secret {name}=SECRET/KEY.")
    return dataclasses.replace(given, store=repr(store), root=root, volumes=volumes, store_password_secret=password)


def _own_store(namespace: str) -> str:
    return f"mysql://mlmd@{DATABASE}.{namespace}:3306/metadata"


def _objects(namespace: str, settings: NamespaceSettings, wishes: _Wishes) -> list[KubeObject]:
    objects = list(yaml.safe_load_all(roles.yaml_for(namespace)))
    readable = sorted({s.partition("/")[0] for s in (settings.store_password_secret, settings.store_ca_secret) if s})
    if readable:  # A command that asks the store logs in as the pods do.
        objects[0]["rules"].append(
            {"apiGroups": [""], "resources": ["secrets"], "resourceNames": readable, "verbs": ["get"]}
        )
    if wishes.users:
        objects.append(_binding_for(wishes.users))
    if NAME in settings.volumes:
        objects.append(_claim(NAME, wishes.size, wishes.storage_class))
    if settings.store == _own_store(namespace):
        service, server = yaml.safe_load_all(resources.files(__package__).joinpath("database.yaml").read_text())
        (container,) = server["spec"]["template"]["spec"]["containers"]
        container["image"] = wishes.database_image or container["image"]
        password = {"password": base64.b64encode(randomness.token_hex(16).encode()).decode()}
        # Since it is immutable, applying the YAML of another `provision` cannot replace it.
        objects += [_secret(DATABASE, password) | {"immutable": True}, _claim(DATABASE, "5Gi", wishes.storage_class)]
        objects += [service, server]
    objects.append(settings.config_map())  # It is last, so that it is found only once all the rest is there.
    for each in objects:
        each["metadata"]["namespace"] = namespace
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": KATIB_LABEL}}, *objects]


def _binding_for(users: Sequence[str]) -> KubeObject:
    group = "rbac.authorization.k8s.io"
    return {
        "apiVersion": f"{group}/v1",
        "kind": "RoleBinding",
        "metadata": {"name": roles.USER_ROLE},
        "roleRef": {"apiGroup": group, "kind": "Role", "name": roles.USER_ROLE},
        "subjects": [{"apiGroup": group, "kind": "User", "name": user} for user in dict.fromkeys(users)],
    }


def _claim(name: str, size: str, storage_class: str | None) -> KubeObject:
    """Every kind of storage has this mode. Pods that share such a claim are kept on one node."""
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    chosen = {"storageClassName": storage_class} if storage_class else {}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec | chosen}


def _secret(name: str, data: Mapping[str, str]) -> KubeObject:
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}


def _applied(kubernetes: Kubernetes, given: NamespaceSettings, wishes: _Wishes) -> Provision:
    namespace, kfp = kubernetes.namespace, None
    settings = _over(NamespaceSettings.of(kubernetes), given, namespace)
    with contextlib.suppress(Forbidden):
        kfp = KfpInstall.seen(kubernetes)
        settings = dataclasses.replace(settings, kfp=dataclasses.asdict(kfp) if kfp else {})
    for claim in (c for c in settings.volumes if c != NAME and not kubernetes.find("PersistentVolumeClaim", c)):
        raise BadInput(f"{namespace} has no claim {claim}", fix="Create it, or drop --volume to get one of ours.")
    _, *objects = _objects(namespace, settings, wishes)
    changes, warnings = _ensure_namespace(kubernetes)
    # Any run on a single-user KFP can read this Secret. A multi-user KFP gives each of its namespaces another.
    if kfp and not kfp.is_multi_user:
        with contextlib.suppress(Forbidden):
            if keys := kubernetes.within(kfp.namespace).find("Secret", KFPS_SECRET):
                objects.insert(-1, _secret(KFPS_SECRET, keys["data"]))
    # All are read first, so that a user who may not do this is refused before anything is made.
    for wanted, found in [(each, kubernetes.find(each["kind"], each["metadata"]["name"])) for each in objects]:
        changes[f"{wanted['kind'].lower()}/{wanted['metadata']['name']}"] = _ensure(kubernetes, wanted, found, wishes)
    return Provision(namespace, changes=changes, warnings=warnings)


def _over(earlier: NamespaceSettings | None, given: NamespaceSettings, namespace: str) -> NamespaceSettings:
    """Earlier settings stand unless they are given again. The store and the root cannot be moved by accident."""
    if earlier is None:
        return _completed(namespace, given)
    again = {name: value for name, value in given.fields().items() if value}
    again |= {name: {**getattr(earlier, name), **getattr(given, name)} for name in ("volumes", "secrets", "env")}
    settings = _completed(namespace, dataclasses.replace(earlier, **again))
    moved = [name for name in ("store", "root") if getattr(settings, name) != getattr(earlier, name)]
    if moved or not settings.volumes.items() >= earlier.volumes.items():
        what = f"the {moved[0]} {getattr(earlier, moved[0])}" if moved else "its volumes at other paths"
        fix = f"To start over, first run: kubectl delete configmap {NAME} -n {namespace}"
        raise BadInput(f"{namespace} has {what}, and its sweeps and served models would be left behind", fix=fix)
    return settings


def _ensure_namespace(kubernetes: Kubernetes) -> tuple[dict[str, str], list[str]]:
    name, labels = kubernetes.namespace, {}
    with contextlib.suppress(Missing, Forbidden):
        kubernetes.listed("Experiment")
        labels = KATIB_LABEL
    try:
        if (found := kubernetes.find("Namespace", name)) is None:
            kubernetes.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
            return {f"namespace/{name}": "created"}, []
        if not labels.keys() <= found["metadata"].get("labels", {}).keys():
            kubernetes.patch("Namespace", name, {"metadata": {"labels": labels}})
            return {f"namespace/{name}": "labelled for Katib"}, []
    except Forbidden:
        return {}, [f"you may not label {name} for Katib, so sweeps may have to use our scheduler"] * bool(labels)
    return {}, []


def _ensure(kubernetes: Kubernetes, wanted: KubeObject, found: KubeObject | None, wishes: _Wishes) -> str:
    kind = wanted["kind"]
    if found is None:
        with contextlib.suppress(Exists):  # Someone else is provisioning too.
            kubernetes.create(wanted)
        return "created"
    changes: KubeObject
    if kind == "RoleBinding":
        others = [subject for subject in found.get("subjects", ()) if subject not in wanted["subjects"]]
        is_whole = len(others) + len(wanted["subjects"]) == len(found.get("subjects", ()))
        changes = {} if is_whole else {"subjects": [*others, *wanted["subjects"]]}
    elif kind == "Deployment":
        (container,) = found["spec"]["template"]["spec"]["containers"][:1]
        is_same = wishes.database_image in (None, container["image"])
        pod = {"containers": [container | {"image": wishes.database_image}]}
        changes = {} if is_same else {"spec": {"template": {"spec": pod}}}
    else:
        parts = () if kind in _HOLD_DATA else ("rules", "data")
        changes = {part: wanted[part] for part in parts if wanted.get(part) != found.get(part)}
    if changes:
        kubernetes.patch(kind, wanted["metadata"]["name"], changes)
    return "updated" if changes else "unchanged"
