"""Change which model is served: `promote` and `rollback`."""
