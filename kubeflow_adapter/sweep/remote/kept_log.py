"""Keep a pod's output under the root, since the pod's own log goes when its Job does."""

import contextlib
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.files import file_system_for
from kubeflow_adapter.pipeline.env import LOG_VARIABLE

_UPLOAD_SECONDS = 60
_SECONDS_TO_DRAIN = 2  # A process that a step has left behind may never close its end.


class KeptLog:
    """Create it before a fork. Then the child calls `write_here`, and the parent waits for it while `copying`."""

    def __init__(self, root: str, pod: str) -> None:
        self.path, self._system = f"{root}/logs/{pod}.log", file_system_for(root)
        if self._system.is_local:  # Unbuffered, so that a pod that is killed loses no line.
            self._system.make_shared(os.path.dirname(self.path))
            self._file = open(self.path, "ab", buffering=0)  # noqa: SIM115
        else:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._pipes, self._copiers = {stream: os.pipe() for stream in (1, 2)}, list[threading.Thread]()
        self._uploading = threading.Lock()
        os.environ[LOG_VARIABLE] = self.path

    def write_here(self) -> None:
        self._file.close()
        for stream, (reading, writing) in self._pipes.items():
            os.dup2(writing, stream)
            os.close(reading)
            os.close(writing)

    @contextlib.contextmanager
    def copying(self) -> Iterator[None]:
        for stream, (reading, writing) in self._pipes.items():
            os.close(writing)
            self._copiers.append(threading.Thread(target=self._tee, args=[reading, stream], daemon=True))
            self._copiers[-1].start()
        if not self._system.is_local:
            threading.Thread(target=self._keep_uploading, daemon=True).start()
        yield
        for copier in self._copiers:
            copier.join(_SECONDS_TO_DRAIN)
        if not self._system.is_local:
            self._upload()

    def _tee(self, reading: int, stream: int) -> None:
        with open(stream, "wb", closefd=False) as shown:
            while data := os.read(reading, 2**16):
                for target in (shown, self._file):
                    with contextlib.suppress(OSError):  # A full disk must not block the work.
                        target.write(data)
                        target.flush()

    def _keep_uploading(self) -> None:
        """A pod may lose its node."""
        while True:
            time.sleep(_UPLOAD_SECONDS)
            self._upload()

    def _upload(self) -> None:
        with self._uploading, tempfile.NamedTemporaryFile() as copy:
            try:
                size, done = os.fstat(self._file.fileno()).st_size, 0
                while done < size:  # The file itself may grow meanwhile.
                    done += copy.write(os.pread(self._file.fileno(), min(size - done, 2**20), done))
                copy.flush()
                self._system.write_over(copy.name, self.path)
            except (AdapterError, OSError) as error:
                print(f"Could not keep this log at {self.path}: {error}", file=sys.stderr)
