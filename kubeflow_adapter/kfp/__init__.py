"""TFX pipelines on open-source KFP v2: the compiler, what each task runs, and submitting a run."""
