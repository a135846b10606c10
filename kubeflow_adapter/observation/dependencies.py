"""What a step was seen to depend on. It is stored with the step's result, and a hit needs all of it unchanged."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field

from kubeflow_adapter.cache import key
from kubeflow_adapter.code_digest import installed
from kubeflow_adapter.code_digest.code import Code, Place, has_same_libraries
from kubeflow_adapter.observation import record
from kubeflow_adapter.observation.loading import Loading
from kubeflow_adapter.observation.record import Project
from kubeflow_adapter.results import Change

SYSTEM_CALLS, COARSE = "system calls", "coarse"

_LOADED = "loaded with the pipeline"


@dataclass(frozen=True)
class Dependencies:
    """Its fields are stored. Files are named relative to the pipeline's folder, where they lie within it.

    Attributes:
        folder: Where the pipeline's folder was.
        record: The files, paths, listings and variables that the step read or left, each with its digest.
        names: What it took from the user's modules, beyond what its key has, as pairs of a file and a name.
        functions: The same for the functions that it called.
        code: The digests of all that those names and functions reach.
        other_steps: What importing other steps' modules had done to libraries in its process.
        loading: What went into loading, so that a compiled task can check `code` without importing anything.
        arguments: A digest of the arguments of the pipeline's function, for the same purpose.
        watcher: SYSTEM_CALLS or COARSE. Format 1 has none, and saw less than either.
        libraries: The versions of those that it used, and of all that they require.
        bound_to: The ids of the inputs that its outputs name. Others with the same content will not do.
    """

    folder: str
    record: key.Parts = field(default_factory=dict)
    names: Sequence[Sequence[str]] = ()
    functions: Sequence[Sequence[str]] = ()
    code: Mapping[str, str] = field(default_factory=dict)
    other_steps: Mapping[str, str] = field(default_factory=dict)
    loading: key.Parts = field(default_factory=dict)
    arguments: str = ""
    watcher: str = ""
    libraries: Mapping[str, str] = field(default_factory=dict)
    bound_to: Sequence[int] = ()

    @classmethod
    def parse(cls, text: str) -> "Dependencies":
        return cls(**{name: value for name, value in json.loads(text).items() if name in cls.__dataclass_fields__})

    def text(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @property
    def needs_loading(self) -> bool:
        """Whether any of it depends on the state that loading leaves. Loading may set variables too."""
        return bool(self.names or self.functions or self.record.keys() & {record.ENVIRONMENT, record.MODULE})

    def hold_without_loading(self, project: Project, arguments: str) -> bool:
        """False may also mean that we cannot tell."""
        on_disk = {part: entries for part, entries in self.record.items() if part != record.ENVIRONMENT}
        # The variables are checked as a part of `loading`.
        if project.changes_since(on_disk, self.folder) or self._changed_libraries():
            return False
        is_same_load = self.arguments == arguments and not project.changes_since(self.loading, self.folder)
        return (is_same_load and has_same_libraries(self.code)) or not self.needs_loading

    def changes(self, code: Code, loading: Loading, project: Project) -> list[Change]:
        """Ask this in a process that has loaded the pipeline and run no step."""
        changes = project.changes_since(self.record, self.folder) + self._changed_libraries()
        behind = code_behind(code, self.names, self.functions, loading, project)
        changes += key.changes({"code": self.code}, {"code": behind.entries})
        if self.record.get(record.MODULE):
            # The step imported these itself. If loading imports one now, it may also change what the module holds.
            loaded = {project.name_of(file) for file in loading.imported_files}
            both = sorted(loaded & self.record[record.MODULE].keys() - self.loading.get(record.SOURCE, {}).keys())
            changes += [Change(record.MODULE, name, "imported by the step", _LOADED) for name in both]
        others = loading.effects_of_other_steps(code.files)
        in_both = {name: was for name, was in self.other_steps.items() if name in others}
        return changes + key.changes({"code": in_both}, {"code": {name: others[name] for name in in_both}})

    def _changed_libraries(self) -> list[Change]:
        versions = installed.versions()
        now = {name: versions.get(name, "absent") for name in self.libraries}
        return key.changes({"library": self.libraries}, {"library": now})


def code_behind(
    code: Code, names: Sequence[Sequence[str]], functions: Sequence[Sequence[str]], loading: Loading, project: Project
) -> Code:
    """All that is reached from the names and functions that a step used beyond its `code`."""
    if not (names or functions):
        return Code()
    walk, census = loading.walk(imports=False), loading.census()
    modules = {project.name_of(file): module for file, module in census.modules.items()}
    for file, name in names:
        if file in modules:
            walk.add_name(vars(modules[file]), name)
        else:
            walk.add_opaque(file, "it is not loaded")
    # What those names reach is accounted for. Any other function came by a way that we did not see.
    reached = walk.finish().functions
    for file, name in functions:
        place = Place(vars(modules[file])["__file__"] if file in modules else file, name)
        namesakes = census.functions.get(place, ())
        if reached.get(place, 0) < len(namesakes) or not namesakes:
            walk.add_callbacks(place, namesakes)
    found = walk.finish()
    return loading.widened(found, [*code.files, *found.files]) if found.is_widened else found
