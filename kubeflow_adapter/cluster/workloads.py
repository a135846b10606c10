"""Find the containers of a Kubernetes workload, and set variables in them."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from kubeflow_adapter.errors import BadInput

KubeObject = dict[str, Any]
"""A Kubernetes object, or a part of one such as a container, in the form of its JSON."""

Entry = KubeObject
"""An item of a container's `env`."""

TRIAL_LABEL, EXPERIMENT_LABEL = "katib.kubeflow.org/trial", "katib.kubeflow.org/experiment"
KATIB_LABEL = {"katib.kubeflow.org/metrics-collector-injection": "enabled"}  # Katib wants it on a namespace.
TRAINING_JOBS = ("PyTorchJob", "TFJob", "XGBoostJob", "MPIJob", "PaddleJob", "JAXJob", "MXJob")
KINDS = ("Pod", "Job", "CronJob", "JobSet", "TrainJob", *TRAINING_JOBS)


def literal(name: str, value: str) -> Entry:
    """Kubernetes expands `$(X)` unless the `$` is doubled, and Katib's webhook refuses `value: ""`."""
    return {"name": name, "value": value.replace("$", "$$")} if value else {"name": name}


def pod_identity() -> list[Entry]:
    fields = {"KFP_NAMESPACE": "metadata.namespace", "KFP_POD_NAME": "metadata.name", "KFP_POD_UID": "metadata.uid"}
    return [_from_field(name, path) for name, path in fields.items()]


def trial_identity() -> list[Entry]:
    labels = {"KATIB_EXPERIMENT_NAME": EXPERIMENT_LABEL, "KATIB_TRIAL_NAME": TRIAL_LABEL}
    return [_from_field(name, f"metadata.labels['{label}']") for name, label in labels.items()]


def containers(workload: KubeObject) -> list[tuple[str, KubeObject]]:
    """Each container that runs the user's work, with its name. Empty for a kind that we do not know."""
    if workload.get("kind") == "TrainJob":
        spec = workload.get("spec")
        if isinstance(spec, dict) and spec.get("trainer") is None:
            spec["trainer"] = {}
        return [("node", trainer) for trainer in mappings_at(workload, "spec", "trainer")]
    return [(found.get("name", ""), found) for found in _all_containers(workload) if not _is_plumbing(found)]


def set_variables(workload: KubeObject, for_all: list[Entry], for_primary: Mapping[str, list[Entry]]) -> None:
    """A variable that is there keeps its place, so that `$(NAME)` in later ones still finds it."""
    wanted = containers(workload)
    # YAML anchors let containers share a list, or inherit one. Each gets its own before any is changed.
    lists = [id(found.get("env")) for found in _all_containers(workload)]
    for found in _all_containers(workload):
        anchor = getattr(getattr(found.get("env"), "anchor", None), "value", None)
        if getattr(found, "merge", None) or anchor or (found.get("env") and lists.count(id(found["env"])) > 1):
            found["env"] = _unanchored(found.get("env") or [])
            if not found["env"] and _is_plumbing(found):
                found["env"] = None
    for name, container in wanted:
        if container.get("env") is None:
            container["env"] = []
        if not isinstance(entries := container["env"], list) or not all(isinstance(e, dict) for e in entries):
            raise BadInput(f"The env of the container {name} is not a list of `name:` and `value:`. Correct it.")
        for entry in [*for_all, *for_primary.get(name, ())]:
            written = copy.deepcopy(entry)
            if "value" in entry:
                written["value"] = DoubleQuotedScalarString(entry["value"])
            if entry["name"].lower() in ("y", "n", "yes", "no", "on", "off"):  # Booleans, to Kubernetes' YAML.
                written["name"] = DoubleQuotedScalarString(entry["name"])
            places = [index for index, there in enumerate(entries) if there.get("name") == entry["name"]]
            for index in (index for index in places if entries[index] != entry):
                entries[index] = _in_place_of(entries[index], written)
            if not places:
                entries.append(written)


def mappings_at(value: Any, *path: str) -> Iterator[KubeObject]:
    """The mappings at a path. `*` takes every item or value, and `*Suffix` every key that ends so."""
    if not path:
        yield from [value] if isinstance(value, dict) else []
    elif isinstance(value, list) and path[0] == "*":
        yield from (found for item in value for found in mappings_at(item, *path[1:]))
    elif isinstance(value, dict):
        keys = [k for k in value if k == path[0] or (path[0][0] == "*" and str(k).endswith(path[0][1:]))]
        yield from (found for key in keys for found in mappings_at(value[key], *path[1:]))


def mapping_at(value: Any, *path: str) -> Any:
    """The first of those, or an empty one."""
    return next(mappings_at(value, *path), {})


def _all_containers(workload: KubeObject) -> list[KubeObject]:
    templates = {
        "Pod": (),
        "Job": ("spec", "template"),
        "CronJob": ("spec", "jobTemplate", "spec", "template"),
        "JobSet": ("spec", "replicatedJobs", "*", "template", "spec", "template"),
        **dict.fromkeys(TRAINING_JOBS, ("spec", "*ReplicaSpecs", "*", "template")),
    }
    path = templates.get(str(workload.get("kind")))
    return [] if path is None else list(mappings_at(workload, *path, "spec", "containers", "*"))


def _is_plumbing(container: KubeObject) -> bool:
    """Pathways' proxy and resource manager. Its workers are not: XLA_FLAGS takes effect there."""
    name = str(container.get("name"))
    return name.startswith("pathways-") and not name.startswith(("pathways-worker", "pathways-head"))


def _from_field(name: str, path: str) -> Entry:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _unanchored(value: Any) -> Any:
    twin = copy.deepcopy(value)
    for node in (twin, *(twin if isinstance(twin, list) else ())):
        if hasattr(node, "yaml_set_anchor"):
            node.yaml_set_anchor(None)
    return twin


def _in_place_of(old: Any, new: Entry) -> Any:
    """The new entry, with the old one's comments."""
    kept = _unanchored(old)
    for key in [key for key in kept if key not in new]:
        del kept[key]
    kept.update(new)
    return kept
