"""What each destination has been served, and how a model compares with that."""
