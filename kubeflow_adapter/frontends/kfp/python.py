"""What the command of a Python component holds: its source, and the packages that it installs first."""

import ast
import base64
import contextlib
import functools
import io
import re
import shlex
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement

from kubeflow_adapter.code_digest import Habit, Syntax, libraries
from kubeflow_adapter.code_digest.modules import file_of
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.frontends.kfp.literals import Literals
from kubeflow_adapter.frontends.kfp.task import Task
from kubeflow_adapter.values import digest, digest_bytes

_EXECUTOR = re.compile(r"ephemeral_component\.py.*kfp\.(dsl|components)\.executor_main", re.DOTALL)
_INSTALL = re.compile(r"pip install\s+--quiet\s+--no-warn-script-location\s(.*?)&&", re.DOTALL)
_OPTIONS_WITH_A_VALUE = ("--index-url", "--extra-index-url", "--trusted-host")
_FOR_KFP_ITSELF = re.compile(r"""kfp(\s*[=<>~!].*)?|typing-extensions.*python_version<"3\.9"\Z""")
_EMBEDDED = re.compile(r"(?<=__KFP_EMBEDDED_ARCHIVE_B64 = ')[A-Za-z0-9+/=]+")
_SETS_VARIABLES = re.compile(r"environ\[[^]]*\]\s*=[^=]|environ\.(update|setdefault|pop)|putenv|load_dotenv")


@dataclass(frozen=True)
class PythonComponent:
    """A lightweight Python component, as read back from its container's command."""

    task: str
    source: str
    arguments: Sequence[str]  # Those for KFP's executor, which calls the function.
    packages: Sequence[str]  # Those of `packages_to_install`. KFP is left out, since a task gets the one that we run.
    pip_options: Sequence[str]  # Which indexes the packages come from.

    @classmethod
    def of(cls, task: Task) -> "PythonComponent | None":
        """None for a container component, whose code is in its image."""
        return cls._of(task.name, tuple(task.container.get("command", ())), tuple(task.container.get("args", ())))

    @classmethod
    @functools.lru_cache(maxsize=256)  # So that a source is parsed once, however many steps and trials ask.
    def _of(cls, task: str, command: tuple[str, ...], arguments: tuple[str, ...]) -> "PythonComponent | None":
        if len(command) < 2 or not _EXECUTOR.search(command[-2]):
            return None
        # One command installs only KFP. It comes before the user's packages in KFP 2.5, and after them in later ones.
        installs = _INSTALL.finditer(" ".join(command[:-2]))
        install = next((found for found in installs if "'--no-deps' 'typing-extensions" not in found[1]), None)
        words, options, packages = iter(shlex.split(install[1] if install else "")), [], []
        for word in words:
            if word in _OPTIONS_WITH_A_VALUE:
                options += [word, next(words)]
            else:
                packages.append(word)
        own = [word for word in packages if not _FOR_KFP_ITSELF.fullmatch(word)]
        own = [word for word in own if word != "--no-deps" or own == packages]
        return cls(task, command[-1], list(arguments), own, options if own else ())

    @functools.cached_property
    def tree(self) -> ast.Module:
        try:
            return ast.parse(self._steady_source)
        except SyntaxError as error:
            raise BadInput(f"The source of {self.task} is not valid in this Python: {error.msg}.") from None

    @property
    def literals(self) -> Literals:
        _ = self.tree  # This refuses a source that is not valid.
        return Literals.of(self.source)

    @property
    def habits(self) -> frozenset[Habit]:
        return Syntax.of(self._steady_source.encode()).habits

    @functools.cached_property
    def _steady_source(self) -> str:
        """KFP packs embedded files into an archive that has the time in it. A digest of the files takes its place."""
        return _EMBEDDED.sub(lambda found: _digest_of_archive(found[0]), self.source)

    @property
    def function(self) -> str:
        return self.arguments[list(self.arguments).index("--function_to_execute") + 1]

    @functools.cached_property
    def texts(self) -> frozenset[str]:
        return frozenset(n.value for n in ast.walk(self.tree) if isinstance(n, ast.Constant) and type(n.value) is str)

    @property
    def sets_variables(self) -> bool:
        """If so, it may do that for a library that reads them only when it is first imported."""
        return bool(_SETS_VARIABLES.search(self.source))

    @property
    def frameworks(self) -> list[str]:
        files = {module: file_of(module, member) for module, member in self.imports}
        return [module for module, file in files.items() if file and libraries.is_framework(file)]

    @functools.cached_property
    def imports(self) -> list[tuple[str, str | None]]:
        """Each module, with the member that is taken from it."""
        found: list[tuple[str, str | None]] = []
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Import):
                found += [(alias.name, None) for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                found += [(node.module, alias.name) for alias in node.names]
        return found

    def requirements(self) -> Iterator[Requirement | None]:
        """For each of `packages`. None stands for what only pip understands, such as a path or an option."""
        for package in self.packages:
            requirement = None
            with contextlib.suppress(InvalidRequirement):
                requirement = Requirement(package)
            yield requirement


def _digest_of_archive(text: str) -> str:
    try:
        with tarfile.open(fileobj=io.BytesIO(base64.b64decode(text))) as archive:
            files = ((member, archive.extractfile(member) if member.isfile() else None) for member in archive)
            return digest(sorted((m.name, m.linkname, digest_bytes(f.read() if f else m.type)) for m, f in files))
    except (tarfile.TarError, ValueError, EOFError):  # The task will fail, and say so.
        return text
