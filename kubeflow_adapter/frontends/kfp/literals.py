"""The values that are written into a component's source, by the names that an Experiment searches them under.

EPOCHS                                 a variable that is set once
params.max_depth                       an entry of a dict that such a variable holds
RandomForestClassifier.n_estimators    a keyword argument. `Dense-2.units` is that of the second such call
Ridge.kwargs.alpha                     a keyword argument that the call leaves to its default
"""

import ast
import collections
import contextlib
import functools
import itertools
import keyword
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter.errors import BadInput, did_you_mean, listing
from kubeflow_adapter.values import natural

ADDED = "kwargs"

_NOT_A_LITERAL = object()
_FIRST_ARGUMENTS = {  # Keras code seldom names these.
    **dict.fromkeys(("Adam", "AdamW", "SGD", "RMSprop"), "learning_rate"),
    **dict.fromkeys(("Dense", "LSTM", "GRU"), "units"),
    "Dropout": "rate",
}


@dataclass(frozen=True)
class Literal:
    name: str
    value: Any
    written: ast.expr  # For an argument that is to be added, the call.
    keyword: str = ""  # Only for such an argument.

    @property
    def type(self) -> str:
        """`C=1` may well become 0.5, and `gamma="scale"` a number. But `"10"` is text on purpose."""
        if isinstance(self.value, str):
            return "any" if natural(self.value) == self.value else "str"
        return type(self.value).__name__ if isinstance(self.value, float | bool) else "any"


class Literals:
    """Those of one source.

    Attributes:
        found: By name, in the order of their lines.
        calls: By name, each call that can be told from all others.
    """

    def __init__(self, source: str) -> None:
        self._source = source.encode()  # A syntax tree counts columns in bytes.
        own = (part for part in ast.parse(source).body if isinstance(part, ast.FunctionDef))
        parts = [
            part for whole in own if not whole.name.lower().lstrip("_").startswith("kfp") for part in ast.walk(whole)
        ]
        self._parts = sorted((p for p in parts if hasattr(p, "lineno")), key=lambda p: (p.lineno, p.col_offset))  # type: ignore[attr-defined]
        self._stores = collections.Counter(name for part in self._parts for name in _stored_by(part))
        self._namesakes: dict[str, list[ast.Call]] = collections.defaultdict(list)
        for call in (part for part in self._parts if isinstance(part, ast.Call)):
            self._namesakes[name_of(call)].append(call)
        self.calls = {
            name if len(calls) == 1 else f"{name}-{number}": call
            for name, calls in self._namesakes.items()
            for number, call in enumerate(calls, 1)
            if name
        }
        places = {id(literal.written): literal for literal in (*self._arguments(), *self._variables())}
        counts = collections.Counter(literal.name for literal in places.values())
        ordered = sorted(places.values(), key=lambda literal: (literal.written.lineno, literal.written.col_offset))
        self.found = {literal.name: literal for literal in ordered if counts[literal.name] == 1}

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def of(source: str) -> "Literals":
        return Literals(source)

    def get(self, name: str) -> Literal | None:
        owner, _, added = name.partition(f".{ADDED}.")
        if name in self.found or owner not in self.calls or not added.isidentifier() or keyword.iskeyword(added):
            return self.found.get(name)
        is_given = added in dict(_arguments_of(self.calls[owner]))
        return None if is_given else Literal(name, None, self.calls[owner], added)

    def refusal(self, task: str, name: str, inputs: Sequence[str]) -> BadInput:
        """Why `get` found nothing, with the choices."""
        owner, _, rest = name.replace(f".{ADDED}.", ".").partition(".")
        namesakes = [f"{owner}-{number}" for number in range(1, len(self._namesakes.get(owner, ())) + 1)]
        if rest and len(namesakes) > 1:
            choices = (self._choice(call, rest) for call in namesakes)
            lines = (f"{task}.{choice} for `{self._line_of(choice)}`" for choice in choices if choice)
            return BadInput(f"{task} calls {owner} {len(namesakes)} times", fix=f"Name one of: {listing(lines)}.")
        known = [*inputs, *self.found]
        fix = f"It has: {listing((f'{task}.{other}' for other in known), 30)}."
        if twice := next((stored for stored in (owner, name) if self._stores[stored] > 1), None):
            lines = (f"`{self._line(part)}`" for part in self._parts if twice in _stored_by(part))
            return BadInput(f"{task} sets {twice} more than once: {listing(lines, 4)}", fix=fix)
        if owner in self.calls and (choice := self._choice(owner, rest)):
            near = did_you_mean(name, known)
            return BadInput(f"{task} has no {name}", fix=f"{near or fix} To pass {rest} too, write {task}.{choice}.")
        if self._stores[name] or (owner in self.calls and rest):
            return BadInput(f"{task} computes {name}, so it is no literal", fix=fix)
        return BadInput(f"{task} has no input or literal {name}", fix=did_you_mean(name, known) or fix)

    def source_with(self, values: Mapping[str, Any]) -> str:
        """Each line stays where it was, so that a traceback's numbers hold."""
        edits: dict[tuple[int, int], str] = {}
        for name, value in sorted(values.items()):
            literal = self.get(name)
            assert literal is not None
            (start, end), text = self._span_of(literal.written), _spelled(value, literal)
            if isinstance(call := literal.written, ast.Call):
                # After its last keyword, or else before its closing bracket.
                at = max((self._span_of(given)[1] for given in call.keywords), default=end - 1)
                needs_comma = (at, at) in edits or bool(call.keywords) or not self._ends_in_comma(call)
                edits[at, at] = f"{edits.get((at, at), '')}{', ' * needs_comma}{literal.keyword}={text}"
            else:
                breaks = self._source.count(b"\n", start, end)
                edits[start, end] = "(" + text + "\n" * breaks + ")" if breaks else text
        changed = self._source
        for (start, end), text in sorted(edits.items(), reverse=True):
            changed = changed[:start] + text.encode() + changed[end:]
        return changed.decode()

    def _span_of(self, part: Any) -> tuple[int, int]:
        starts = [0, *itertools.accumulate(map(len, self._source.splitlines(keepends=True)))]
        return starts[part.lineno - 1] + part.col_offset, starts[part.end_lineno - 1] + part.end_col_offset

    def _ends_in_comma(self, call: ast.Call) -> bool:
        """Whether a keyword can follow as it is. Brackets and comments may lie between, so Python is asked."""
        text = ast.get_source_segment(self._source.decode(), call) or ""
        with contextlib.suppress(SyntaxError):
            return bool(ast.parse(f"({text[:-1]} probe=0))"))
        return False

    def _arguments(self) -> Iterator[Literal]:
        for name, call in self.calls.items():
            own = name_of(call)
            for key, written in _arguments_of(call):
                # Of two calls, only one may have this argument.
                rivals = sum(key in dict(_arguments_of(other)) for other in self._namesakes[own])
                yield from _literals_in(f"{own if rivals == 1 else name}.{key}", written, self._stores)

    def _variables(self) -> Iterator[Literal]:
        for part in self._parts:
            match part:
                case ast.Assign(targets=[target]) | ast.AnnAssign(target=target) if part.value:
                    pairs = [(target, part.value)]
                    if isinstance(target, ast.Tuple) and isinstance(part.value, ast.Tuple):
                        pairs = list(zip(target.elts, part.value.elts, strict=False))
                    for variable, written in pairs:
                        if isinstance(variable, ast.Name) and self._stores[variable.id] == 1:
                            yield from _literals_in(variable.id, written, self._stores)

    def _choice(self, call: str, argument: str) -> str:
        own = (literal for literal in self.found.values() if literal.name.endswith(f".{argument}"))
        given = dict(_arguments_of(self.calls[call])).get(argument)
        if given is not None:
            return next((literal.name for literal in own if literal.written is given), "")
        return name if self.get(name := f"{call}.{ADDED}.{argument}") else ""

    def _line_of(self, name: str) -> str:
        literal = self.get(name)
        return self._line(literal.written) if literal else ""

    def _line(self, part: Any) -> str:
        return self._source.splitlines()[part.lineno - 1].decode().strip()[:80]


