"""Katib's Experiment, its rules, and its protocols. Katib's SDK cannot be installed beside TFX."""
