"""Sweeps: suggest values, run a trial for each, and promote the best."""