def name_of(call: ast.Call) -> str:
    """That of the function or the class, without its module."""
    return call.func.id if isinstance(call.func, ast.Name) else getattr(call.func, "attr", "")


def _arguments_of(call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
    """With the entries of a dict that is written into it, as XGBoost and LightGBM take their settings."""
    yield from ((given.arg, given.value) for given in call.keywords if given.arg)
    for first in call.args[:1] if name_of(call) in _FIRST_ARGUMENTS else ():
        yield from [(_FIRST_ARGUMENTS[name_of(call)], first)] if isinstance(first, ast.Constant) else ()
    for unnamed in (*call.args, *(given.value for given in call.keywords if not given.arg)):
        yield from _entries_of(unnamed) if isinstance(unnamed, ast.Dict) else ()


def _entries_of(written: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(written, ast.Call) and name_of(written) == "dict":
        yield from _arguments_of(written)
    for key, value in zip(written.keys, written.values, strict=True) if isinstance(written, ast.Dict) else ():
        if isinstance(key, ast.Constant) and isinstance(key.value, str):
            yield key.value, value


def _literals_in(name: str, written: ast.expr, stores: Mapping[str, int]) -> Iterator[Literal]:
    for key, inner in _entries_of(written):
        if stores[f"{name}.{key}"] <= 1:
            yield from _literals_in(f"{name}.{key}", inner, stores)
    if (value := _value_of(written)) is not _NOT_A_LITERAL and not isinstance(written, ast.Call):
        yield Literal(name, value, written)


def _value_of(written: ast.expr | str) -> Any:
    """An empty list is there to be filled, and so is no setting."""
    with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError):
        value = ast.literal_eval(written)
        items = value if isinstance(value, list | tuple) and value else [value]
        if all(item is None or isinstance(item, str | int | float) for item in items):
            return value
    return _NOT_A_LITERAL


def _stored_by(part: ast.AST) -> list[str]:
    """The variables that it sets, and the entries of dicts as `params.depth`."""
    match part:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return [name]
        case ast.Subscript(value=ast.Name(id=name), slice=ast.Constant(value=str(key)), ctx=ast.Store()):
            return [f"{name}.{key}"]
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)) if part.value:
            return [f"{name}.{key}" for key, _ in _entries_of(part.value)]
        case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr="update")):
            return [f"{name}.{key}" for key, _ in _arguments_of(part)]
    return []


def _spelled(value: Any, literal: Literal) -> str:
    """As Python source. An Experiment has only text for `None` and for `(64, 32)`."""
    if isinstance(value, str) and literal.type == "any":
        meant = None if value == "null" else _value_of(value) if value[:1] in "N([" else value
        value = value if meant is _NOT_A_LITERAL else meant
    if isinstance(value, list) and isinstance(literal.value, tuple):
        value = tuple(value)
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)
