"""Work with the sidecar that Katib adds to a trial's pod under the StdOut and File collectors.

Katib wraps the trial's command in `sh -c`. The sidecar shares the pod's processes, and follows the file of
metrics. To stop the trial early it leaves a marker beside that file, and sends SIGTERM to the shell's only child.
"""

import contextlib
import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import psutil

from kubeflow_adapter.files import write_text

METRICS_DESCRIPTOR = 4

_STOPPED_EARLY = "early-stopped"
_LONGEST_WAIT = 120
_PAUSE = 0.2
_QUIET_LOOKS = 6


def under_wrapper(command: list[str]) -> dict[str, list[str]]:
    """A container's `command` and `args`, in a form that makes up for what Katib's wrapper loses.

    Katib keeps a leading `sh -c`, and appends its redirection and its markers to the script. On its own, that
    shell would not pass SIGTERM on, would turn every exit status into 1, and would leave the pod's log empty.
    """
    program = f"{' '.join(command)} {METRICS_DESCRIPTOR}>&1 1>&3 2>&3"
    script = f"exec 3>&1; trial() {{ trap 'kill $!; wait $!; exit 143' TERM; {program} & wait $! || exit; }}; trial"
    return {"command": ["sh", "-c"], "args": [script]}


class Sidecar:
    """The sidecar of this pod. Under the Push collector there is none, and the methods do nothing."""

    def __init__(self, trial: str | None, collector: Mapping[str, Any]) -> None:
        self._trial, self._file = trial, None
        if collector.get("kind") == "File":
            self._file = Path(collector["path"])
        elif collector.get("kind") == "StdOut":
            self._file = Path(f"/proc/self/fd/{collector.get('descriptor', 1)}").resolve()

    def create_file(self) -> None:
        """Until its file exists, the sidecar spins, and takes a whole core."""
        if self._file is not None:
            with contextlib.suppress(OSError):
                self._file.touch()

    def stopped_the_trial(self) -> bool:
        """Tells Katib's early stopping from an eviction or a deadline, which send SIGTERM too."""
        return self._early_stop_marker() is not None

    def hand_marker_to_shell(self) -> None:
        """Call this before exiting after an early stop.

        The sidecar writes its marker as root, and Katib's shell then has to overwrite it. Under any other user the
        shell would fail, the sidecar would wait forever, and Katib would start no more trials.
        """
        marker = self._early_stop_marker()
        if marker is not None and not os.access(marker, os.W_OK):
            with contextlib.suppress(OSError):
                write_text(marker, _STOPPED_EARLY)  # It replaces the file with one of our own.

    def wait_until_it_has_read(self) -> None:
        """The sidecar fails the pod if the trial is gone when it starts, or when it decides to stop the trial.

        It gives no sign of how far it has read. So we wait until all of its threads have been asleep for a while.
        """
        if self._file is None or not _is_wrapped():
            return
        deadline, quiet_looks = time.monotonic() + _LONGEST_WAIT, 0
        if self._process() is None:
            print("Waiting for Katib's metrics sidecar to start.", file=sys.stderr, flush=True)
        while quiet_looks < _QUIET_LOOKS and time.monotonic() < deadline and not self.stopped_the_trial():
            time.sleep(_PAUSE)
            process = self._process()
            in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ
            is_quiet = _is_asleep(process) if process else not in_a_pod
            quiet_looks = quiet_looks + 1 if is_quiet else 0

    def _early_stop_marker(self) -> Path | None:
        if self._file is None:
            return None
        # The marker is named after the wrapping shell, which is our parent or an ancestor.
        markers = (self._file.with_name(f"{process.pid}.pid") for process in psutil.Process().parents())
        return next((path for path in markers if path.exists() and path.read_text().strip() == _STOPPED_EARLY), None)

    def _process(self) -> psutil.Process | None:
        for process in psutil.process_iter(["ppid", "cmdline"]):
            # The first process of each container has no parent in the pod.
            if process.info["ppid"] == 0 and self._trial in (process.info["cmdline"] or ()):
                return process
        return None


def _is_wrapped() -> bool:
    return os.getppid() != 0 and "echo completed" in " ".join(psutil.Process(os.getppid()).cmdline())


def _is_asleep(process: psutil.Process) -> bool:
    try:
        return all(psutil.Process(thread.id).status() == psutil.STATUS_SLEEPING for thread in process.threads())
    except psutil.Error:
        return False
