"""Work out the values of expressions, for one item of each loop around them."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from kubeflow_adapter.errors import AdapterError
from kubeflow_adapter.frontends.kfp import expressions as e, records
from kubeflow_adapter.frontends.kfp.texts import filled
from kubeflow_adapter.pipeline import Channel
from kubeflow_adapter.runtime.front_end import Progress
from kubeflow_adapter.store import names

MAX_ITEMS = 5000


class Absent(Exception):
    """The expression has no value, as when the task that would give it was skipped. The message says why."""


@dataclass(frozen=True)
class Evaluator:
    """The value of an artifact is the `Channel` that it comes from."""

    node: str
    root: str
    variables: Mapping[str, Any]  # The values of the pipeline's inputs.
    progress: Progress
    items: Mapping[str, tuple[int, Any]] = field(default_factory=dict)  # By loop, the item's number and value.
    used: list[Channel] = field(default_factory=list)  # The output parameters that have gone into values so far.

    def value(self, expression: e.Expression) -> Any:
        match expression:
            case e.Constant(value):
                return value
            case e.PipelineInput(variable):
                if self.variables.get(variable.name) is None:
                    raise Absent(f"{variable.name} has no value")
                return self.variables[variable.name]
            case e.TaskOutput():
                return self._output(expression)
            case e.OfTheRun(name):
                own = {"pipeline_root": self.root, "pipeline_task_name": self.node}
                own["pipeline_task_uuid"] = f"{self.progress.run_id}-{self.step}"
                return own.get(name, self.progress.run_id)
            case e.Text(template, values):
                return filled(template, {placeholder: self.value(value) for placeholder, value in values.items()})
            case e.Field(mapping, name):
                return _entry(self.value(mapping), name)
            case e.When(condition, value):
                if reason := self.why_false(condition):
                    raise Absent(reason)
                return self.value(value)
            case e.OneOf(options):
                for value in self._present((self, option) for option in options):
                    return value
                raise Absent("nothing gave it a value")
            case e.Loop(name, items):
                self.value(items)  # So that whatever gave the items counts as used.
                return self.items[name][1]
            case e.Collected(loop, value, is_artifact):
                found = list(self._present((inner, value) for inner in self.iterations(loop)))
                return [one for some in found for one in listed(some)] if is_artifact else found
            case e.FinalStatus():
                return self._status(expression)
        raise TypeError(expression)

    @property
    def step(self) -> str:
        return ".".join([self.node, *(str(number) for number, _ in self.items.values())])

    def why_false(self, condition: e.Condition) -> str:
        """Empty if it holds. What it reads cannot change what a task gives, so that does not count as `used`."""
        aside = dataclasses.replace(self, used=[])

        def look_up(name: str) -> Any:
            return aside.value(condition.operands[name])

        false = (comparison for comparison in condition.comparisons if not comparison.holds(look_up))
        return next((f"its condition is false: {comparison.described(look_up)}" for comparison in false), "")

    def iterations(self, loop: e.Loop) -> list["Evaluator"]:
        items = dataclasses.replace(self, used=[]).value(loop.items)
        items = json.loads(items) if isinstance(items, str) and items.lstrip().startswith("[") else items
        if not isinstance(items, list):
            raise AdapterError(f"Its loop is over {items!r:.80}, which is no list.")
        if len(items) > MAX_ITEMS:
            raise AdapterError(f"Its loop has more than the limit of {MAX_ITEMS:,} items. Give each task a batch.")
        return [dataclasses.replace(self, items={**self.items, loop.name: pair}) for pair in enumerate(items)]

    def _output(self, output: e.TaskOutput) -> Any:
        step = ".".join([output.channel.producer, *(str(self.items[loop][0]) for loop in output.loops)])
        channel = dataclasses.replace(output.channel, producer=step)
        if not (found := (self.progress.outputs_of(step) or {}).get(channel.output)):
            raise Absent(f"{step} gave no {channel.output}")
        if channel.artifact_type != names.PARAMETER:
            return channel
        self.used.append(channel)
        return records.value_in(found[0])

    @staticmethod
    def _present(candidates: Iterator[tuple["Evaluator", e.Expression]]) -> Iterator[Any]:
        for evaluator, expression in candidates:
            try:
                yield evaluator.value(expression)
            except Absent:
                continue

    def _status(self, status: e.FinalStatus) -> dict[str, Any]:
        failure = next(filter(None, map(self.progress.failures.get, status.nodes)), None)
        return {
            "state": "FAILED" if failure else "SUCCEEDED",
            "pipelineJobResourceName": self.progress.run_id,
            "pipelineTaskName": status.task,
            "error": {"code": 1, "message": failure} if failure else {},
        }


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _entry(mapping: Any, name: str) -> Any:
    mapping = json.loads(mapping) if isinstance(mapping, str) else mapping
    if not (isinstance(mapping, dict) and name in mapping):
        raise AdapterError(f"It takes {name} from the item {mapping!r:.80}, which has none.")
    return mapping[name]
