"""What keeps a trial from changing anything that others see, and a run from serving the wrong model."""
