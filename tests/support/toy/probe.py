"""Lets a test see and steer the toy's steps, through files in the working folder."""

import os
import time
from pathlib import Path


def enter(step, value=""):
    with open("calls.log", "a") as log:
        log.write(f"{step} {os.getpid()} {os.environ.get('KATIB_TRIAL_NAME', '')}\n")
    while Path(f"hold-{step}").exists() or Path(f"hold-{step}-{value}").exists():
        time.sleep(0.02)
    time.sleep(float(os.environ.get("TOY_SECONDS", 0)))
    if Path(f"fail-{step}").exists() or Path(f"fail-{step}-{value}").exists():
        raise ValueError(f"{step} was told to fail")
