"""What a notebook gets in place of IPython. It knows the few magics that a pipeline can depend on."""

import contextlib
import os
import re
import shlex
from pathlib import Path
from typing import Any

from kubeflow_adapter.code_digest import Sources
from kubeflow_adapter.frontends.stand_in import UNKNOWN, StandIn

_EXPANDED = re.compile(r"\$?\{([^{}]+)\}|\$([A-Za-z_]\w*)")


class Shell(StandIn):
    """It also stands for `display`, for `get_ipython` and for all of IPython's modules.

    Args:
        written: Gets the files of `%%writefile`, by path. They never reach the disk.
    """

    def __init__(self, home: dict[str, Any], sources: Sources, written: dict[str, bytes]) -> None:
        super().__init__()
        self.user_ns, self._sources, self._written = home, sources, written

    def getoutput(self, *_: object, **__: object) -> list[str]:
        return _Lines([UNKNOWN])

    def magic(self, line: str) -> Any:
        return self.run_line_magic(*line.lstrip("%").partition(" ")[::2])

    def run_line_magic(self, magic_name: str, line: str) -> Any:
        if magic_name in ("env", "set_env"):
            name, *value = re.split("=" if "=" in line else r"\s+", self._expanded(line).strip(), maxsplit=1)
            if not value:
                return os.environ.get(name) if name else dict(os.environ)
            os.environ[name.strip()] = value[0].strip()
        elif magic_name == "cd":
            with contextlib.suppress(OSError):  # A line that was skipped may have made it.
                os.chdir(os.path.expanduser(self._expanded(line).removeprefix("-q ").strip("'\" ")))
        return os.getcwd() if magic_name == "pwd" else StandIn()

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> None:
        if magic_name not in ("writefile", "file"):
            return
        words = shlex.split(self._expanded(line))
        path = os.path.abspath(os.path.expanduser(next((word for word in words if word[:1] != "-"), "")))
        content = (cell if cell.endswith("\n") else cell + "\n").encode()
        if {"-a", "--append"}.intersection(words):
            on_disk = Path(path).read_bytes() if os.path.isfile(path) else b""
            content = self._written.get(path, on_disk) + content
        self._written[path] = content
        if path.endswith(".py"):
            self._sources.files[path] = content

    def _expanded(self, line: str) -> str:
        def value(found: re.Match[str]) -> str:
            try:
                return str(eval(found[1] or found[2], dict(self.user_ns)))
            except Exception:  # IPython too leaves it as it is.
                return found[0]

        return _EXPANDED.sub(value, line)


class _Lines(list[str]):
    """As IPython's SList."""

    s = n = nlstr = spstr = UNKNOWN

    def __getitem__(self, _: Any) -> Any:
        return UNKNOWN
