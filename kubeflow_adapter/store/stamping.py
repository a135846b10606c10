"""The properties that say who ran an execution."""

import os
import socket
from typing import Any

from kubeflow_adapter.identity import PROPERTY_OF, Identity
from kubeflow_adapter.store.records.executions import HOST, PROCESS

STAMPS = (*PROPERTY_OF.values(), HOST, PROCESS)


def stamps_of(identity: Identity) -> dict[str, str]:
    return identity.properties() | (
        {} if identity.pod_name else {HOST: socket.gethostname(), PROCESS: str(os.getpid())}
    )


def unstamp(execution: Any) -> None:
    """For one of our records, or for a proto."""
    for name in STAMPS:
        if name in execution.custom_properties:
            del execution.custom_properties[name]
