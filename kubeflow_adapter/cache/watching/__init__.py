"""What the user's code really touches, while the pipeline loads and while a step runs.

Reading the code (`code_digest/`) predicts what a step depends on, and can never be complete. This is the check on it.

    the step's process                          the run's process
    system calls -------- seccomp ------------> supervisor --+
    audit, variables, code_use -- a file of events ----------+--> reads --> record --> dependencies

Where system calls cannot be watched, `coarse` stands in for the supervisor.
"""
