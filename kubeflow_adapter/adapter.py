"""`KubeflowMetadataAdapter`: TFX's metadata handle, aware of pods and trials."""

import copy
from typing import Any

from tfx.orchestration import metadata

from kubeflow_adapter.identity import PROPERTY_OF, Identity
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.for_tfx import ClientForOurRuns, StampingClient
from kubeflow_adapter.store.location import Location
from kubeflow_adapter.store.stamping import unstamp

_POD = PROPERTY_OF["pod_name"]


class KubeflowMetadataAdapter(metadata.Metadata):
    """Records the pod, KFP run and Katib trial on every execution, and keeps them out of the cache.

    Hand it to either of TFX's launchers in place of `Metadata`. It keeps its
    connection between `with` blocks, so an in-memory store lasts as long as it does.

    Args:
        connection_config: An MLMD configuration, or a store URL.
        identity: Who is running. By default the environment is read at each write.
    """

    def __init__(self, connection_config: Any, identity: Identity | None = None) -> None:
        self._plain = connection_config if isinstance(connection_config, Store) else None
        self._kind_of_client = ClientForOurRuns if self._plain else StampingClient
        self._stamping: StampingClient | None = None
        self._identity = identity
        self.location = Location.of(connection_config)
        super().__init__(self.location.config)

    @property
    def identity(self) -> Identity:
        return self._identity or Identity.from_environment()

    def open_store(self) -> Store:
        """The store behind it, which `LocalDagRunner` and `Lineage` share when they are given the adapter."""
        self._plain = self._plain or Store.open(self.location)
        return self._plain

    def __enter__(self) -> "KubeflowMetadataAdapter":
        # The portable launcher calls neither hook below. It is served by this store.
        self._store = self._stamping = self._stamping or self._kind_of_client(self.open_store(), self._identity)
        self._users += 1
        return self

    def _prepare_execution(
        self, state: str, exec_properties: dict[str, Any], pipeline_info: Any, component_info: Any
    ) -> Any:
        pod = {_POD: self.identity.pod_name} if self.identity.pod_name else {}
        return super()._prepare_execution(state, {**exec_properties, **pod}, pipeline_info, component_info)

    def _is_eligible_previous_execution(self, current_execution: Any, target_execution: Any) -> bool:
        return super()._is_eligible_previous_execution(_anonymous(current_execution), _anonymous(target_execution))


def _anonymous(execution: Any) -> Any:
    execution = copy.deepcopy(execution)
    execution.properties[_POD].string_value = ""
    unstamp(execution)
    return execution
