"""Guess from names: whether a value is worth searching and in what range, and whether more of a metric is better."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter import search
from kubeflow_adapter.search import Space
from kubeflow_adapter.values import natural

# Ranks beyond those of `_IN_ORDER`.
UNKNOWN_INPUT, LAST = 11, 12  # Its name means nothing to us, but the author made it an input. Or not even that.
OF_EFFORT = 8  # From here on, more is only slower, or the name is unknown.

_LEARNING_RATE = r"(^|_)lr($|_)(?!decay|factor|patience)|learn(ing)?_?rate(?!_decay)|^(rate|eta|step_size)$"
_OF_MEASURING = r"eval|valid|(^|_)val(_|$)|(?<!la)test|split|hold_?out|fold|(^|_)cv($|_)|metric|gate|backtest|horizon"
# These describe the data, the machine or the measuring. To search one would break the run, or flatter its score.
_NEVER = (
    rf"{_OF_MEASURING}|seed|random_state|^(rs|rng)$|thresh|cutoff|class|label|(^|_)(id|index|version|port|year|month)$"
    r"|span|worker|thread|gpu|cpu|replica|parallel|shard|verbos|log_|freq|interval|timeout|image|img|height|width$"
    r"|channel|shape|input_|output_|buffer|jobs|retr[iy]|sleep|wait|seconds|minutes|hours|days|weeks|months|memory"
    r"|(^|_)(samples?|rows?|records|examples|limit|noise|traffic)($|_)|sampl(e|ing)_(rate|size|frac)|(^|_)data"
    r"|train(ing)?_(size|ratio|frac|share|pct|percent|prop)|accura|auc|f1|score|rmse|mae|r2|target|baseline"
    r"|every|print|report|checkpoint|(^|_)(best|current|start|initial)_(epoch|step|iter)|per_epoch|top_?k|^n$"
)
_OF_TREES = r"min_samples_(leaf|split)|min_(data_in_leaf|child_\w+)|min_split_\w+"
_IN_ORDER = (
    (_LEARNING_RATE, "scale"),
    (r"drop_?out|drop_(rate|prob)", "dropout"),
    (
        r"depth|leaves|leaf_nodes|neighbou?rs|trees|estimators|boost_round|num_round|units|hidden|layers|neurons|filters"
        r"|embed|buckets|heads",
        "size",
    ),
    (r"batch", "doubling"),
    (r"momentum|beta|rho|gamma|decay_rate", "near one"),
    (r"decay|l1|l2|regulari|alpha|lambda|epsilon|^c$|^reg(_param)?$|smoothing", "scale"),
    (
        rf"{_OF_TREES}|subsample|colsample|(feature|bagging)_fraction|max_features|components|clusters|factors|degree|contamination",
        "size",
    ),
    (r"epoch", "size"),
    (r"steps|iter", "size"),
)
_NEGATED = re.compile(r"(^|_)neg(ative|ated)?_(?!log|pred)")
_LOWER = re.compile(
    r"loss|error|entropy|divergence|hinge|poisson|miss|fall_out|perplexity|devia(nce|tion)|distance|residual|regret"
    r"|latency|brier|pinball|huber|hamming|bouldin|inertia|distortion|cost|penalty|neg(ative)?_log|false_(pos|neg|al)"
    r"|(^|_)(err|[a-z]{0,2}(mse|mae|mape|msle|mspe|mase|msse|mdape)|rms|mad|medae|wape|waae|sse|rss|nll|ppl|wer|cer|eer"
    r"|ece|crps|fid|fpr|fnr|kl|aic|bic|mpe|wql|size|seconds|time|duration)(_|\d*$)"
)
_HIGHER = re.compile(
    r"accura|precision|recall|score|likelihood|reward|gain|lift|profit|revenue|correl|pearson|spearman|kappa|jaccard"
    r"|silhouette|specificity|sensitivity|explained|bleu|rouge|meteor|coverage|throughput|quality|similarity|gini"
    r"|(^|_)(acc|auc|auroc|auprc|roc|f1|f2|fbeta|r2|r_?squared|map|ap|ndcg|mrr|iou|miou|dice|mcc|psnr|ssim|hit|tpr)(_|\d*$)"
)


@dataclass(frozen=True)
class Guess:
    """A range to search a value in."""

    space: Space
    rank: int  # Lower is more worth searching. From LAST on, the name means nothing to us.


def guess(name: str, value: Any, uses: Sequence[str] = (), is_whole: bool = True) -> Guess | None:
    """None for a value that should be left as it is.

    Args:
        uses: The names of the arguments that code passes it as, which may tell more than its own.
        is_whole: False if a whole number may be there only because nobody wrote its `.0`.
    """
    *path, word = [part for part in _snake_case(name).split(".") if not part.isdigit()] or [""]
    words = [word, *map(_snake_case, uses)]
    if any(re.search(_NEVER, re.sub(_OF_TREES, "", one)) for one in words) or re.search(_OF_MEASURING, " ".join(path)):
        return None
    if isinstance(value, str) and type(natural(value)) in (int, float):  # A container's inputs are often all text.
        value = natural(value)
    if isinstance(value, bool):
        return Guess(search.categorical(["true", "false"]), LAST + 1)
    known = (
        (i, kind, one) for one in words[::-1] for i, (names, kind) in enumerate(_IN_ORDER) if re.search(names, one)
    )
    rank, kind, word = next(known, (LAST, "", word))
    if isinstance(value, tuple) and kind == "size" and all(type(size) is int for size in value):
        scaled = [tuple(max(int(size * factor), 1) for size in value) for factor in (0.5, 1, 2)]
        return Guess(search.categorical(list(dict.fromkeys(map(str, scaled)))), rank)
    if not (isinstance(value, int | float) and 0 <= value < math.inf) or (value == 0 and kind != "dropout"):
        return None
    is_continuous = kind in ("scale", "near one", "dropout") or re.search("sample$|colsample|fraction", word)
    least = 2 if re.search("samples_split|leaves|leaf_nodes|clusters", word) else 1
    return Guess(_space(kind, float(value) if is_continuous and not is_whole else value, least, word), rank)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().replace("-", "_")


def _space(kind: str, value: float, least: int, word: str) -> Space:
    if kind == "dropout" and value < 1 and isinstance(value, float):
        return search.double(0, _rounded(min(max(value * 1.5, 0.5), (1 + value) / 2)))
    if isinstance(value, int):
        around = sorted({max(value // 2, least), value, max(value * 2, 1)})
        if re.search("components|max_features", word) and value > least:  # The data may have no more.
            around.pop()
        return search.discrete(around) if kind == "doubling" else search.int(around[0], around[-1])
    if kind == "near one" and 0.5 <= value < 1:
        return search.double(round(max(1 - (1 - value) * 3, 0), 6), round(1 - (1 - value) / 3, 6))
    if kind == "scale" or value < 0.01:
        high = min(value * 10, 1) if value < 1 or "ratio" in word else value * 10
        return search.double(_rounded(value / 10), _rounded(high), distribution="logUniform")
    return search.double(_rounded(value / 2), _rounded(min(value * 2, (1 + value) / 2) if value <= 1 else value * 2))


def _rounded(number: float) -> float:
    return float(f"{number:.3g}")


def is_higher_better(names: Iterable[str]) -> bool | None:
    """`names` are the metric's own, and those of what it is computed with. A `score` may well be an error."""
    words = [re.sub(r"(?<=[a-z]{2})(?=[A-Z])|\W", "_", name).lower() for name in names]
    for word in sorted(words, key=lambda word: word.rpartition("_")[2] == "score" and not _LOWER.search(word)):
        if _LOWER.search(word):
            return bool(_NEGATED.search(word))
        if _HIGHER.search(word):
            return True
    return None
