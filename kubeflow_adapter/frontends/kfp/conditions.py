"""Read the conditions that KFP's compiler writes. They are a small part of CEL: comparisons, joined by `&&`."""

import json
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.values import natural

_OPERATORS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}
_INPUT = re.compile(r"""(?P<quote>["']?)(?P<int>int\()?inputs\.parameter_values\['(?P<name>[^']+)'\]\)?(?P=quote)""")
# Older compilers put a text between single quotes as it is, even if it has one of its own.
_OPERAND = r"""(?:int\()?inputs\.parameter_values\['[^']+'\]\)??|"(?:[^"\\]|\\.)*"|'.*?'|[-+.\w]+"""
_COMPARISON = re.compile(
    rf"(?P<not>!\()?(?P<left>{_OPERAND}) (?P<sign>{'|'.join(_OPERATORS)}) (?P<right>{_OPERAND})(?(not)\))(?: && |\Z)",
    re.DOTALL,
)


@dataclass(frozen=True)
class Operand:
    """Either an input of the group that has the condition, or a constant."""

    name: str = ""
    conversions: tuple[type, ...] = ()
    constant: Any = None

    def value(self, look_up: Callable[[str], Any]) -> Any:
        value = look_up(self.name) if self.name else self.constant
        for convert in self.conversions:
            value = convert(value)
        return value


@dataclass(frozen=True)
class Clause:
    left: Operand
    sign: str
    right: Operand
    is_negated: bool

    def holds(self, look_up: Callable[[str], Any]) -> bool:
        return _OPERATORS[self.sign](self.left.value(look_up), self.right.value(look_up)) != self.is_negated

    def described(self, look_up: Callable[[str], Any]) -> str:
        text = f"{self.left.value(look_up)!r:.80} {self.sign} {self.right.value(look_up)!r:.80}"
        return f"not ({text})" if self.is_negated else text


def parse(condition: str, task: str) -> list[Clause]:
    comparisons, position = [], 0
    while position < len(condition):
        if (found := _COMPARISON.match(condition, position)) is None:
            raise BadInput(f"{task} has a condition that KFP's compiler does not write. Compile the pipeline again.")
        comparisons.append(Clause(_operand(found["left"]), found["sign"], _operand(found["right"]), bool(found["not"])))
        position = found.end()
    return comparisons


def _operand(text: str) -> Operand:
    if found := _INPUT.fullmatch(text):
        wanted = ((int, found["int"]), (str, found["quote"]))
        return Operand(found["name"], tuple(kind for kind, is_there in wanted if is_there))
    return Operand(constant=json.loads(text) if text[0] == '"' else text[1:-1] if text[0] == "'" else natural(text))
