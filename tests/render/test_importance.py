import random

import pytest

from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.render.importance import importance_of
from kubeflow_adapter.results import Sweep, Trial


def importance(rows, direction="maximize"):
    trials = [Trial(str(n), "succeeded", given, {"score": score}) for n, (given, score) in enumerate(rows)]
    return importance_of(Sweep("e", None, trials, Objective("score", direction)))


def points(count, seed):
    draw = random.Random(seed)
    return [{name: draw.uniform(-1, 1) for name in ("weak", "strong", "idle")} for _ in range(count)], draw


@pytest.mark.parametrize(("direction", "sign"), [("maximize", -1), ("minimize", 1)])
@pytest.mark.parametrize(("count", "seed"), [(30, 0), (30, 1), (60, 2), (300, 3)])
def test_the_range_holds_the_true_share_of_a_known_function(direction, sign, count, seed):
    tried, draw = points(count, seed)
    rows = [(p, 10 + sign * (2 * p["strong"] ** 2 + p["weak"] ** 2) + draw.gauss(0, 0.05)) for p in tried]
    shares = importance(rows, direction).shares
    assert sum(share.value for share in shares.values()) == pytest.approx(1)
    assert shares["strong"].low > shares["weak"].high and shares["weak"].value > shares["idle"].value
    for name, true in {"strong": 0.8, "weak": 0.2, "idle": 0}.items():
        assert shares[name].low <= true <= shares[name].high


def test_six_trials_are_too_few_however_clear_they_look():
    found = importance([(point, point["strong"]) for point in points(6, 0)[0]])
    assert not found.shares and "too few trials to tell: 6 have a score, and it takes 15" in found.why_none


@pytest.mark.parametrize("seed", range(10))
def test_noise_alone_shows_no_importance(seed):
    tried, draw = points(15 + 5 * seed, seed)
    found = importance([(point, draw.gauss(0, 1)) for point in tried])
    assert not found.shares and "too few" in found.why_none


@pytest.mark.parametrize(("reals", "seeds"), [(2, 6), (3, 4), (4, 10)])
def test_on_a_small_grid_a_parameter_without_effect_has_next_to_no_share(reals, seeds):
    draw, grid = random.Random(0), [{"real": real, "seed": seed} for real in range(reals) for seed in range(seeds)]
    assert importance([(point, point["real"] + draw.random() / 1000) for point in grid]).shares["real"].value > 0.9


def test_words_unset_parameters_and_extreme_scores():
    draw = random.Random(0)
    tried = [{"kind": "a", "extra": draw.random(), "fixed": 1} if n % 2 else {"kind": "b"} for n in range(20)]
    shares = importance(
        [(point | {"x": draw.random()}, 1e308 if "extra" in point else -1e308) for point in tried]
    ).shares
    assert shares["x"].value < 0.05 and "fixed" not in shares
    assert "all alike" in importance([({"x": n}, 5.0) for n in range(20)]).why_none
