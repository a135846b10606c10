"""Record on each execution who ran it, also on those that TFX's own launchers write through the adapter."""

import copy
import os
import socket
from typing import Any

from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import PROPERTY_OF, Identity
from kubeflow_adapter.store import State
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.mlmd.client import Client
from kubeflow_adapter.store.records.executions import HOST, PROCESS
from kubeflow_adapter.store.trials import ensure_groups

STAMPS = (*PROPERTY_OF.values(), HOST, PROCESS)
_FINISHED = (State.COMPLETE, State.CACHED, State.FAILED)


def stamps_of(identity: Identity) -> dict[str, str]:
    return identity.properties() | (
        {} if identity.pod_name else {HOST: socket.gethostname(), PROCESS: str(os.getpid())}
    )


def unstamp(execution: Any) -> None:
    """For one of our records, or for a proto."""
    for name in STAMPS:
        if name in execution.custom_properties:
            del execution.custom_properties[name]


class StampingClient(Client):
    """A client that stamps the executions written through it, and links them to their trial.

    It changes its own copy of each request, never the caller's protos.
    """

    _hides_passwords = False  # What its caller writes, it expects to read back.

    def __init__(self, store: Store, identity: Identity | None) -> None:
        super().__init__(store.mlmd.connection)
        self._store = store
        self._identity = identity
        self._begun_here: set[int] = set()

    @property
    def identity(self) -> Identity:
        return self._identity or Identity.from_environment()

    def _call(self, method_name: str, request: Any, response: Any, extra_options: Any = None) -> None:
        if method_name not in ("PutExecution", "PutExecutions", "PutLineageSubgraph"):
            return super()._call(method_name, request, response)
        request, single = copy.deepcopy(request), method_name == "PutExecution"
        executions = [request.execution] if single else request.executions
        ours = [index for index, execution in enumerate(executions) if self._is_ours(execution)]
        for index in ours:
            unstamp(execution := executions[index])
            for name, text in stamps_of(self.identity).items():
                if name not in execution.properties:
                    execution.custom_properties[name].string_value = text.encode(errors="replace").decode()
        super()._call(method_name, request, response)
        ids = [([response.execution_id] if single else response.execution_ids)[index] for index in ours]
        self._begun_here.update(ids)
        groups = ensure_groups(self._store, self.identity, Assignment.from_environment()).contexts if ids else []
        for execution_id in ids:
            self._store.link(groups, execution_id)
        return None

    def _is_ours(self, execution: Any) -> bool:
        """Whether it is new, was begun here, or is finished here. An execution that is only edited keeps its author."""
        if not execution.id or execution.id in self._begun_here:
            return True
        if execution.last_known_state not in _FINISHED:
            return False
        return any(stored.last_known_state not in _FINISHED for stored in self.get_executions_by_id([execution.id]))
