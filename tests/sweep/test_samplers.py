import math
import statistics

import optuna
import pytest

from kubeflow_adapter import search
from kubeflow_adapter.experiment import rules
from kubeflow_adapter.sweep.samplers import ALGORITHMS, runs_here, sampler_for, unused_settings
from kubeflow_adapter.sweep.samplers.tpe import seed_for
from kubeflow_adapter.sweep.samplers.tried import Tried
from tests.support.workspace import experiment

SPACES = {
    "stepped": search.double(0.1, 0.5, step=0.1),
    "whole": search.int(10, 50, step=32),
    "word": search.categorical(["a", "1.10"]),
    "logged": search.double(1e-6, 1, distribution="logUniform"),
    "log_whole": search.int(1, 1000, step=9, distribution="logUniform"),
}


def suggestions(algorithm, names, count, seed=0, tried=(), score=lambda values: float(values["stepped"])):
    document = experiment(*({"name": n, **SPACES[n]} for n in names), algorithm=algorithm, maxTrialCount=count)
    suggester, tried = sampler_for(rules.checked(document, "test", runs_here), seed), list(tried)
    while len(tried) < count and (values := suggester.next(tried)):
        tried.append(Tried(values, score(values)))
    return tried


@pytest.mark.parametrize("algorithm", sorted(set(ALGORITHMS) - {"grid"}))
def test_values_stay_in_their_space_and_resume_as_if_unbroken(algorithm):
    tried = suggestions(algorithm, SPACES, 30)
    column = {name: [trial.values[name] for trial in tried] for name in SPACES}

    assert set(column["stepped"]) <= {"0.1", "0.2", "0.3", "0.4", "0.5"}
    assert set(column["whole"]) == {"10", "42"}
    assert set(column["word"]) == {"a", "1.10"}
    assert all(1 <= int(text) <= 1000 and int(text) % 9 == 1 for text in column["log_whole"])
    assert 1e-6 <= min(map(float, column["logged"])) < 1e-3
    assert suggestions(algorithm, SPACES, 30, tried=tried[:17]) == tried
    assert suggestions(algorithm, SPACES, 30, seed=1) != tried


def test_a_grid_gives_each_point_once_and_resumes():
    tried = suggestions("grid", ["stepped", "whole"], 99)
    assert len(tried) == len({tuple(trial.values.values()) for trial in tried}) == 10
    assert suggestions("grid", ["stepped", "whole"], 99, tried=tried[:3]) == tried


@pytest.mark.parametrize("algorithm", ["tpe", "multivariate-tpe", "cmaes", "pipeline-bayes"])
def test_learning_algorithms_move_toward_higher_scores(algorithm):
    tried = suggestions(algorithm, ["stepped", "logged"], 60, score=lambda values: math.log10(float(values["logged"])))
    assert statistics.median(trial.score for trial in tried[40:]) > -1.5  # By chance it would be -3.


def test_settings_reach_optuna():
    def with_startup(count):
        settings = [{"name": "n_startup_trials", "value": count}, {"name": "gamma", "value": "0.3"}]
        return suggestions({"algorithmName": "tpe", "algorithmSettings": settings}, ["stepped", "logged"], 6)

    assert with_startup(3)[:3] == with_startup(50)[:3]
    assert with_startup(3)[3:] != with_startup(50)[3:]


def sampler_of(algorithm, spaces, reach=(), seed=0, **spec):
    document = experiment(*({"name": name, **space} for name, space in spaces.items()), algorithm=algorithm, **spec)
    return sampler_for(rules.checked(document, "test", runs_here), seed, dict(reach))


def searched(sampler, count, outcome=lambda values: {"score": 0}):
    tried = []
    while len(tried) < count and (values := sampler.next(tried)):
        tried.append(Tried(values, **outcome(values)))
    return tried


