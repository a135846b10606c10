"""Whether a step has to run: its key, the digests in it, and the index with its leases."""
