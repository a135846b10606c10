"""ML Metadata's own client, on a connection of ours."""

import contextlib
from typing import Any

import ml_metadata
from google.protobuf.message import Message
from ml_metadata import errors
from ml_metadata.proto import metadata_store_service_pb2 as service

from kubeflow_adapter.store import names
from kubeflow_adapter.store.mlmd.connection import Connection


class Client(ml_metadata.MetadataStore):
    """Every call goes through `_call`."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._config = connection.location.config
        self._using_db_connection = connection.location.kind != "grpc"

    def check_answers(self, patient: bool) -> None:
        probe = service.GetContextTypeRequest(type_name=names.NOTE)
        with contextlib.suppress(errors.NotFoundError):
            self.connection.call("GetContextType", probe, service.GetContextTypeResponse(), patient=patient)

    def _call(self, method_name: str, request: Message, response: Message, extra_options: Any = None) -> None:
        self.connection.call(method_name, request, response)

    def _call_method_with_list_options(
        self, method_name: str, entity_field_name: str, request: Message, list_options: Any = None, **rest: Any
    ) -> list[Any]:
        if list_options is not None:
            return super()._call_method_with_list_options(method_name, entity_field_name, request, list_options, **rest)
        # MLMD's pages of 100 make a long list quadratic, and our replies have no size limit.
        response = getattr(service, f"{method_name}Response")()
        self._call(method_name, request, response)
        return sorted(getattr(response, entity_field_name), key=lambda record: -record.id)