@pytest.mark.parametrize(("distribution", "scale"), [("normal", float), ("logNormal", math.log10)])
def test_a_normal_distribution_is_centred_and_ends_three_deviations_away(distribution, scale):
    sampler = sampler_of("random", {"x": search.double(1, 1e6, distribution=distribution)})
    shares = [(scale(float(t.values["x"])) - scale(1)) / (scale(1e6) - scale(1)) for t in searched(sampler, 400)]
    assert (statistics.fmean(shares), statistics.stdev(shares)) == pytest.approx((1 / 2, 1 / 6), abs=0.025)


CONDITIONAL = {
    "nesterov": search.when({"momentum": [0.9]}, search.categorical(["true", "false"])),
    "momentum": search.when({"optimizer": ["sgd"]}, search.double(0.5, 0.9, step=0.4)),
    "optimizer": search.categorical(["adam", "sgd"]),
    "layers": search.int(1, 2),
}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_parameter_has_a_value_exactly_when_its_condition_holds(algorithm):
    tried = [trial.values for trial in searched(sampler_of(algorithm, CONDITIONAL), 25)]
    assert all(("momentum" in values) == (values["optimizer"] == "sgd") for values in tried)
    assert all(("nesterov" in values) == (values.get("momentum") == "0.9") for values in tried)
    if algorithm in ("grid", *rules.PIPELINE_BAYES):
        assert len(tried) == len({frozenset(values.items()) for values in tried}) == 8


def test_constraints_steer_the_search_away_from_higher_scores():
    def outcome(values):
        return {"score": float(values["x"]), "violation": max(float(values["x"]) - 0.3, 0)}

    tried = searched(sampler_of("multivariate-tpe", {"x": search.double(0, 1)}), 50, outcome)
    assert statistics.median(trial.score for trial in tried[25:]) == pytest.approx(0.3, abs=0.1)


THREE = {name: search.double(0, 1) for name in "abc"}
CHAIN = {"Prepare": "a", "Embed": "ab", "Train": "abc"}


def costing(*seconds):
    def outcome(values):
        score = -sum((float(text) - 0.3) ** 2 for text in values.values())
        return {"score": score, "seconds": dict(zip(CHAIN, seconds, strict=True)), "stored": list(CHAIN)}

    return outcome


