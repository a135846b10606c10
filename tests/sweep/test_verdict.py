"""The statistics of `confirm`, on simulated sweeps."""

import math
import random

import pytest
from scipy import stats

from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.experiment.spec import Confirm
from kubeflow_adapter.results import Trial
from kubeflow_adapter.sweep.confirming.verdict import t_quantile, verdict

SCORE, USUAL = Objective("score"), Confirm.model_validate({})
NOISES = {
    "normal": lambda draw: draw.gauss(0, 1),
    "skewed": lambda draw: 1 - draw.expovariate(1),
    "an accuracy on 50 rows": lambda draw: (sum(draw.random() < 0.9 for _ in range(50)) - 45) / math.sqrt(4.5),
}


def repeats(*scores, **others):
    failed = Trial("lost", "failed", error="Boom.")
    return [
        failed if score is None else Trial("r", "succeeded", metrics={"score": score, **others}) for score in scores
    ]


def share_called_better(noise, gains, top=USUAL.top):
    """Each sweep takes the `top` of its trials by one noisy score each. Today's values have a gain of 0."""
    draw, count = random.Random(0), 0
    for _ in range(1000):
        chosen = sorted(gains, key=lambda gain: gain + noise(draw))[-top:]
        today, *others = (repeats(*(gain + noise(draw) for _ in range(USUAL.repeats))) for gain in (0, *chosen))
        count += verdict(SCORE, today, dict(zip("abc", others, strict=False))).verdict == "better"
    return count / 1000


@pytest.mark.parametrize("top", [1, 3])
@pytest.mark.parametrize("noise", NOISES)
def test_with_no_real_difference_at_most_one_sweep_in_twenty_ends_in_better(noise, top):
    assert share_called_better(NOISES[noise], [0] * 30, top) <= 0.05


@pytest.mark.parametrize("noise", NOISES)
def test_a_gain_of_two_deviations_in_one_candidate_is_found_four_times_in_five(noise):
    assert share_called_better(NOISES[noise], [0, 0, 2]) >= 0.8


@pytest.mark.parametrize("freedom", [1, 2, 3, 7, 8, 99])
@pytest.mark.parametrize("tail", [0.04, 0.002])
def test_the_quantile_is_scipys(tail, freedom):
    assert t_quantile(tail, freedom) == pytest.approx(stats.t.isf(tail, freedom))


def test_a_gain_is_positive_when_a_loss_falls_and_pairs_cancel_what_a_seed_does_to_both():
    today, ours = [10, 20, 30, 40], [9, 18.9, 29.1, 39]
    found = verdict(Objective("score", "minimize"), repeats(*today), {"a": repeats(*ours), "b": repeats(*today)})
    interval = stats.ttest_rel(today, ours).confidence_interval(0.96)
    assert (found.verdict, found.winner, found.today) == ("better", "a", 25)
    assert (found.candidates[0].gain, found.candidates[0].low, found.candidates[0].high) == pytest.approx(
        (1, *interval)
    )


@pytest.mark.parametrize(
    ("today", "ours", "words"),
    [
        ([1, 1, 1], repeats(2, 2, 2 + 1e-12, size=1), "no noise could be measured. Set confirm.vary to seed or other."),
        ([1, 2, 3], repeats(1 + 1e-14, 2 + 1e-14, 3 + 1e-14, size=1), "ties with them on every seed"),
        ([1, 2, 3], repeats(1.2, 1.9, 3.1, size=1), "which could be noise"),
        ([1, 2, 3], repeats(0, 1, 2.1, size=1), "they beat every candidate"),
        ([1, 2, 3, 4], repeats(9, 10, 11, None, size=1), "it gave no result on 1 of 4 seeds"),
        ([1, 2, 3, 4], repeats(9, 10, 11, math.nan, size=1), "it gave no result on 1 of 4 seeds"),
        ([1, 2, 3], repeats(9, 10, 11, size=6), "on average, size is out of bounds"),
        ([None, None, 3], repeats(9, 10, 11, size=1), "too few results to compare with. lost: Boom."),
    ],
)
def test_what_cannot_be_shown_is_said_in_words(today, ours, words):
    objective = Objective("score", constraints={"size": [None, 5]})
    found = verdict(objective, repeats(*today), {"a": ours}, "tried", ["tried", "seed", "other"])
    assert (found.verdict, found.winner) == ("not_shown_better", None) and words in found.explanation
