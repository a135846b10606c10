"""ML Metadata as we use it: where a store is, how we talk to it, and the names that we keep there."""
