"""`pipeline-bayes`, on scores and costs that are formulas."""

import collections
import dataclasses
import math
import random
import statistics

import numpy
import pytest

from kubeflow_adapter import search
from kubeflow_adapter.experiment import rules, space
from kubeflow_adapter.experiment.gaussian_process import GaussianProcess
from kubeflow_adapter.experiment.objective import Objective, unbeaten
from kubeflow_adapter.sweep.samplers.tried import Tried, worth_learning_from
from tests.support.workspace import experiment
from tests.sweep.test_samplers import CHAIN, THREE, costing, sampler_of, searched

BAYES, ONE = "pipeline-bayes", {"x": search.double(0, 1)}


def distinct(tried, names):
    return len({tuple(trial.values[name] for name in names) for trial in tried})


def xs(tried):
    return [float(trial.values["x"]) for trial in tried]


def test_a_stage_changes_more_often_the_less_that_costs():
    tried = searched(sampler_of(BAYES, THREE, CHAIN), 40, costing(900, 30, 1))
    assert 2 <= distinct(tried, "a") < distinct(tried, "ab") <= 20 < distinct(tried, "abc") == 40
    at_more_cost = searched(sampler_of("multivariate-tpe", THREE), 2 * distinct(tried, "a"), costing(900, 30, 1))
    assert max(trial.score for trial in tried) > max(trial.score for trial in at_more_cost)


def test_the_overhead_of_a_trial_is_part_of_its_cost():
    def with_overhead(seconds):
        def outcome(values):
            found = costing(1, 0.01, 0.01)(values)
            return found | {"seconds": found["seconds"] | {"": seconds}}

        return distinct(searched(sampler_of(BAYES, THREE, CHAIN), 15, outcome), "a")

    assert 2 * with_overhead(0) < with_overhead(100)


def test_cost_counts_for_less_when_few_trials_are_left():
    short, long = (searched(sampler_of(BAYES, THREE, CHAIN, maxTrialCount=n), 12, costing(90, 1, 1)) for n in (12, 99))
    assert distinct(short, "a") > distinct(long, "a")


def test_of_equally_good_values_it_prefers_those_that_run_faster():
    def usual_value(base):
        def outcome(values):
            return {"score": -abs(float(values["b"]) - 0.3), "seconds": {"Train": base ** float(values["a"])}}

        tried = searched(sampler_of(BAYES, THREE, {"Train": "abc"}), 25, outcome)
        return statistics.median(float(trial.values["a"]) for trial in tried[5:])

    assert usual_value(1000) < 1 / 3 < 2 / 3 < usual_value(1 / 1000)


def test_the_steps_of_a_loop_count_as_their_node():
    def outcome(values):
        seconds = {"Prepare.0": 50, "Prepare.1": 50, "Train": 1}
        return {"score": costing(1, 1, 1)(values)["score"], "seconds": seconds, "stored": list(seconds)}

    assert distinct(searched(sampler_of(BAYES, THREE, CHAIN), 12, outcome), "a") <= 6


def test_it_builds_only_on_results_that_are_stored_so_no_slot_waits():
    sampler = sampler_of(BAYES, THREE, CHAIN)
    tried = searched(sampler, 4, lambda values: {"running": True})
    assert distinct(tried, "a") == 4
    tried[0] = Tried(tried[0].values, **costing(90, 9, 1)(tried[0].values))
    for _ in range(4):
        tried.append(Tried(sampler.next(tried), running=True))
    shared = collections.Counter(trial.values["a"] for trial in tried)
    assert [value for value, count in shared.items() if count > 1] == [tried[0].values["a"]]
    assert sampler.next([dataclasses.replace(tried[0], stored=())])["a"] != tried[0].values["a"]


def test_trials_that_run_side_by_side_get_values_that_lie_apart():
    sampler = sampler_of(BAYES, ONE)
    tried = [Tried({"x": repr(x)}, math.sin(9 * x)) for x in (0.1, 0.5, 0.8)]
    for _ in range(3):
        tried.append(Tried(sampler.next(tried), running=True))
    assert min(numpy.diff(sorted(xs(tried[3:])))) > 0.02


@pytest.mark.parametrize("lost", [{}, {"stopped_at": (1, 5.0)}])
def test_it_keeps_away_from_where_trials_fail_or_are_stopped(lost):
    def outcome(values):
        return {"score": -((float(values["x"]) - 0.2) ** 2)} if float(values["x"]) < 0.5 else lost

    searches = [xs(searched(sampler_of(BAYES, ONE, seed=seed), 20, outcome)) for seed in range(5)]
    assert statistics.fmean(x >= 0.5 for own in searches for x in own) < 1 / 3  # By chance it would be half.
    assert all(min(abs(x - 0.2) for x in own) < 0.01 for own in searches)


@pytest.mark.parametrize("limits", [{"max": 9}, {"min": 8, "max": 9}])
def test_it_finds_the_edge_of_a_constraint(limits):
    asked = {"constraints": [{"name": "size", **limits}]}
    objective = Objective("score", constraints={"size": [limits.get("min"), 9]})

    def outcome(values):
        metrics = {"size": 100 * float(values["x"]) ** 2}
        return {
            "score": float(values["x"]),
            "metrics": metrics,
            "violation": sum(objective.violations(metrics).values()),
        }

    tried = searched(sampler_of(BAYES, ONE, objective=asked), 20, outcome)
    assert 0.29 < max(trial.score for trial in tried if not trial.violation) <= 0.3


