"""The calls that code would make, with those of their values that can be read without running it."""

import ast
import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from kubeflow_adapter.frontends.handover import name_bound_by
from kubeflow_adapter.frontends.kfp import spec as kfp_spec
from kubeflow_adapter.frontends.kfp.calls import Call, Heard
from kubeflow_adapter.frontends.scripts.outline import Reached, Site, keywords_of
from kubeflow_adapter.frontends.stand_in import UNKNOWN


class Literals:
    """A value that is not plain is UNKNOWN. `home` has the file's names as they were before that code."""

    def __init__(self, reached: Reached, file: str, home: Mapping[str, Any]) -> None:
        self._reached, self._file, self._home = reached, file, dict(home)

    def calls(self, sites: Sequence[Site], heard: Heard, folder: str) -> list[Call]:
        """One for each site. Paths start in `folder`."""
        shown = [self._call(site, heard, folder) for site in sites]
        unheard = (call for site, call in zip(sites, shown, strict=True) if not any(map(site.has_made, heard.calls)))
        so_far = Heard(calls=[*shown, *heard.calls, *unheard])
        return list(map(so_far.completed, shown))

    def is_constant(self, node: ast.AST) -> bool:
        """Whether it sets a name, for the only time, to a plain value."""
        if not (isinstance(node, ast.Assign) and self._assigned(ast.unparse(node.targets[0])) is node.value):
            return False
        return UNKNOWN not in repr(self._value(node.value))

    def _call(self, site: Site, heard: Heard, folder: str) -> Call:
        places = [(site.file, site.node.lineno)]
        if site.file != self._file:
            return Call(site.verb, None, "", {"": UNKNOWN} if site.values else {}, places)
        values = self._value(site.values) if site.values else None
        values = values if isinstance(values, dict) else {} if values is None else {"": UNKNOWN}
        package = self._value(site.package) if site.package else ""
        if site.package and UNKNOWN in repr(package):
            package = ast.unparse(site.package)  # The same words are likely to name the same file.
        path = os.path.normpath(os.path.join(folder, str(package))) if package else ""
        return Call(site.verb, self._pipeline(site.pipeline, heard), path, values, places)

    def _pipeline(self, node: ast.AST | None, heard: Heard) -> Any:
        if isinstance(node, ast.Name) and not self._bindings(node.id):
            return found if kfp_spec.is_pipeline(found := self._home.get(node.id)) else None
        if isinstance(node, ast.Name):
            bindings = self._bindings(node.id)
            node = self._assigned(node.id) or (bindings[0] if len(bindings) == 1 else None)
        if node not in self._reached.definitions:
            return None
        name = ast.unparse(node.args[0]) if isinstance(node, ast.Call) else getattr(node, "name", "")
        return next((made for made in reversed(heard.made) if made.pipeline_func.__name__ == name), None)

    def _value(self, node: ast.AST, depth: int = 0) -> Any:
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
            node = keywords_of(node)
        if isinstance(node, ast.Dict):
            found: dict[Any, Any] = {}
            for key, item in zip(node.keys, node.values, strict=True):
                value = self._value(item, depth)
                if key:
                    found[str(self._value(key, depth))] = value
                else:  # What is spread may replace any of the earlier ones.
                    found = found | value if isinstance(value, dict) else {"": UNKNOWN}
            return found
        if isinstance(node, ast.Name) and depth < 8:
            if not self._bindings(node.id):
                value = self._home.get(node.id, UNKNOWN)
            else:
                assigned = None if node.id in self._home else self._assigned(node.id)
                value = self._value(assigned, depth + 1) if assigned else UNKNOWN
            uses = [n for n in self._reached.nodes if getattr(n, "id", "") == node.id and not name_bound_by(n)]
            return value if isinstance(value, str | int | float | None) or len(uses) == 1 else UNKNOWN  # It may change.
        with contextlib.suppress(ValueError, TypeError):
            return ast.literal_eval(node)
        return UNKNOWN

    def _bindings(self, name: str) -> list[ast.AST]:
        nodes = [node for node, file in self._reached.files.items() if file == self._file]
        arguments = [part for node in nodes if isinstance(node, ast.arguments) for part in ast.walk(node)]
        parameters = {part for part in arguments if isinstance(part, ast.arg) and part.arg == name}
        return [*parameters, *(node for node in nodes if name_bound_by(node) == name)]

    def _assigned(self, name: str) -> ast.expr | None:
        """What it is set to, if it is set just once."""
        bindings = self._bindings(name)
        for node in self._reached.nodes:
            if isinstance(node, ast.Assign) and bindings == node.targets:
                return node.value
            if isinstance(node, ast.AnnAssign) and bindings == [node.target]:
                return node.value
        return None
