"""The clients that `KubeflowMetadataAdapter` gives TFX."""

import copy
from typing import Any

from ml_metadata import errors

from kubeflow_adapter.experiment.objective import Assignment
from kubeflow_adapter.identity import Identity
from kubeflow_adapter.store import State
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.mlmd.client import Client
from kubeflow_adapter.store.mlmd.protos import proto_of, proto_of_type
from kubeflow_adapter.store.stamping import stamps_of, unstamp
from kubeflow_adapter.store.trials import ensure_groups

_FINISHED = (State.COMPLETE, State.CACHED, State.FAILED)


class StampingClient(Client):
    """A client that stamps the executions written through it, and links them to their trial.

    It changes its own copy of each request, never the caller's protos.
    """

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


class ClientForOurRuns(StampingClient):
    """In a run of ours, TFX's Resolvers and Importers only read a few artifacts. Our own store answers those calls.

    So the run works on a database that ML Metadata's client cannot log in to, unless the user's code asks for more.
    """

    def _call(self, method_name: str, request: Any, response: Any, extra_options: Any = None) -> None:
        store = self._store
        if method_name == "GetArtifactsByID":
            found = store.artifacts(request.artifact_ids).values()
            response.artifacts.extend(map(proto_of, found))
            if request.populate_artifact_types:
                response.artifact_types.extend(map(proto_of_type, store.types_of(found).values()))
        elif method_name == "GetArtifactsByURI":
            response.artifacts.extend(proto_of(found) for uri in request.uris for found in store.artifacts_at(uri))
        elif method_name == "GetArtifactTypesByID":
            kinds = store.backend.types()["artifact"]
            response.artifact_types.extend(proto_of_type(kind) for kind in kinds if kind.id in request.type_ids)
        elif method_name == "GetArtifactType":
            if (kind := store.backend.type_named("artifact", request.type_name, request.type_version)) is None:
                raise errors.NotFoundError(f"There is no artifact type {request.type_name}.")
            response.artifact_type.CopyFrom(proto_of_type(kind))
        else:
            super()._call(method_name, request, response)
