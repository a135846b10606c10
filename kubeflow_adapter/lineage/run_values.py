"""The value that a run or a trial really had under a name, whether or not it was given one."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kubeflow_adapter.pipeline.env import secrets_in
from kubeflow_adapter.store import Context, StoredTrial, notes
from kubeflow_adapter.store.client import Store
from kubeflow_adapter.store.runs import WITHHELD, RunRecord
from kubeflow_adapter.values import natural

ABSENT, UNKNOWN = object(), object()
"""The run had nothing under that name. Or the store does not tell, as for a step that the run never came to."""

_TRUTH = {"yes": True, "on": True, "1": True, "no": False, "off": False, "0": False}


class RunValues:
    """All of them come from the store, where secrets are hidden already. A *target* is a name that is no alias.

    Attributes:
        given: By target, the text of each value that it was given.
        shown: The names that tell this one apart: a trial's searched ones, or a run's inputs and what it was given.
        others: The further names that are known to it, but for those of its steps' parameters.
    """

    def __init__(self, store: Store, context: Context) -> None:
        executions = store.executions_in(context)
        steps = [store.record_of(execution) for execution in executions]
        run = (steps[-1].pipeline, steps[-1].run_id) if steps else None
        record = (run and RunRecord.of(store, *run)) or RunRecord()
        began = (run and store.note(notes.run_values(*run))) or {}  # Format 1 has nothing else.
        trial = StoredTrial(**vars(context))
        written = store.note(notes.values_in_source(record.source)) if record.source else None

        self.aliases: Mapping[str, Sequence[str]] = (record.setup or {}).get("bind", {})
        self._texts = {target for name in trial.text_parameters or () for target in self.aliases.get(name, [name])}
        arguments = {n: WITHHELD if any(secrets_in({n: text})) else text for n, text in record.arguments.items()}
        given = {**arguments, **record.parameters, **trial.parameters}
        self.given = {target: text for name, text in given.items() for target in self.aliases.get(name, [name])}
        inputs = {name: text for name, text in began.items() if not name.startswith("--")}
        self.given = {name: text for name, text in inputs.items() if name not in record.defaults} | self.given
        self._defaults = {**record.argument_defaults, **record.defaults, **(written or {})}
        self._texts |= {name for name, default in record.defaults.items() if isinstance(default, str)}
        self._knows_source = written is not None
        self._steps = {
            step.node: {**execution.parameters, "hyperparameters": execution.hyperparameters}
            if execution.hyperparameters
            else execution.parameters
            for step, execution in zip(steps, executions, strict=True)
        }
        aliased = {target for name in given for target in self.aliases.get(name, ())}
        own = [name for name in (*inputs, *record.defaults) if name not in aliased]
        self.shown = list(trial.parameters) if trial.given_name else list(dict.fromkeys([*own, *given]))
        self.others = [*given, *self._defaults]

    def is_text(self, target: str) -> bool:
        """Whether it is text even if it looks like a number."""
        default = _found_in(self._defaults, target)
        return target in self._texts or (isinstance(default, str) and natural(default) != default)

    def value_of(self, target: str, is_text: bool) -> Any:
        if target in self.given:
            text, default = self.given[target], _found_in(self._defaults, target)
            if isinstance(default, bool) and text.lower() in _TRUTH:
                return _TRUTH[text.lower()]
            return text if is_text and not _is_structured(text) else _parsed(text)
        if self._defaults.get(target) == WITHHELD:
            return UNKNOWN
        for known in (self.given, self._defaults):
            if (value := _found_in(known, target)) is not UNKNOWN:
                return _parsed(value) if _is_structured(value) else value
        return self._of_step(target, is_text)

    def _of_step(self, target: str, is_text: bool) -> Any:
        for step, parameters in self._steps.items():
            node = step if target.startswith(f"{step}.") else re.sub(r"(\.\d+)+$", "", step)  # A loop has many.
            if target.startswith(f"{node}."):
                value = _found_in(parameters, target.removeprefix(f"{node}."))
                if value is UNKNOWN:  # It may be a literal that was not recorded.
                    return ABSENT if self._knows_source else UNKNOWN
                is_spelt = value in ("true", "false") and not is_text  # ML Metadata has no booleans.
                return _parsed(value) if is_spelt or _is_structured(value) else value
        return ABSENT if self._knows_source and "." not in target else UNKNOWN


def _found_in(values: Mapping[str, Any], target: str) -> Any:
    for name in sorted(values, key=len, reverse=True):
        if target == name or target.startswith((f"{name}.", f"{name}[")):
            return _within(values[name], re.findall(r"[^.\[\]]+", target.removeprefix(name)))
    return UNKNOWN


def entries_in(name: str, value: Any) -> Iterator[str]:
    """The name of each single value within a dict or a list."""
    if not (value and isinstance(value, dict | list)):
        yield name
        return
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield from entries_in(f"{name}.{key}", item)


def _within(value: Any, keys: Sequence[str]) -> Any:
    if not keys:
        return value
    value = _parsed(value) if _is_structured(value) else value
    if isinstance(value, list):
        value = {str(place): item for place, item in enumerate(value)}
    for count in range(len(keys), 0, -1) if isinstance(value, dict) else ():  # A key may have dots of its own.
        wanted = ".".join(keys[:count])
        for key in (wanted, *(key for key in value if _plainly(key) == _plainly(wanted))):
            if key in value:
                return _within(value[key], keys[count:])
    return ABSENT


def _plainly(key: str) -> str:
    """A proto's field may be written as `num_steps` or as `numSteps`."""
    return re.sub(r"_([a-z])", lambda found: found[1].upper(), str(key))


def _is_structured(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith(("{", "[", "("))


def _parsed(text: str) -> Any:
    if text in ("None", "null"):
        return None
    for parse in (json.loads, ast.literal_eval) if _is_structured(text) else ():
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return json.loads(json.dumps(parse(text)))
    return natural(text)
