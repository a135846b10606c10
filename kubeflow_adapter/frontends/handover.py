"""Keep what the user's code hands to runners as it loads, and end that code once the rest of it cannot matter.

What follows a runner call expects the run's results: it reads the model, or deploys it. So it is not run, unless it
calls a runner again, calls `declare`, or defines or returns the pipeline that was named.
"""

import ast
import contextlib
import functools
import re
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import wrapt

from kubeflow_adapter.cache.watching import callers, connections, events
from kubeflow_adapter.code_digest import EndEarly, Sources, Syntax
from kubeflow_adapter.frontends.kfp.calls import Heard

STILL_NEEDED = re.compile(r".*(runner|context).*\.run|(.*\.)?declare", re.IGNORECASE | re.DOTALL)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_listeners: list[Callable[[], None]] = []


class Handover:
    """Is called by each runner, in place of running.

    Args:
        name: The name that the reference gives, or an empty text.

    Attributes:
        module: The name of the module that is being loaded.
        ended_at: The line of its top level at which it was ended, or 0.
        folder: The working folder of the rest of it, if that is not ours.
    """

    downloaders: tuple[str, ...] = ("http.client",)  # These may connect, since we see each request that they send.

    def __init__(self, sources: Sources, name: str) -> None:
        self._sources, self._name = sources, name
        self._received: list[Any] = []
        self.module, self._thread = "", threading.get_ident()
        self.heard, self.ended_at, self.folder = Heard(), 0, ""

    @property
    def pipeline(self) -> Any:
        """The last one that a runner was given. An InteractiveContext is given components, and this lists them."""
        pipelines = [given for given in self._received if hasattr(given, "components")]
        components = {given.id: given for given in self._received if hasattr(given, "upstream_nodes")}
        return pipelines[-1] if pipelines else list(components.values()) or None

    def __call__(self, given: Any) -> None:
        self._received.append(given)
        frames = list(self._users_frames())
        if frames and not any(self._has_more(frame, is_outermost=frame is frames[-1]) for frame in frames):
            self.ended_at = self.ended_at or frames[-1].f_lineno
            raise EndEarly

    @contextlib.contextmanager
    def ending_before_requests(self) -> Iterator[None]:
        """Once the pipeline is defined, whatever reaches out can only be there to submit it. A download may go on."""

        def connecting(*_: object) -> None:
            modules = (str(frame.f_globals.get("__name__")) for frame in callers.library_frames())
            if not any(module.startswith(self.downloaders) for module in modules):
                self._guard()

        def sending(_: object, content: object) -> None:
            if (request := connections.request_in(content)) and request[0] not in ("GET", "HEAD", "CONNECT"):
                self._guard()

        def calling(*_: object) -> None:
            self._guard()

        _listeners.append(calling)
        _hook_grpc()
        starts = dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn"), calling)
        try:
            with events.guarding({"socket.connect": connecting, "http.client.send": sending, **starts}):
                yield
        finally:
            _listeners.pop()

    def _guard(self) -> None:
        frames = list(self._users_frames())
        # A library may start a program as it is imported.
        if frames and not any(frame.f_code.co_name == "<module>" for frame in frames[:-1]):
            self._reaching_out(frames[-1])

    def _reaching_out(self, outermost: FrameType) -> None:
        defined = outermost.f_globals
        has_pipeline = self._name in defined or any(type(v).__name__ == "GraphComponent" for v in defined.values())
        has_pipeline |= any(made.pipeline_func.__globals__ is defined for made in self.heard.made)
        if has_pipeline and outermost.f_code.co_name == "<module>" and not self._has_more(outermost, True):
            self.ended_at = self.ended_at or outermost.f_lineno
            raise EndEarly

    def _users_frames(self) -> Iterator[FrameType]:
        """Innermost first, up to our own call of the user's code."""
        # A client may send from a thread of its own, while the user's code waits.
        frame: FrameType | None = sys._current_frames()[self._thread]
        while frame is not None and frame.f_globals.get("__name__") != "kubeflow_adapter.frontends.importing":
            if frame.f_code.co_filename in self._sources.files or frame.f_code.co_name == "<module>":
                yield frame
            frame = frame.f_back

    def _has_more(self, frame: FrameType, is_outermost: bool) -> bool:
        code, is_top_level = frame.f_code, frame.f_code.co_name == "<module>"
        if is_top_level:
            if frame.f_globals.get("__name__") != self.module or not self._sources.has_run(sys.modules[self.module]):
                return True  # We cannot tell what its importer needs of another module.
            if self._name and self._name not in frame.f_globals:
                return True
        syntax = Syntax.of(self._sources.read(code.co_filename))
        scopes = [syntax.tree] if is_top_level else syntax.definitions_of(code)
        for node in (node for scope in scopes for node in within(scope) if getattr(node, "lineno", 0) > frame.f_lineno):
            if isinstance(node, ast.Call) and STILL_NEEDED.fullmatch(ast.unparse(node.func)):
                return True
            if is_top_level and self._name and name_bound_by(node) == self._name:
                return True
            if is_top_level and not self._name and _defines_pipeline(node):
                return True
            if is_outermost and isinstance(node, ast.Return) and node.value is not None:
                return True
        return False


@functools.cache
def _hook_grpc() -> None:
    """It connects from native code. The channel is made in Python."""

    def making(plain: Any, _: object, arguments: Any, keywords: Any) -> Any:
        for listener in _listeners[-1:]:
            listener()
        return plain(*arguments, **keywords)

    wrapt.register_post_import_hook(
        lambda module: wrapt.wrap_function_wrapper(module, "Channel.__init__", making), "grpc._channel"
    )


def _defines_pipeline(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and any("pipeline" in ast.unparse(d) for d in node.decorator_list)


def within(scope: ast.AST) -> Iterator[ast.AST]:
    """All that runs when a scope does. That leaves out the bodies of its functions."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, _DEFINITIONS):
            yield from within(child)


def name_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id if isinstance(node.ctx, ast.Store) else None
    if isinstance(node, ast.alias):
        return node.asname or node.name
    return node.name if isinstance(node, _DEFINITIONS) else None
