"""Whether all that a step was seen to depend on is unchanged. A hit needs that, beside an equal key."""

from collections.abc import Sequence

from kubeflow_adapter.cache import key
from kubeflow_adapter.cache.watching import record
from kubeflow_adapter.cache.watching.loading import Loading
from kubeflow_adapter.cache.watching.record import Project
from kubeflow_adapter.code_digest import Code, CodeLocation, has_same_libraries, installed
from kubeflow_adapter.results import Change
from kubeflow_adapter.store import Dependencies

SYSTEM_CALLS, COARSE = "system calls", "coarse"

_LOADED = "loaded with the pipeline"


def needs_loading(seen: Dependencies) -> bool:
    """Whether any of it depends on the state that loading leaves. Loading may set variables too."""
    return bool(seen.names or seen.functions or seen.record.keys() & {record.ENVIRONMENT, record.MODULE})


def hold_without_loading(seen: Dependencies, project: Project, arguments: str) -> bool:
    """False may also mean that we cannot tell."""
    on_disk = {part: entries for part, entries in seen.record.items() if part != record.ENVIRONMENT}
    # The variables are checked as a part of `loading`.
    if project.changes_since(on_disk, seen.folder) or _changed_libraries(seen):
        return False
    is_same_load = seen.arguments == arguments and not project.changes_since(seen.loading, seen.folder)
    return (is_same_load and has_same_libraries(seen.code)) or not needs_loading(seen)


def changes_to(seen: Dependencies, code: Code, loading: Loading, project: Project) -> list[Change]:
    """Ask this in a process that has loaded the pipeline and run no step."""
    changes = project.changes_since(seen.record, seen.folder) + _changed_libraries(seen)
    behind = code_behind(code, seen.names, seen.functions, loading, project)
    changes += key.changes({"code": seen.code}, {"code": behind.entries})
    if seen.record.get(record.MODULE):
        # The step imported these itself. If loading imports one now, it may also change what the module holds.
        loaded = {project.name_of(file) for file in loading.imported_files}
        both = sorted(loaded & seen.record[record.MODULE].keys() - seen.loading.get(record.SOURCE, {}).keys())
        changes += [Change(record.MODULE, name, "imported by the step", _LOADED) for name in both]
    others = loading.effects_of_other_steps(code.files)
    in_both = {name: was for name, was in seen.other_steps.items() if name in others}
    return changes + key.changes({"code": in_both}, {"code": {name: others[name] for name in in_both}})


def _changed_libraries(seen: Dependencies) -> list[Change]:
    versions = installed.versions()
    now = {name: versions.get(name, "absent") for name in seen.libraries}
    return key.changes({"library": seen.libraries}, {"library": now})


def code_behind(
    code: Code, names: Sequence[Sequence[str]], functions: Sequence[Sequence[str]], loading: Loading, project: Project
) -> Code:
    """All that is reached from the names and functions that a step used beyond its `code`."""
    if not (names or functions):
        return Code()
    walk, loaded_code = loading.walk(imports=False), loading.loaded_code()
    modules = {project.name_of(file): module for file, module in loaded_code.modules.items()}
    for file, name in names:
        if file in modules:
            walk.add_name(vars(modules[file]), name)
        else:
            walk.add_opaque(file, "it is not loaded")
    # What those names reach is accounted for. Any other function came by a way that we did not see.
    reached = walk.finish().functions
    for file, name in functions:
        place = CodeLocation(vars(modules[file])["__file__"] if file in modules else file, name)
        namesakes = loaded_code.functions.get(place, ())
        if reached.get(place, 0) < len(namesakes) or not namesakes:
            walk.add_callbacks(place, namesakes)
    found = walk.finish()
    return loading.widened(found, [*code.files, *found.files]) if found.is_widened else found
