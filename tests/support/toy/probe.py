"""Lets a test see and steer the toy's steps, through files in the working folder, or in a pod, in TOY_FOLDER."""

import os
import time
from pathlib import Path


def enter(step, value=""):
    folder = Path(os.environ.get("TOY_FOLDER", "."))

    def is_told_to(verb):
        return (folder / f"{verb}-{step}").exists() or (folder / f"{verb}-{step}-{value}").exists()

    with open(folder / "calls.log", "a") as log:
        log.write(f"{step} {os.getpid()} {os.environ.get('KATIB_TRIAL_NAME', '')}\n")
    while is_told_to("hold"):
        time.sleep(0.02)
    is_told_to(
        "hold"
    )  # The watcher looks just before the kernel does, so in the loop it may not have seen the file go.
    time.sleep(float(os.environ.get("TOY_SECONDS", 0)))
    if is_told_to("fail"):
        raise ValueError(f"{step} was told to fail")
    if is_told_to("swell"):
        return len(b"x" * 3 * 2**30)
    return None
