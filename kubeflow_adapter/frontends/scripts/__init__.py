"""Notebooks, and the part of a script that launches its pipeline: what they define, and the values that they submit."""
