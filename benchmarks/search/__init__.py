"""How much compute our search saves, on real tasks."""
