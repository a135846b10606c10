"""Whether more of a metric is better, as far as its name tells."""

import re
from collections.abc import Iterable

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


def is_higher_better(names: Iterable[str]) -> bool | None:
    """`names` are the metric's own, and those of what it is computed with. A `score` may well be an error."""
    words = [re.sub(r"(?<=[a-z]{2})(?=[A-Z])|\W", "_", name).lower() for name in names]
    for word in sorted(words, key=lambda word: word.rpartition("_")[2] == "score" and not _LOWER.search(word)):
        if _LOWER.search(word):
            return bool(_NEGATED.search(word))
        if _HIGHER.search(word):
            return True
    return None
