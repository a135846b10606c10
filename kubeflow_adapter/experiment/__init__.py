"""The Experiment that a user writes: its fields, its search space, its rules and its objective."""
