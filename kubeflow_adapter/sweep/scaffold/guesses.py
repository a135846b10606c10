"""Guess from names: whether a value is worth searching and in what range, and whether more of a metric is better."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from kubeflow_adapter import search
from kubeflow_adapter.search import Space

LAST = 9

_LEARNING_RATE = r"(^|_)lr($|_)(?!decay|factor|patience)|learning_?rate(?!_decay)|^(rate|eta|step_size)$"
# These describe the data, the machine or the measuring. To search one would break the run, or flatter its score.
_NEVER = (
    r"seed|random_state|eval|valid|test|split|threshold|class|label|_(id|index|version|port)$|^(id|version|port)$|span"
    r"|worker|thread|gpu|cpu|replica|parallel|shard|verbos|log_|freq|interval|timeout|image|img|height|width$|channel"
    r"|shape|input_|output_|buffer"
)
_IN_ORDER = (
    (_LEARNING_RATE, "scale"),
    (r"drop", "dropout"),
    (r"units|hidden|layers|neurons|filters|embed|depth|trees|estimators|buckets|heads", "size"),
    (r"batch", "doubling"),
    (r"momentum|beta|rho|gamma|decay_rate", "near one"),
    (r"decay|l1|l2|regulari|alpha|lambda|epsilon|^c$", "scale"),
    (r"epoch|steps|iter", "size"),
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


def guess(name: str, value: Any) -> Guess | None:
    """None for a value that should be left as it is."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().replace("-", "_").split(".")
    word = next(word for word in reversed(words) if not word.isdigit())
    if re.search(_NEVER, word) or "eval_args" in words:
        return None
    if isinstance(value, bool):
        return Guess(search.categorical(["true", "false"]), LAST + 1)
    rank, kind = next(((i, kind) for i, (names, kind) in enumerate(_IN_ORDER) if re.search(names, word)), (LAST, ""))
    if not (isinstance(value, int | float) and 0 <= value < math.inf) or (value == 0 and kind != "dropout"):
        return None
    return Guess(_space(kind, value), rank)


def _space(kind: str, value: float) -> Space:
    if kind == "dropout" and value < 1:
        return search.double(0, _rounded(min(max(value * 1.5, 0.5), (1 + value) / 2)))
    if isinstance(value, int):
        around = sorted({max(value // 2, 1), value, value * 2})
        return search.discrete(around) if kind == "doubling" else search.int(around[0], around[-1])
    if kind == "near one" and 0.5 <= value < 1:
        return search.double(round(max(1 - (1 - value) * 3, 0), 6), round(1 - (1 - value) / 3, 6))
    if kind == "scale" or value < 0.01:
        high = min(value * 10, 1) if value < 1 else value * 10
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
