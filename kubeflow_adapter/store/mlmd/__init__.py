"""ML Metadata's own client and protos, for a gRPC server, a store in memory, and TFX. Only an extra installs them."""
