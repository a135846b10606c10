"""The end-to-end suite, in real pods. `make test-cluster` runs it on your cluster, and `make test-node` on ours."""
