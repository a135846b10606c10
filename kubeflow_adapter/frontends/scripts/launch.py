"""Learn what a file would launch. What loading left unrun is rehearsed only if its source leaves that open."""

import ast
import contextlib
import dataclasses
import os
from types import ModuleType
from typing import Any

from kubeflow_adapter.code_digest import Sources, is_main_block, is_source, libraries
from kubeflow_adapter.code_digest.notebooks import place_of
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.files import is_within
from kubeflow_adapter.frontends.handover import Handover
from kubeflow_adapter.frontends.kfp import spec as kfp_spec
from kubeflow_adapter.frontends.kfp.calls import Call, Verb
from kubeflow_adapter.frontends.scripts import choosing
from kubeflow_adapter.frontends.scripts.inputs import Launch, plain
from kubeflow_adapter.frontends.scripts.literals import Literals
from kubeflow_adapter.frontends.scripts.outline import Outline
from kubeflow_adapter.frontends.scripts.rehearsal import Obstacle, Rehearsal
from kubeflow_adapter.pipeline.user_code import describe

_NOT_REACHED = "the file does not come to that when it is run without arguments"
_DIED = "the process that tried it out ended without an answer"


class Script:
    """A file whose top level has run, up to where `handover` ended it."""

    def __init__(self, module: ModuleType, label: str, sources: Sources, handover: Handover) -> None:
        self._module, self._label, self._sources, self._heard = module, label, sources, handover.heard
        self._file, self._home, self._written = str(module.__file__), vars(module), dict(handover.heard.written)
        self._folder, end = handover.folder or os.getcwd(), handover.ended_at
        body = ast.parse(sources.peek(self._file)).body
        self._rest = [s for s in body if is_main_block(s) or (end and (s.end_lineno or 0) >= end)]
        self._outline = Outline(self._file, sources)
        self._reached = self._outline.reached_by(self._rest)
        self._literals = Literals(self._reached, self._file, self._home)
        self._names = [name for name, value in self._home.items() if type(value).__name__ == "GraphComponent"]
        self._names += self._reached.names_of_pipelines()
        self._sites = self._reached.sites(self._names)
        self._rehearsal = Rehearsal(module, self._heard, self._folder)

    def launch_named(self, name: str, known: Any) -> Launch | None:
        """For a pipeline that has no name at the top level, if the file makes one. `known` is what is there."""
        is_for_kfp = self._sites and self._outline.imports("kfp") and not self._outline.imports("tfx")
        if known is None or (not name and self._reached.definitions):
            may_make_it = bool(self._reached.definitions or is_for_kfp)
        else:
            may_make_it = any(isinstance(node, ast.Call) for node in self._reached.definitions)
        if not may_make_it:
            is_open = bool(name) or known is None
            pipeline = choosing.pipeline_among(self._heard, self._home, name, None, self._label) if is_open else None
            return pipeline and self.launch_of(pipeline)
        return self._kept(self._rehearsal.apart(lambda: self._rehearsed_definition(name, None if name else known)))

    def launch_of(self, pipeline: Any) -> Launch:
        if not self._needs_rehearsal(pipeline):
            return self._launch(pipeline)
        if launch := self._kept(self._rehearsal.apart(lambda: self._rehearsed(pipeline))):
            return launch
        self._rehearsal.obstacles = [Obstacle(_DIED, len(self._heard.calls))]
        return self._launch(pipeline)

    def _needs_rehearsal(self, pipeline: Any) -> bool:
        loops = (node for node in self._reached.nodes if isinstance(node, ast.For | ast.While))
        if any(site.values for loop in loops for site in self._outline.reached_by([loop]).sites(self._names)):
            return True
        unheard = [call for call in self._unheard() if choosing.is_for(pipeline, call) is not False]
        earlier = [call for call in self._heard.calls if call.values and choosing.is_for(pipeline, call) is not False]
        if earlier or not any(call.values for call in unheard):
            return bool(earlier and choosing.foremost(unheard))
        *others, last = choosing.foremost(unheard) or unheard
        is_plain = all(call.pipeline is not None for call in unheard) and not plain(last.values)[1]
        return bool(others) or last.verb is Verb.RUN_LOCALLY or not is_plain

    def _rehearsed(self, pipeline: Any) -> Launch:
        self._run_rest()
        return self._launch(pipeline)

    def _rehearsed_definition(self, name: str, known: Any) -> Launch | None:
        self._run_rest()
        obstacles, doubts = list(self._rehearsal.obstacles), []
        if (pipeline := choosing.pipeline_among(self._heard, self._home, name, known, self._label)) is None:
            self._run_definitions()
            pipeline = choosing.pipeline_among(self._heard, self._home, name, known, self._label)
            cause = obstacles[0].cause if obstacles else _NOT_REACHED
            doubts = [f"the pipeline was defined without what leads to it in {self._label}, since {cause}"]
        if pipeline is not None:
            launch = self._launch(pipeline)
            return dataclasses.replace(launch, doubts=[*doubts, *launch.doubts])
        if obstacles and self._may_be_defined_here(name):
            cause = describe(obstacles[0].error) if obstacles[0].error else obstacles[0].cause
            fix = "Mend that, or define the pipeline at the top level of the file."
            raise BadInput(f"{self._label} does not get as far as defining its pipeline: {cause}", fix=fix)
        return None

    def _may_be_defined_here(self, name: str) -> bool:
        """Otherwise the name is that of a factory, or is misspelled."""
        given = (node.args[0] if isinstance(node, ast.Call) else node for node in self._reached.definitions)
        return not name or any(name in (getattr(node, "id", ""), getattr(node, "name", "")) for node in given)

    def _run_rest(self) -> None:
        before = len(self._heard.calls)

        def is_done() -> bool:
            return bool(self._sites) and all(any(map(s.has_made, self._heard.calls[before:])) for s in self._sites)

        self._rehearsal.run(self._rest, is_done)

    def _run_definitions(self) -> None:
        """The imports, functions and constants on the way, each on its own."""
        kinds = (ast.Import, ast.ImportFrom, ast.FunctionDef)
        for node in sorted((n for n, file in self._reached.files.items() if file == self._file), key=_line_of):
            if isinstance(node, ast.Call) and node in self._reached.definitions:
                node = ast.copy_location(ast.Expr(node), node)
            elif not (isinstance(node, kinds) or self._literals.is_constant(node)):
                continue
            with contextlib.suppress(BaseException):
                exec(compile(ast.Module([node], []), self._file, "exec", dont_inherit=True), self._home)  # type: ignore[list-item]

    def _unheard(self) -> list[Call]:
        """The calls that the source shows, and that were not made."""
        pairs = zip(self._sites, self._literals.calls(self._sites, self._heard, self._folder), strict=True)
        return [call for site, call in pairs if not any(map(site.has_made, self._heard.calls))]

    def _launch(self, pipeline: Any) -> Launch:
        obstacles, label, doubts = self._rehearsal.obstacles, self._label, []
        choice = choosing.values_for(pipeline, self._heard, self._unheard(), bool(obstacles))
        why = obstacles[0].cause if obstacles else _NOT_REACHED
        if other := choice.passed_over:
            file, line = other.places[0]
            cause = why if obstacles else "nothing shows that they are for this pipeline"
            doubts.append(f"the values in {os.path.basename(file)}, {place_of(file, line)}, are not used: {cause}")
        if choice.is_one_of_several:
            doubts.append(f"{label} gives the pipeline several sets of values, and the last that it came to is used")
        if choice.calls_before is not None:
            why = "that takes a service or a program"
            # In a notebook, what a statement failed to set cannot have reached the call.
            earlier = [o for o in obstacles if o.calls_before <= choice.calls_before and not self._heard.is_notebook]
            doubts += [f"the values of {label} may not be those that it would give: {o.cause}" for o in earlier[:1]]
        values, unknown = plain(choice.values)
        modules = {path: self._sources.files[path] for path in self._sources.imported}
        read = self._files_read(choice.calls_before)
        return Launch(kfp_spec.of_object(pipeline), label, values, unknown, why, doubts, read, modules, self._written)

    def _files_read(self, calls_before: int | None) -> list[str]:
        """Those of the project that the rehearsal read on its way to a call."""
        read = (path for path, calls in self._rehearsal.read.items() if calls_before is None or calls <= calls_before)
        folders, compiled = [self._folder, os.path.dirname(self._file)], {call.package for call in self._heard.calls}
        return [path for path in read if is_within(path, folders) and _is_data(path) and path not in compiled]

    def _kept(self, launch: Launch | None) -> Launch | None:
        """The modules that only the rehearsal imported stay as they are for a sweep, too."""
        self._sources.files.update(launch.modules if launch else {})
        return launch


def _line_of(node: ast.AST) -> int:
    return getattr(node, "lineno", 0)


def _is_data(path: str) -> bool:
    return os.path.isfile(path) and libraries.is_editable(path) and not is_source(path) and not path.endswith(".pyc")
