"""ML Metadata's own client, on a connection of ours."""

import contextlib
import copy
import re
from typing import Any

import ml_metadata
from google.protobuf.message import Message
from ml_metadata import errors
from ml_metadata.proto import metadata_store_service_pb2 as service

from kubeflow_adapter import redaction
from kubeflow_adapter.store import names
from kubeflow_adapter.store.homes import Homes
from kubeflow_adapter.store.mlmd.connection import Connection
from kubeflow_adapter.store.mlmd.protos import replace_text

_MAY_HAVE_PASSWORD = re.compile(rb"://[^\s\"]*(@|(?i:password|pwd)=)")


class Client(ml_metadata.MetadataStore):
    """It writes no password that is in a URL, and reads the paths of a moved project as they are now."""

    _hides_passwords = True

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.homes = Homes()
        self._config = connection.location.config
        self._using_db_connection = connection.location.kind != "grpc"

    def check_answers(self, patient: bool) -> None:
        probe = service.GetContextTypeRequest(type_name=names.NOTE)
        with contextlib.suppress(errors.NotFoundError):
            self.connection.call("GetContextType", probe, service.GetContextTypeResponse(), patient=patient)

    def _call(self, method_name: str, request: Message, response: Message, extra_options: Any = None) -> None:
        hides = self._hides_passwords and method_name.startswith("Put")
        if hides and _MAY_HAVE_PASSWORD.search(request.SerializeToString()):
            replace_text(request := copy.deepcopy(request), redaction.without_passwords)
        self.connection.call(method_name, request, response)
        if self.homes.has_moved:
            replace_text(response, self.homes.here)

    def _call_method_with_list_options(
        self, method_name: str, entity_field_name: str, request: Message, list_options: Any = None, **rest: Any
    ) -> list[Any]:
        if list_options is not None:
            return super()._call_method_with_list_options(method_name, entity_field_name, request, list_options, **rest)
        # MLMD's pages of 100 make a long list quadratic, and our replies have no size limit.
        response = getattr(service, f"{method_name}Response")()
        self._call(method_name, request, response)
        return sorted(getattr(response, entity_field_name), key=lambda record: -record.id)