def test_noise_and_disasters_do_not_hide_the_best_region():
    draw = random.Random(0)

    def outcome(values):
        x = float(values["x"])
        return {"score": -1e300 if x > 0.9 else -((x - 0.3) ** 2) + draw.gauss(0, 0.01)}

    assert statistics.median(xs(searched(sampler_of(BAYES, ONE), 40, outcome)[20:])) == pytest.approx(0.3, abs=0.1)


def test_it_finds_the_best_word_with_its_own_setting():
    spaces = {
        "kind": search.categorical("abcd"),
        "rate": search.when({"kind": ["c"]}, ONE["x"]),
        "n": search.int(1, 50),
    }

    def outcome(values):
        rate = -abs(float(values["rate"]) - 0.7) if "rate" in values else -0.5
        return {"score": rate - abs(int(values["n"]) - 20) / 100}

    assert max(trial.score for trial in searched(sampler_of(BAYES, spaces), 35, outcome)) > -0.05


@pytest.mark.parametrize("algorithm", [BAYES, "multivariate-tpe"])
def test_with_a_trade_off_it_spreads_along_the_front(algorithm):
    def outcome(values):  # Only `b` near 0.5 is on the front, and any `a` is.
        a, b = (float(values[name]) for name in "ab")
        return {"score": a**0.5 - 2 * abs(b - 0.5), "metrics": {"size": a}}

    def small_and_good(**objective):
        samplers = (sampler_of(algorithm, dict.fromkeys("ab", ONE["x"]), seed=n, objective=objective) for n in range(3))
        tried = (trial for sampler in samplers for trial in searched(sampler, 40, outcome))
        return sum(float(t.values["a"]) < 0.5 and abs(float(t.values["b"]) - 0.5) < 0.05 for t in tried)

    assert small_and_good(tradeOffs=[{"name": "size", "type": "minimize"}]) > 2 * small_and_good()


@pytest.mark.parametrize(
    "odd",
    [
        search.double(-1e308, 1e308),
        search.double(1e-300, 1e300, distribution="logUniform"),
        search.double(2, 2),
        search.double(0.9999998, 0.9999999),
        search.int(-(2**62), 2**62),
        search.int(1, 2**63 - 1, distribution="logNormal"),
        search.double(0, 1, step=5),
        search.discrete([3]),
        search.categorical(["1", "1.0", "nan", ""]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_odd_spaces_give_points_of_the_space(odd):
    document = experiment({"name": "odd", **odd}, {"name": "x", **ONE["x"]}, algorithm=BAYES)
    tried = searched(sampler_of(BAYES, {"odd": odd, **ONE}), 8, lambda values: {"score": float(values["x"])})
    assert all(space.within_space(rules.checked(document, "test"), trial.values) == trial.values for trial in tried)


def test_a_suggestion_looks_at_no_more_than_200_trials_and_keeps_the_front_among_them():
    objective = Objective("score", trade_offs={"size": "minimize"})
    tried = [Tried({"x": str(n)}, n, metrics={"size": 1 if n == 3 else 5}) for n in range(1000)]
    kept = worth_learning_from(tried, objective)
    assert len(kept) == 200 and tried[3] in kept and tried[849] in kept


def test_the_front_is_what_no_other_point_beats():
    draw = random.Random(0)
    points = [tuple(draw.randrange(6) for _ in range(3)) for _ in range(60)]
    beaten = {n for n, p in enumerate(points) for q in points if q != p and all(map(int.__ge__, q, p))}
    assert set(unbeaten(points)) == set(range(60)) - beaten


def test_the_model_knows_its_own_error_and_the_noise():
    chance = numpy.random.default_rng(0)
    points, unseen = chance.random((60, 3)) - 0.5, chance.random((500, 3)) - 0.5

    def true(rows):
        return numpy.sin(5 * rows[:, 0]) + 4 * rows[:, 0] * rows[:, 1]

    model = GaussianProcess(points, true(points) + chance.normal(0, 0.2, 60), numpy.arange(3))
    mean, deviation = model.predict(unseen)
    assert (mean - true(unseen)).std() < 0.2
    assert 0.5 < ((mean - true(unseen)) / deviation).std() < 1.5


@pytest.mark.parametrize(
    ("own", "today", "start"),
    [
        (search.double(0, 1), "0.25", "0.25"),
        (search.double(0, 1), "7", "1.0"),
        (search.int(10, 50, step=10), "32", "30"),
        (search.double(1e-4, 1, distribution="logUniform"), "None", "0.01"),
        (search.discrete([1, 10, 100]), "20", "10"),
        (search.categorical(["False", "True"]), "true", "True"),
        (search.categorical(["5", "None"]), "None", "None"),
    ],
)
def test_it_starts_as_near_to_todays_values_as_the_space_allows(own, today, start):
    assert space.closest_point(
        rules.checked(experiment({"name": "x", **own}, algorithm=BAYES), "test"), {"x": today}
    ) == {"x": start}