def test_our_multivariate_tpe_suggests_what_optunas_does_from_the_same_seeds():
    outcome, study = costing(1, 1, 20), optuna.create_study(direction="maximize")
    for number, ours in enumerate(searched(sampler_of("multivariate-tpe", THREE), 30, outcome)):
        study.sampler = optuna.samplers.TPESampler(multivariate=True, seed=seed_for(0, number))
        asked = study.ask()
        assert {name: repr(asked.suggest_float(name, 0, 1)) for name in THREE} == ours.values
        study.tell(asked, ours.score)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"optimizer": {"when": {"nesterov": ["true"]}}}, r"parameters\[\d\].when: makes a circle"),
        ({"layers": {"when": {"layers": [1]}}}, r"parameters\[3\].when: makes a circle: layers -> layers"),
        ({"layers": {"when": {"optimiser": ["sgd"]}}}, r"parameters\[3\].when: .* Did you mean optimizer"),
        ({"layers": {"when": {"optimizer": ["SGD"]}}}, r"when.optimizer: has SGD, which optimizer cannot take"),
        ({"layers": {"when": {"optimizer": []}}}, r"when.optimizer: is empty"),
        ({"layers": {"when": ["optimizer"]}}, r"parameters\[3\].when: must be a mapping"),
        ({"startWith": [{"layers": 3}]}, r"startWith\[0\].layers: is 3, which is outside its space"),
        ({"startWith": [{"optimizer": "adam", "momentum": 0.5}]}, r"startWith\[0\].momentum: is searched only"),
        ({"objective": {"constraints": [{"name": "size"}]}}, r"constraints\[0\]: needs min, max or both"),
        ({"objective": {"constraints": [{"name": "size", "max": "1,5"}]}}, r"constraints\[0\].max: .* no comma"),
        ({"objective": {"constraints": [{"name": "s", "min": 2, "max": 1}]}}, r"constraints\[0\].min: is above max"),
        ({"objective": {"tradeoffs": []}}, r"objective.tradeoffs: .* Did you mean tradeOffs"),
        ({"objective": {"tradeOffs": [{"name": "size"}]}}, r"tradeOffs\[0\].type: is missing"),
        ({"objective": {"tradeOffs": [{"name": "s", "type": "minimise"}]}}, r"\[0\].type: .* Did you mean minimize"),
        ({"objective": {"tradeOffs": [{"name": "s", "typ": "minimize"}]}}, r"\[0\].typ: .* Did you mean type"),
        ({"objective": {"tradeOffs": [{"type": "minimize"}]}}, r"tradeOffs\[0\].name: is missing"),
        ({"objective": {"tradeOffs": [{"name": "score", "type": "minimize"}]}}, "is the objective itself"),
        ({"objective": {"tradeOffs": [{"name": "s", "type": "minimize"}] * 2}}, "has two for s"),
        ({"objective": {"tradeOffs": [{"name": n, "type": "minimize"} for n in "abcde"]}}, "the limit of 4"),
        ({"objective": {"tradeOffs": ["size"]}}, r"tradeOffs\[0\]: must be a mapping"),
        ({"confirms": {}}, "spec.confirms: .* Did you mean confirm"),
        ({"confirm": True}, "spec.confirm: must be a mapping"),
        ({"confirm": {"repeat": 8}}, "confirm.repeat: .* Did you mean repeats"),
        ({"confirm": {"repeats": 1}}, "confirm.repeats: must be from 2 to 100"),
        ({"confirm": {"repeats": 2.5}}, "confirm.repeats: must be a whole number"),
        ({"confirm": {"top": 0}}, "confirm.top: must be from 1 to 20"),
        ({"confirm": {"vary": ["seed"]}}, "confirm.vary: must be one value"),
        ({"confirm": {"vary": "layers"}}, "confirm.vary: is layers, which is searched"),
        (
            {"earlyStopping": {"algorithmName": "asha", "algorithmSettings": [{"name": "metric", "value": "loss"}]}},
            "lacks its type",
        ),
    ],
)
def test_a_bad_form_is_refused_by_its_field(change, fault):
    parameters = ({"name": name, **space, **change.get(name, {})} for name, space in CONDITIONAL.items())
    document = experiment(*parameters, **{name: value for name, value in change.items() if name not in CONDITIONAL})
    with pytest.raises(ValueError, match=fault):
        rules.checked(document, "test", runs_here)


@pytest.mark.parametrize(
    ("algorithm", "setting", "sampler", "argument"),
    [("cmaes", "sigma", "CmaEsSampler", "sigma0"), ("tpe", "gamma", "TPESampler", "gamma")],
)
def test_a_setting_that_optuna_has_dropped_is_ignored_with_a_warning(
    monkeypatch, algorithm, setting, sampler, argument
):
    given = {"algorithmName": algorithm, "algorithmSettings": [{"name": setting, "value": "0.45"}]}
    names, today = ["stepped", "logged"], getattr(optuna.samplers, sampler)
    document = experiment(*({"name": n, **SPACES[n]} for n in names), algorithm=given, maxTrialCount=1)
    spec = rules.checked(document, "test")
    usual = suggestions(algorithm, names, 20)
    assert suggestions(given, names, 20) != usual and unused_settings(spec) == []

    def later(**options):
        assert argument not in options
        return today(**options)

    monkeypatch.setattr(optuna.samplers, sampler, later)
    assert suggestions(algorithm, names, 20) == suggestions(given, names, 20) == usual
    assert unused_settings(spec) == [f"{algorithm} has no setting {setting} here, so it is ignored"]
