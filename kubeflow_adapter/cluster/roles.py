"""The accounts and the roles that sweeps need in a namespace."""

import re
from importlib import resources

from kubeflow_adapter.errors import BadInput

USER_ROLE, SWEEP_ACCOUNT, TRIAL_ACCOUNT = "kubeflow-adapter", "kubeflow-adapter-sweep", "kubeflow-adapter-trial"


def check_namespace(name: str) -> None:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
        raise BadInput(f"{name!r} is no namespace. Write up to 63 lowercase letters, digits and -.")


def yaml_for(namespace: str) -> str:
    check_namespace(namespace)
    return resources.files(__package__).joinpath("roles.yaml").read_text().replace("NAMESPACE", f'"{namespace}"')
