"""What counts in the key of a task that runs on a KFP backend, and what cannot be seen from outside its pod."""

import re
from collections.abc import Iterator
from typing import Any

from kubeflow_adapter.code_digest import Habit
from kubeflow_adapter.errors import listing
from kubeflow_adapter.files import has_url
from kubeflow_adapter.frontends.kfp.python import PythonComponent
from kubeflow_adapter.frontends.kfp.task import CREATE_CLAIM, DELETE_CLAIM, Json, Task, TaskCall
from kubeflow_adapter.values import digest, texts_in

# These say where, when and with how much a pod runs. Any other setting counts, even one that we do not know.
_PLACEMENT = {
    *("nodeSelector", "nodeAffinity", "podAffinity", "tolerations", "podMetadata"),
    *("imagePullSecret", "imagePullPolicy", "activeDeadlineSeconds", "enabledSharedMemory"),
}
_BY_NAME = {"Secret": ("secretAsEnv", "secretAsVolume"), "ConfigMap": ("configMapAsEnv", "configMapAsVolume")}
_CLAIM_ACTIONS = {CREATE_CLAIM: "creates", DELETE_CLAIM: "deletes"}
_ONCE = "no result is reused beyond its experiment"


def entries_of(task: Task) -> dict[str, str]:
    """The entries are stored, so whatever may hold a password is a digest."""
    container, settings = task.container, task.kubernetes
    entries = {
        "image on KFP": task.image,
        "command": digest(container.get("command", [])),
        "arguments": digest(container.get("args", [])),
        "interface": digest(task.component.get("inputDefinitions"), task.component.get("outputDefinitions")),
    }
    if component := PythonComponent.of(task):  # Its packages are in the command too. This lets `why` name them.
        entries["packages"] = digest(component.packages)
    for name in dict.fromkeys(variable["name"] for variable in container.get("env", ())):
        entries[f"variable {name}"] = digest([variable for variable in container["env"] if variable["name"] == name])

    counted = settings.keys() - _PLACEMENT
    if "fieldPathAsEnv" in settings:  # The task may read its pod's labels.
        counted |= settings.keys() & {"podMetadata"}
    if passed_on := task.component.get("taskConfigPassthroughs"):  # The task is told its own settings.
        counted = set(settings)
        entries["resources"] = digest(passed_on, container.get("resources"))
    return entries | {f"setting {name}": digest(settings[name]) for name in sorted(counted)}


def warnings_of(task: Task) -> list[str]:
    """What makes it a source. None names the task, so that tasks with the same image give the same warning."""
    image = task.image
    if image in _CLAIM_ACTIONS:
        return []
    warnings = []
    if "@sha256:" not in image:
        which = "an image that a parameter names" if "{{" in image else f"the image {image}"
        warnings.append(f"{which} can change under its name, so {_ONCE}. Name it by digest")
    if (component := PythonComponent.of(task)) and (loose := list(_unpinned(component))):
        warnings.append(f"{listing(loose)} can get a new release, so {_ONCE}. Pin each package as NAME==VERSION")
    for kind, settings in _BY_NAME.items():
        for name in dict.fromkeys(_name_in(entry) for key in settings for entry in task.kubernetes.get(key, ())):
            which = f"the {kind} {name}" if name else f"a {kind} that a parameter names"
            warnings.append(f"{which} can change under its name, so {_ONCE}")
    return warnings


def why_never_reused(task: Task) -> str:
    if action := _CLAIM_ACTIONS.get(task.image):
        return f"it {action} a volume claim"
    if task.kubernetes.get("pvcMount"):
        return "it mounts a volume claim, whose files cannot be checked"
    if "{{workflow." in str([task.container.get(part) for part in ("command", "args", "env")]):
        return "it has a placeholder that Argo fills in anew for each run"
    return ""


def deletes_claim(task: Task) -> bool:
    return _CLAIM_ACTIONS.get(task.image) == "deletes"


def may_fetch(call: TaskCall) -> bool:
    """False only for a Python component that shows no sign of a client, a URL or a child process."""
    component = PythonComponent.of(call.task)
    if component is None or {Habit.NETWORK, Habit.NATIVE_CLIENT} & component.habits:
        return True
    given = texts_in([dict(call.given.parameters), list(call.task.container.get("env", ()))])
    return has_url(given) or bool(re.search(r"subprocess|os\.(system|popen)", component.source))


def named_claims(task: Task) -> set[str]:
    """The claims that it mounts and that every trial shares, as against those that `CreatePVC` makes for one run."""
    mounts = (mount.get("pvcNameParameter", mount) for mount in task.kubernetes.get("pvcMount", ()))
    found = (
        mount.get("runtimeValue", mount).get("constant") or mount.get("componentInputParameter") for mount in mounts
    )
    return set(filter(None, found))


def _unpinned(component: PythonComponent) -> Iterator[str]:
    for package, requirement in zip(component.packages, component.requirements(), strict=True):
        bounds = requirement.specifier if requirement else ()
        is_exact = any(bound.operator in ("==", "===") and "*" not in bound.version for bound in bounds)
        if not (is_exact or package.startswith("-") or re.search(r"@[0-9a-f]{40}\b", package)):
            yield _without_login(package)


def _without_login(package: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@|\?\S*", "", package)


def _name_in(entry: Json) -> Any:
    """The name of a Secret or a ConfigMap. Newer SDKs write it a second time, as a parameter."""
    parameter = entry.get("secretNameParameter") or entry.get("configMapNameParameter") or {}
    return parameter.get("runtimeValue", {}).get("constant") or entry.get("secretName") or entry.get("configMapName")
