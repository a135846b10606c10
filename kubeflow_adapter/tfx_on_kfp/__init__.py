"""Compile a TFX pipeline for open-source KFP v2. Each of its tasks runs `kfp/task.py`."""
