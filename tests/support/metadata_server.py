"""ML Metadata behind gRPC: `python metadata_server.py HOST:PORT SQLITE_FILE [KEY_FILE CERTIFICATE_FILE]`.

No wheel ships ML Metadata's server, so this puts the wheel's own store behind the server's methods. It imports
nothing of ours, and so also runs on ML Metadata 1.14, which is the version that KFP ships.
"""

import sys
from concurrent import futures
from pathlib import Path

import grpc
import ml_metadata
from ml_metadata.proto import metadata_store_pb2 as mlmd, metadata_store_service_pb2 as service

_CODES = {code.value[0]: code for code in grpc.StatusCode}


def serve(address, path, key=None, certificate=None):
    config = mlmd.ConnectionConfig(sqlite={"filename_uri": path, "connection_mode": "READWRITE_OPENCREATE"})
    store = ml_metadata.MetadataStore(config)
    described = service.DESCRIPTOR.services_by_name["MetadataStoreService"]
    handlers = {method.name: _handler(store, method) for method in described.methods}
    server = grpc.server(futures.ThreadPoolExecutor(1))
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(described.full_name, handlers)])
    if key:
        pair = (Path(key).read_bytes(), Path(certificate).read_bytes())
        server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    else:
        server.add_insecure_port(address)
    server.start()
    server.wait_for_termination()


def _handler(store, method):
    def call(request, context):
        response = getattr(service, method.output_type.name)()
        try:
            store._call_method(method.name, request, response)
        except ml_metadata.errors.StatusError as error:
            context.abort(_CODES[error.error_code], str(error))
        return response

    parse = getattr(service, method.input_type.name).FromString
    return grpc.unary_unary_rpc_method_handler(call, parse, lambda response: response.SerializeToString())


if __name__ == "__main__":
    serve(*sys.argv[1:])
