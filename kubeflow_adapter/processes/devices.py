"""Divide the GPUs among trials that run side by side. Each would otherwise take the first that it sees."""

import contextlib
import itertools
import os
import subprocess

from kubeflow_adapter.pipeline.env import GPUS, OWN_PREFIX

SHARE = OWN_PREFIX + "GPUS"  # A trial's own. `--env` and the pipeline's file can set the whole list again.


def shares(listed: str | None, trials: int) -> list[str]:
    """One for each of so many trials. All are of one size, so that their scores compare. Empty if there is no choice.

    Args:
        listed: What the user has set CUDA_VISIBLE_DEVICES to.
    """
    names = _installed() if listed is None else [name.strip() for name in listed.split(",")]
    devices = list(dict.fromkeys(itertools.takewhile(lambda name: name and name[0] != "-", names)))  # As CUDA reads it.
    if len(devices) < 2 or trials < 2:
        return []
    size = max(len(devices) // trials, 1)
    return [",".join(devices[trial * size % len(devices) :][:size]) for trial in range(trials)]


def keep_to_share() -> None:
    if share := os.environ.get(SHARE):
        os.environ[GPUS] = share


def _installed() -> list[str]:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=True, timeout=30, errors="replace")
        return [str(number) for number in range(sum(line[:4] == "GPU " for line in listing.stdout.splitlines()))]
    return []
