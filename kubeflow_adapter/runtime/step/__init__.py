"""One step, from its key to its stored result. `pending.py` has the whole path."""
