"""The command line of a container component, with its placeholders filled."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.frontends.kfp import texts
from kubeflow_adapter.frontends.kfp.task import WORKSPACE, Json, Task, TaskCall

_VARIABLE = re.compile(r"\$\$|\$\(([^)]*)\)")


def checked_words(task: Task) -> list[str]:
    if not task.words:
        raise BadInput(f"{task.name} has no command, and KFP never uses an image's own. Give it one.")
    return task.words


def words_of(call: TaskCall, words: Sequence[str], told: Json, path_of: Callable[[str], str]) -> list[str]:
    """`told` is the executor's input. `path_of` gives the path at which the program finds a URI."""
    values = _placeholders(call, told, path_of)
    # KFP's driver fills a word that names no output, and it alone writes a small number with an exponent.
    small = {key: repr(v) for key, v in values.items() if isinstance(v, float) and 0 < abs(v) < 1e-4}
    present = {*call.given.parameters, *(name for name, some in call.given.artifacts.items() if some)}

    def fill(word: str) -> str:
        word = _VARIABLE.sub(lambda found: call.task.variables.get(found[1], found[0]) if found[1] else "$", word)
        return texts.filled(word, values if "$.outputs" in word else values | small)

    return [filled for word in words for filled in _expanded(_parsed(word), present, fill)]


def _placeholders(call: TaskCall, told: Json, path_of: Callable[[str], str]) -> dict[str, Any]:
    """An input without a value is `null`, as `kfp.local` has it."""
    values: dict[str, Any] = {"": json.dumps(told), ".outputs.output_file": told["outputs"]["outputFile"]}
    for side in ("inputs", "outputs"):
        for name, some in told[side]["artifacts"].items():
            values[f".{side}.artifacts['{name}']"] = json.dumps(some["artifacts"])
            for artifact in some["artifacts"][:1]:
                fields = {"uri": artifact["uri"], "path": path_of(artifact["uri"]), "metadata": artifact["metadata"]}
                fields |= {f"metadata['{key}']": value for key, value in artifact["metadata"].items()}
                values |= {f".{side}.artifacts['{name}'].{field}": value for field, value in fields.items()}
    for name, output in told["outputs"]["parameters"].items():
        values[f".outputs.parameters['{name}'].output_file"] = output["outputFile"]
    values |= {".workspace_path": WORKSPACE, ".pipeline_task_name": call.task.name}
    parameters = dict.fromkeys(call.task.inputs("parameters")) | dict(call.given.parameters)
    return {"{{$" + name + "}}": value for name, value in values.items()} | texts.placeholders_of(parameters)


def _parsed(word: str) -> Any:
    if word.startswith(('{"Concat"', '{"IfPresent"')):
        with contextlib.suppress(ValueError):
            return json.loads(word)
    return word


def _expanded(part: Any, present: set[str], fill: Callable[[str], str]) -> Iterator[str]:
    if isinstance(part, list):
        yield from (word for item in part for word in _expanded(item, present, fill))
    elif not isinstance(part, Mapping):
        yield fill(str(part))
    elif "Concat" in part:
        yield "".join(_expanded(part["Concat"], present, fill))
    else:
        choice = part["IfPresent"]
        yield from _expanded(choice.get("Then" if choice["InputName"] in present else "Else", []), present, fill)
