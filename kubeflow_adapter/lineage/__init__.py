"""Read what made what from the store. It writes nothing. `questions.py` is its front door."""
