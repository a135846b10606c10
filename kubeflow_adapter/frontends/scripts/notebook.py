"""Run a notebook from its top, until its pipeline is defined for the last time."""

import ast
import os
import sys
import traceback
from types import FrameType, ModuleType

from kubeflow_adapter.code_digest import EndEarly, Sources
from kubeflow_adapter.code_digest.notebooks import place_of
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files.in_memory import MemoryFiles
from kubeflow_adapter.frontends.handover import STILL_NEEDED, Handover, name_bound_by, within
from kubeflow_adapter.frontends.kfp import spec as kfp_spec
from kubeflow_adapter.frontends.scripts import statements
from kubeflow_adapter.frontends.scripts.outline import Outline
from kubeflow_adapter.frontends.scripts.shell import Shell
from kubeflow_adapter.frontends.scripts.statements import Mishap


class Notebook(Handover):
    """Where a script would end, a notebook only leaves out one statement, since it may define its pipeline again."""

    downloaders = ("http.client", "urllib3")

    def __init__(self, sources: Sources, name: str, file: str) -> None:
        super().__init__(sources, name)
        self._file, self.folder, self.heard.is_notebook = file, os.path.dirname(file), True
        self._mishaps: list[Mishap] = []
        self._made_before = 0  # How many pipelines there were as the present statement began.

    def __call__(self, given: object) -> None:
        self._received.append(given)

    def execute(self, module: ModuleType) -> None:
        self._home, shell = vars(module), Shell(vars(module), self._sources, self.heard.written)
        self._home |= {"get_ipython": shell, "display": shell, "input": statements.leave_out}
        self._home |= {"exit": shell, "quit": shell}  # Python's own would close the standard input.
        self._outline = Outline(self._file, self._sources)
        body = ast.parse(self._sources.read(self._file)).body
        self._defining = [statement for statement in body if self._defines(statement)]
        self._last = max((s.lineno for s in body if s in self._defining or self._hands_over(s)), default=0)
        working_folder = os.getcwd()
        os.chdir(self.folder)
        try:
            with MemoryFiles(self.heard.written).serving():
                statements.run(body, self._file, self._home, self._end_if_done, self._pass_over)
        finally:
            self.folder, sys.path[:] = os.getcwd(), map(os.path.abspath, sys.path)
            os.chdir(working_folder)
        failures = (mishap.error for mishap in self._mishaps if not mishap.is_left_out)
        if not (self._has_pipeline() or self._name in self._home) and (failure := next(failures, None)):
            raise failure

    def _end_if_done(self, statement: ast.stmt) -> None:
        if statement.lineno > self._last and self._has_pipeline():
            self.ended_at = statement.lineno
            raise EndEarly
        self._made_before = len(self.heard.made)

    def _pass_over(self, mishap: Mishap) -> None:
        """Once there is a pipeline or a run, what follows may fail for lack of its results."""
        if (is_fatal := self._spoils_pipeline(mishap)) and mishap.is_left_out:
            *_, line = (n for at, n in traceback.walk_tb(mishap.error.__traceback__) if at.f_globals is self._home)
            place = f"{os.path.basename(self._file)}, {place_of(self._file, line)},"
            cause = f"{place} exits, starts a program or reaches a service on its way to defining the pipeline"
            raise BadInput(cause, fix="Move that to a statement of its own.")
        is_expected = (self._received or self.heard.made) and not is_fatal
        if not (mishap.is_left_out or mishap.is_lacking_library or is_expected):
            for earlier in reversed(self._mishaps):  # The first cause is the one to mend.
                if isinstance(mishap.error, NameError) and mishap.error.name in earlier.names:
                    mishap = earlier
            raise mishap.error
        self._mishaps.append(mishap)

    def _spoils_pipeline(self, mishap: Mishap) -> bool:
        """A statement may define a pipeline and then fail as it uses it, as a `main()` does."""
        return mishap.statement in self._defining and len(self.heard.made) == self._made_before

    def _has_pipeline(self) -> bool:
        if not self._name:
            return self.pipeline is not None or any(p.pipeline_func.__globals__ is self._home for p in self.heard.made)
        named = self._home.get(self._name)
        is_made = any(made.pipeline_func.__name__ == self._name for made in self.heard.made)
        return kfp_spec.is_pipeline(named) or is_made or (self.pipeline is not None and named is not None)

    def _defines(self, statement: ast.stmt) -> bool:
        reached = self._outline.reached_by([statement])
        if not self._name:
            return bool(reached.definitions)
        # People give the pipeline's name to its job, too.
        binds_name = self._name in map(name_bound_by, (statement, *within(statement)))
        is_within = any(getattr(node, "name", "") == self._name for node in reached.definitions)
        return is_within or (binds_name and bool(reached.definitions or not reached.sites()))

    def _hands_over(self, statement: ast.stmt) -> bool:
        nodes = self._outline.reached_by([statement]).nodes
        return any(isinstance(node, ast.Call) and STILL_NEEDED.fullmatch(ast.unparse(node.func)) for node in nodes)

    def _reaching_out(self, outermost: FrameType) -> None:
        raise EndEarly
