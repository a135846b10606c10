"""Processes of our own: the fork server, new interpreters, signals, and what a fork must not inherit."""
