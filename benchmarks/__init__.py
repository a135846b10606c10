"""Us and stock TFX, on the same work, in one run. See docs/contributing/benchmarks.md."""
