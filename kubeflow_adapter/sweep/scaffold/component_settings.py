"""What the source of a Python component tells of its settings. For any other step, it tells nothing."""

import ast
import re
from collections.abc import Iterator

from kubeflow_adapter import search
from kubeflow_adapter.frontends.kfp.literals import ADDED, name_of
from kubeflow_adapter.frontends.kfp.nodes import inputs_set_by, python_of
from kubeflow_adapter.pipeline import Node
from kubeflow_adapter.pipeline.binding import Binding, EntryBinding
from kubeflow_adapter.search import Space
from kubeflow_adapter.sweep.scaffold import guesses
from kubeflow_adapter.sweep.scaffold.guesses import Guess

_TRAINS = re.compile(r"\.(fit|partial_fit|backward|minimize|train)\(")
# Whatever goes into these makes, splits, scores or shows the data.
_OF_THE_DATA = re.compile(
    r"\w*split|\w*(Fold|Split)|cross_val\w*|make_(?!pipeline|column)\w+|(read|load|fetch)_(?!model)\w+|sample|head|seed"
    r"|default_rng|RandomState|evaluate\w*|predict\w*|\w+_(score|loss|error|deviance)|\w*(plot|fig)\w*|scatter|hist|bar|grid|legend|axhline"
    r"|Dummy\w+|permutation_importance|normal|uniform|rand\w*|linspace|sleep"
)
_ONLY_NOTES = re.compile(r"log_\w+|set_tags?|dumps?|print|format|info|update|namedtuple|\w*[oO]utputs?")
_FITS_ANOTHER_LAYER = re.compile(r"units|hidden_(size|dim)|embed|heads|num_layers")
_OF_EVALUATION = re.compile(r"(?i)test|valid|(\b|_)e?val(\b|_)")

_STRENGTH = search.double(0.01, 100, distribution="logUniform")
_BOOSTING = {"learning_rate": search.double(0.02, 0.5, distribution="logUniform"), "max_depth": search.int(2, 8)}
# For an estimator that is given no setting of its own. Each range has its default, or for a depth, about as much.
_DEFAULTS = {
    r"(RandomForest|ExtraTrees|DecisionTree)(Classifier|Regressor)": {
        "max_depth": search.int(2, 20),
        "min_samples_leaf": search.int(1, 10),
    },
    r"((Hist)?GradientBoosting|XGB|LGBM)(Classifier|Regressor)": _BOOSTING,
    r"LogisticRegression|(Linear)?SV[CR]": {"C": _STRENGTH},
    r"Ridge(Classifier)?|Lasso|ElasticNet|(Multinomial|Bernoulli|Complement)NB": {"alpha": _STRENGTH},
    r"(SGD|MLP)(Classifier|Regressor)": {"alpha": search.double(1e-6, 0.01, distribution="logUniform")},
    r"KNeighbors(Classifier|Regressor)": {"n_neighbors": search.int(1, 15)},
}


def trains(node: Node) -> bool:
    component = python_of(node)
    return bool(component and _TRAINS.search(component.source))


def literals_of(node: Node) -> dict[str, Guess]:
    """Only those whose names we know, since a source is full of numbers."""
    component, found = python_of(node), {}
    for literal in component.literals.found.values() if component else ():
        assert component is not None
        owner, _, key = literal.name.rpartition(".")
        if call := _call_with(component.tree, literal.written):
            is_last = call is _last_of_its_name(component.tree, call)
            is_safe_layer = name_of(call) == "Dense" and not is_last
            if (
                _is_aside(call, component.tree)
                or _ONLY_NOTES.fullmatch(name_of(call))
                or (_FITS_ANOTHER_LAYER.search(key) and not is_safe_layer)
            ):
                continue
        elif owner and not _is_passed_on(component.tree, owner.partition(".")[0]):
            continue  # Such a dict only describes the model.
        name = literal.name if not call else "dropout" if "Dropout" in name_of(call) else key
        guess = guesses.guess(
            name, literal.value, list(_uses(component.tree, key if owner else literal.name, owner)), False
        )
        if guess and guess.rank < guesses.UNKNOWN_INPUT:
            found[f"{node.id}.{literal.name}"] = guess
    return found


