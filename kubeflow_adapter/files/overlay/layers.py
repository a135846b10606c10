"""What one step wrote privately: a folder of files, and a manifest of all that a file cannot say."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kubeflow_adapter import redaction
from kubeflow_adapter.files.overlay.policy import Fate, Policy, source_of
from kubeflow_adapter.files.overlay.view import View, copy, stamp_of

_LARGEST_WITH_SECRET = 2**16


@dataclass(frozen=True)
class LayerIndex:
    """Its fields are stored. Paths have the names that `View.name_of` gives."""

    removed: Sequence[str] = ()
    links: Mapping[str, str] = field(default_factory=dict)  # Kept here, since a digest or an upload would follow them.
    programs: Sequence[str] = ()  # The files that can be run, which a bucket does not keep.
    edited: Mapping[str, Sequence[int]] = field(default_factory=dict)  # Size and time of real files edited in place.
    secrets: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By file, the variables taken out of it.


def tidy(view: View, before: View, policy: Policy) -> None:
    """Once a step has ended, take out of its view what it left as it was, and what no later step is to see."""
    for path in sorted(view.written, reverse=True):
        place, earlier = view.place_of(path), before.place_of(path)
        is_same = os.path.isfile(place) and view.copied.get(path) == stamp_of(place) and _same_mode(place, earlier)
        is_nothing = not (os.path.lexists(place) or os.path.lexists(earlier))
        is_odd = os.path.lexists(place) and not (os.path.isfile(place) or os.path.isdir(place) or os.path.islink(place))
        if is_same or is_nothing or is_odd or source_of(path) or policy.fate(path) is Fate.DROPPED:
            with contextlib.suppress(OSError):
                os.rmdir(place) if view.is_folder(path) else os.unlink(place)
            view.forget(path)
            if path in before:
                view.put(path, earlier)
    for folder, _, _ in os.walk(view.folder, topdown=False):  # Those that only led to what is gone.
        if view.path_at(folder + "/") not in view.written:
            with contextlib.suppress(OSError):
                os.rmdir(folder)


def sealed(view: View, before: View) -> LayerIndex:
    """After this, the view's folder holds only files and folders."""
    places = {view.name_of(path): view.place_of(path) for path in sorted(view.written)}
    links = {name: view.without_places(os.readlink(place)) for name, place in places.items() if os.path.islink(place)}
    for name in links:
        os.unlink(places[name])
    os.makedirs(view.folder, exist_ok=True)
    return LayerIndex(
        [name for name, place in places.items() if not place],
        links,
        [name for name, place in places.items() if os.path.isfile(place) and os.access(place, os.X_OK)],
        {view.name_of(path): was for path, was in view.copied.items() if path in view.written and path not in before},
        {name: found for name, place in places.items() if (found := _take_secrets_out(place))},
    )


def add_to(
    view: View,
    folder: str,
    manifest: LayerIndex,
    digest: str,
    scratch: Callable[[], str],
    shows: Callable[[str], bool] = bool,
) -> None:
    """Lay a stored layer over a view. `scratch` gives a folder for what cannot be stored as it is."""

    def put(name: str, *place: str) -> None:
        if shows(path := view.path_named(name)):
            view.put(path, *place)

    view.add_layer(folder, digest)
    for name in manifest.removed:
        put(name)
    for name, place in _contents(folder):
        if not (os.path.isdir(place) and view.is_folder(view.path_named(name))):
            put(name, place)
    for place in (os.path.join(folder, name) for name in manifest.programs):
        if os.path.isfile(place) and not os.access(place, os.X_OK):
            os.chmod(place, 0o755)
    for name in (*manifest.secrets, *manifest.links):
        if not os.path.lexists(place := os.path.join(scratch(), digest, name)):
            os.makedirs(os.path.dirname(place), exist_ok=True)
            if name in manifest.links:
                os.symlink(manifest.links[name], place)
            else:
                _put_secrets_in(os.path.join(folder, name), place, manifest.secrets[name])
        put(name, place)


def write_for_real(view: View, spared: Sequence[str] = ()) -> None:
    """Leave the real files as the steps would have in an ordinary run."""
    places = {"/" + name: place for name, place in view.under("/").items() if "/" + name not in spared}
    for path in sorted((path for path, place in places.items() if not place), reverse=True):
        with contextlib.suppress(OSError):  # A folder stays if someone has added to it since.
            os.rmdir(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)
    for path in sorted(path for path, place in places.items() if place):
        if os.path.lexists(path) and (os.path.isdir(path) and not os.path.islink(path)) != view.is_folder(path):
            shutil.rmtree(path) if os.path.isdir(path) and not os.path.islink(path) else os.unlink(path)
        copy(places[path], path)


def _take_secrets_out(place: str) -> list[str]:
    """A step often writes a key from its environment to a file, for a client that wants one."""
    secrets = redaction.passwords_and_keys()
    if not (secrets and os.path.isfile(place) and os.path.getsize(place) <= _LARGEST_WITH_SECRET):
        return []
    content = Path(place).read_bytes()
    found = [name for name, value in secrets.items() if os.fsencode(value) in content]
    for name in found:
        content = content.replace(os.fsencode(secrets[name]), _mark(name))
    if found:
        mode = os.stat(place).st_mode
        os.unlink(place)
        Path(place).write_bytes(content)
        os.chmod(place, mode)
    return found


def _put_secrets_in(stored: str, place: str, variables: Sequence[str]) -> None:
    content = Path(stored).read_bytes()
    for variable in variables:
        content = content.replace(_mark(variable), os.fsencode(os.environ.get(variable, "")))
    Path(place).write_bytes(content)
    shutil.copymode(stored, place)


def _mark(variable: str) -> bytes:
    return f"<value of {variable}>".encode()


def _contents(folder: str) -> Iterator[tuple[str, str]]:
    for parent, folders, files in os.walk(folder):
        for place in (os.path.join(parent, name) for name in (*folders, *files)):
            yield place[len(folder) + 1 :], place


def _same_mode(first: str, second: str) -> bool:
    return os.path.exists(second) and os.stat(first).st_mode == os.stat(second).st_mode
