"""Choose the metric of a first Experiment: the one that the pipeline gates on, or else a validation score."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kubeflow_adapter.errors import listing
from kubeflow_adapter.experiment.objective import KATIBS_FORMAT
from kubeflow_adapter.frontends.kfp import printed
from kubeflow_adapter.frontends.kfp.gates import gates_of
from kubeflow_adapter.frontends.kfp.metric_names import HANDED_ON, ON_TRAINING_DATA, logged_by
from kubeflow_adapter.frontends.kfp.nodes import python_of
from kubeflow_adapter.pipeline import Node, Role, scoring
from kubeflow_adapter.pipeline.scoring import Gives, Scoring
from kubeflow_adapter.runtime.loaded import LoadedPipeline
from kubeflow_adapter.sweep.scaffold import guesses

_NO_SCORE = re.compile(
    r"count|plot|matrix|matrices|histogram|calibration|mean_(label|prediction)|(true|false)_(posi|nega)tives|fairness"
    r"|attribution|statistics|thresh|support|learning_rate|importance|(^|_)(rows?|samples?|records|examples|features"
    r"|n|num|number|total(?!_(loss|error|reward))|size|len|length|shape|time|seconds|duration|epochs?|steps?|version|id"
    r"|std|min|required|baseline|previous|champion|port|seed)(_|$)|^(is_)?(valid|passed|ok|status)$"
)
_OF_TRAINING = re.compile(r"(^|_)(train|training|running|batch)(_|$)")
_OF_VALIDATION = re.compile(r"(^|_)(val|valid|validation|cv|dev|oof|cross_val|holdout|eval)(_|$)")
_FAVOURITES = (r"accura|(^|_)acc(_|$)", r"auc|auroc", r"f1", r"rmse|root_mean", r"r2", r"mse|mae|error", r"score|loss")
_DESCENDS = re.compile(r"\.(backward|apply_gradients)\(")
_REPORTED = re.compile(rb"""report_metrics\(\s*\{\s*["']([^"']+)""")
_LABELLED = re.compile(rf"([A-Za-z][\w ()/@²^-]{{0,60}}?) *([:=]| is) *{re.escape(printed.SAMPLE)}")
_NUMBER = r"([+-]?\d*\.?\d+(?:[Ee][+-]?\d+)?)"


@dataclass(frozen=True)
class FirstObjective:
    metric: str = ""  # It is empty if none was found.
    is_higher_better: bool | None = None
    givers: Sequence[str] = ()
    format: str = ""  # If it is printed in another form than Katib's own.
    remarks: Sequence[str] = ()


@dataclass(frozen=True)
class _Metric:
    name: str
    node: str
    origins: Sequence[str] = ()
    is_higher_better: bool | None = None  # As its setup or its gate has it.
    is_gate: bool = False
    is_printed: bool = False
    format: str = ""
    is_of_descent: bool = (
        False  # Its step descends a gradient itself, so a loss there is that of training, if no other.
    )

    @property
    def words(self) -> list[str]:
        own = self.name.removeprefix(self.node + ".")
        return [re.sub(r"\W+|(?<=[a-z]{2})(?=[A-Z])", "_", word).lower() for word in (own, *self.origins)]

    @property
    def is_score(self) -> bool:
        """Where its own name says nothing, as `Output` does, that of its variable may."""
        own, *origins = self.words
        telling = [own] if guesses.is_higher_better([own]) is not None else [own, *origins[:2]]
        is_held_out = any(_OF_VALIDATION.search(word) or "test" in word for word in self.words)
        is_from_fitting = not is_held_out and ("history" in origins or (self.is_of_descent and "loss" in str(telling)))
        is_of_training = is_from_fitting or any(map(_OF_TRAINING.search, [own, *origins[:1]]))
        return not (is_of_training or any(map(_NO_SCORE.search, telling)) or HANDED_ON in self.origins)


class _Drawbacks(NamedTuple):
    """The gravest comes first."""

    has_no_direction: bool
    is_no_gate: bool
    is_of_deploying: bool
    may_be_of_training: bool
    is_only_printed: bool
    is_no_validation: bool
    is_no_test: bool
    rarity: int


def first_objective(loaded: LoadedPipeline, running: Sequence[Node]) -> FirstObjective:
    plan, is_plain = loaded.plan, loaded.plan.dialect.runs_on_kfp
    measured = {node.id: found for node in running if (found := loaded.front_end.evaluation_of(node))}
    metrics = list(_of_plain_kfp(running, plan.nodes) if is_plain else _of_tfx(loaded, measured))
    known = list(dict.fromkeys(metric.name for metric in metrics if metric.is_score or not metric.is_printed))
    remarks = [plan.dialect.metrics_hint.format(known=listing(known, 50))] if measured or is_plain else []
    remarks += [f"{found.obstacle}." for found in measured.values() if found.obstacle]

    def direction(metric: _Metric) -> bool | None:
        """A pipeline may gate on a bad score, to raise an alarm. An Evaluator's threshold says what is good."""
        by_name = guesses.is_higher_better(metric.words)
        order = (by_name, metric.is_higher_better) if is_plain else (metric.is_higher_better, by_name)
        return next((one for one in order if one is not None), None)

    def drawbacks(metric: _Metric) -> _Drawbacks:
        name = metric.words[0]
        return _Drawbacks(
            has_no_direction=direction(metric) is None,
            is_no_gate=not metric.is_gate,
            is_of_deploying=is_plain and scoring.sounds_like_deploying(plan.node(metric.node)),
            may_be_of_training=name == "loss" or ON_TRAINING_DATA in metric.origins,
            is_only_printed=metric.is_printed,
            is_no_validation=not _OF_VALIDATION.search(name),
            is_no_test="test" not in name,
            rarity=next((i for i, names in enumerate(_FAVOURITES) if re.search(names, name)), len(_FAVOURITES)),
        )

    scores = (m for m in metrics if m.is_score and not (m.is_printed and direction(m) is None))
    best = min(scores, key=drawbacks, default=None)
    if best is None:
        return FirstObjective(remarks=remarks)
    givers, name = [best.node] if best.format else _givers(loaded, best.name), best.name
    always = [node for node in givers if not plan.node(node).is_conditional]
    if is_plain and (len(always) > 1 or not givers or (best.is_gate and best.node not in givers)):
        remarks.append(f"Several steps give it: {listing(f'{node}.{name}' for node in {*always, best.node})}.")
        givers = [best.node if best.is_gate or not always else always[-1]]
        name = f"{givers[0]}.{name}"
    elif best.format and sum(m.name == name for m in metrics) > 1:
        name = f"{best.node}.{name}"
    return FirstObjective(name, direction(best), givers if is_plain else (), best.format, remarks)


def _givers(loaded: LoadedPipeline, metric: str) -> Sequence[str]:
    return scoring.scored(loaded.plan, loaded.front_end, Scoring([metric])).givers[metric]


def _of_tfx(loaded: LoadedPipeline, measured: dict[str, scoring.Evaluation]) -> Iterator[_Metric]:
    for node, found in measured.items():
        for name in dict.fromkeys([*found.gates, *found.metrics]):
            yield _Metric(name, node, (), found.metrics.get(name), name in found.gates)
    for source in loaded.front_end.sources.files.values():
        yield from (_Metric(name.decode(errors="replace"), "") for name in _REPORTED.findall(source))


def _of_plain_kfp(running: Sequence[Node], whole: Sequence[Node]) -> Iterator[_Metric]:
    for node in (node for node in running if node.role is Role.COMPONENT):
        logged, gates = logged_by(node), gates_of(node, whole)
        is_of_descent = bool((component := python_of(node)) and _DESCENDS.search(component.source))
        for name, origins in {**logged.stored, **logged.values}.items():
            # A whole number is most often a count, and metadata describes all sorts of things.
            is_doubtful = name in logged.whole_numbers or name not in logged.values
            is_named = guesses.is_higher_better([name.removeprefix(node.id + "."), *origins]) is not None
            if name != "Output" and (is_named or not is_doubtful):
                yield _Metric(name, node.id, origins, gates.get(name), name in gates, is_of_descent=is_of_descent)
        for line, origins in logged.lines:
            for label, sign in _LABELLED.findall(line):
                is_katibs = printed.metrics_in(f"{label}{sign}1", [KATIBS_FORMAT]).keys() == {label}
                start = "^\\W*" if re.match(rf"\W*{re.escape(label)}", line) else ""
                pattern = "" if is_katibs else rf"{start}({_escaped(label)}) *{sign.strip()} *{_NUMBER}"
                if logged.gives(label, [pattern] if pattern else []) is Gives.PRINTS:
                    own = origins if line.count(printed.SAMPLE) == 1 else ()
                    yield _Metric(label, node.id, own, is_printed=True, format=pattern, is_of_descent=is_of_descent)


def _escaped(text: str) -> str:
    """As both Go and Python read it."""
    return re.sub(r"[()^]", r"\\\g<0>", text)