def defaults_of(node: Node) -> dict[str, Space]:
    component = python_of(node)
    if component is None or not trains(node) or "SearchCV" in component.source:  # That sets the arguments itself.
        return {}
    return {
        f"{node.id}.{name}.{ADDED}.{argument}": space
        for name, call in component.literals.calls.items()
        for kinds, spaces in _DEFAULTS.items()
        if re.fullmatch(kinds, name_of(call)) and not call.args and all(given.arg for given in call.keywords)
        for argument, space in spaces.items()
        if component.literals.get(f"{name}.{ADDED}.{argument}")
    }


def uses_of(node: Node, binding: Binding) -> list[str]:
    """The names under which the node gets an input, and passes it on."""
    component = python_of(node)
    if component is None or isinstance(binding, EntryBinding) or len(binding.path) > 1:
        return []
    names = list(map(str, binding.path)) or inputs_set_by(node, binding.target)
    return [*names, *(use for name in names for use in _uses(component.tree, name))]


def _uses(tree: ast.AST, variable: str, owner: str = "") -> Iterator[str]:
    for call in (part for part in ast.walk(tree) if isinstance(part, ast.Call) and not owner):
        given = [(None, value) for value in call.args] + [(keyword.arg, keyword.value) for keyword in call.keywords]
        for argument, _ in (pair for pair in given if _is_only(pair[1], variable)):
            if _OF_THE_DATA.fullmatch(name_of(call)) and argument != "batch_size":
                yield "data"
            elif argument and not _ONLY_NOTES.fullmatch(name_of(call)):
                yield argument


def _is_only(value: ast.expr, variable: str) -> bool:
    if isinstance(value, ast.Call) and name_of(value) in ("int", "float") and value.args:
        value = value.args[0]
    return isinstance(value, ast.Name) and value.id == variable


def _is_passed_on(tree: ast.AST, variable: str) -> bool:
    """Whether a dict is read, or is given to anything but a log."""
    for part in ast.walk(tree):
        if isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Load) and _is_only(part.value, variable):
            return True
        if isinstance(part, ast.Call) and not _ONLY_NOTES.fullmatch(name_of(part)):
            given = [*part.args, *(keyword.value for keyword in part.keywords), getattr(part.func, "value", part)]
            if any(_is_only(value, variable) for value in given):
                return True
    return False


def _is_aside(call: ast.Call, tree: ast.AST) -> bool:
    first = ast.unparse(call.args[0]) if call.args and not isinstance(call.args[0], ast.Dict) else ""
    assigned = (part.targets[0] for part in ast.walk(tree) if isinstance(part, ast.Assign) and part.value is call)
    around = " ".join([first, *map(ast.unparse, assigned)])
    return bool(_OF_THE_DATA.fullmatch(name_of(call)) or _OF_EVALUATION.search(around))


def _call_with(tree: ast.AST, written: ast.expr) -> ast.Call | None:
    """The innermost that a literal is written in. `dict(...)` is no more than its braces."""
    place = (written.lineno, written.col_offset)
    calls = (part for part in ast.walk(tree) if isinstance(part, ast.Call) and name_of(part) != "dict")
    around = [c for c in calls if (c.lineno, c.col_offset) <= place < (c.end_lineno or 0, c.end_col_offset or 0)]
    return around[-1] if around else None


def _last_of_its_name(tree: ast.AST, call: ast.Call) -> ast.Call:
    namesakes = (part for part in ast.walk(tree) if isinstance(part, ast.Call) and name_of(part) == name_of(call))
    return max(namesakes, key=lambda part: (part.lineno, part.col_offset))
