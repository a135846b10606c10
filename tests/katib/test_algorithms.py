"""What is rewritten, refused and warned of for Katib's algorithms. Each fault was observed in Katib 0.19's services."""

import copy
import itertools
import statistics

import pytest
import yaml

from kubeflow_adapter.experiment import rules, spec
from kubeflow_adapter.katib import admission, algorithms, job_fields
from tests.support.servers import REPOSITORY

PIPELINES = REPOSITORY / "pipelines"
SETTINGS = {
    "hyperband": {"r_l": 3, "resource_name": "epochs"},
    "pbt": {"suggestion_trial_dir": "/checkpoints", "n_population": 5, "truncation_threshold": 0.2},
}


def ranged(kind, low, high, step=None, distribution=None, name="x"):
    space = {"min": low, "max": high, "step": step, "distribution": distribution}
    return {"name": name, "parameterType": kind, "feasibleSpace": space}


def discrete(*values):
    return {"name": "x", "parameterType": "discrete", "feasibleSpace": {"list": list(values)}}


PLAIN = ranged("int", 1, 9)


def document(algorithm, parameter=PLAIN, settings=(), name="tuning", **fields):
    """An Experiment over one parameter, with whatever else its algorithm needs."""
    settings = SETTINGS.get(algorithm, {}) | dict(settings)
    others = [ranged("int", 1, 9, name="epochs")] if algorithm in ("hyperband", "cmaes") else []
    listed = [{"name": key, "value": value} for key, value in settings.items()]
    return {
        "metadata": {"name": name},
        "spec": {
            "objective": {"type": "maximize", "objectiveMetricName": "score"},
            "algorithm": {"algorithmName": algorithm, "algorithmSettings": listed},
            "parameters": [parameter, *others],
            "maxTrialCount": 3,
            **fields,
        },
    }


def adapted(given):
    """The rewritten spec and the differences. Neither the Experiment nor its rewrite may have a fault."""
    experiment, faults = rules.examined(given, admission.search_faults)
    rewritten, differences = algorithms.adapted(experiment)
    assert faults + rules.examined(rewritten.document(), admission.search_faults)[1] == []
    assert (rewritten != experiment) == any(difference.rewrite for difference in differences)
    return rewritten.spec, differences


def space_of(algorithm, parameter):
    return adapted(document(algorithm, parameter))[0].parameters[0].feasible_space


def refusal(given, rule=admission.search_faults):
    return "\n".join(map(str, rules.examined(given, rule)[1]))


@pytest.mark.parametrize("path", sorted(PIPELINES.glob("*/experiment.yaml")), ids=lambda path: path.parent.name)
def test_the_examples_mean_the_same_to_katib(path):
    assert adapted(yaml.safe_load(path.read_text()))[1] == []


@pytest.mark.parametrize(
    ("algorithm", "parameter"),
    [
        ("grid", ranged("double", 0, 1, 0.25)),
        ("grid", ranged("int", 10, 50, 7)),
        ("random", ranged("double", 1e-5, 0.1, distribution="logUniform")),
        ("random", ranged("int", 32, 128, 32)),
        ("tpe", ranged("double", 0.1, 0.5, 0.1)),
        ("multivariate-tpe", ranged("double", 0.001, 0.1, 0.01)),
        ("multivariate-tpe", ranged("int", 1, 100, distribution="logUniform")),
        ("bayesianoptimization", ranged("double", 0.001, 0.1, distribution="logUniform")),
        ("cmaes", ranged("int", 10, 50, 32)),
        ("sobol", ranged("double", -1, 1)),
        ("hyperband", discrete(1, 2, 8)),
    ],
)
def test_what_katib_reads_rightly_is_left_alone(algorithm, parameter):
    assert adapted(document(algorithm, parameter))[1] == []


@pytest.mark.parametrize(
    ("algorithm", "parameter", "values"),
    [
        ("grid", ranged("double", 0.1, 0.7, 0.1), "0.1 0.2 0.3 0.4 0.5 0.6 0.7"),
        ("grid", ranged("double", 0, 0.3, 0.1), "0.0 0.1 0.2 0.3"),
        ("grid", ranged("double", 0.1, 0.4, 0.1, "logUniform"), "0.1 0.2 0.3 0.4"),
        ("random", ranged("double", 0.001, 0.03, 0.01), "0.001 0.011 0.021"),
        ("random", ranged("double", 0, 0.3, 0.1), "0.0 0.1 0.2 0.3"),
        ("tpe", ranged("int", 10, 50, 32), "10 42"),
        ("tpe", ranged("int", 1, 7, 2, "logUniform"), "1 3 5 7"),
        ("tpe", ranged("double", 0.5, 0.5), "0.5"),
        ("multivariate-tpe", ranged("double", 0.1, 0.3, 0.1, "logUniform"), "0.1 0.2 0.3"),
        ("bayesianoptimization", ranged("double", 0, 0.5, 0.25), "0.0 0.25 0.5"),
        ("bayesianoptimization", ranged("int", 16, 64, 16), "16 32 48 64"),
        ("sobol", ranged("int", 1, 3), "1 2 3"),
        ("sobol", ranged("double", 0, 0.5, 0.3), "0.0 0.3"),
        ("hyperband", ranged("int", 16, 64, 16), "16 32 48 64"),
        ("pbt", ranged("int", 1, 3), "1 2 3"),
        ("pbt", ranged("double", 0.1, 0.3, 0.1), "0.1 0.2 0.3"),
    ],
)
def test_a_range_that_katib_would_miss_or_leave_becomes_the_list_of_its_values(algorithm, parameter, values):
    assert space_of(algorithm, parameter).values == values.split()


def test_a_difference_is_one_sentence_with_the_problem_and_the_rewrite():
    (difference,) = adapted(document("grid", ranged("double", 0.1, 0.7, 0.1)))[1]
    assert str(difference) == (
        "spec.parameters[0]: Katib's grid finds 6 values of x in floating point, where there are 7, "
        "so we wrote a list of its 7 values from 0.1 to 0.7"
    )


@pytest.mark.parametrize("algorithm", ["tpe", "cmaes"])
def test_a_max_that_would_round_up_is_lowered_and_the_range_stays_a_range(algorithm):
    assert space_of(algorithm, ranged("int", 32, 120, 32)).max == "96"


def test_a_range_too_long_to_list_is_thinned_on_its_step():
    values = list(map(int, space_of("random", ranged("int", 1, 10**9, 2)).values))
    assert (len(values), values[0], values[-1], {value % 2 for value in values}) == (1000, 1, 10**9 - 1, {1})


def test_a_grid_too_long_to_list_keeps_its_last_point():
    assert space_of("grid", ranged("double", 0, 3000.1, 0.1)).max in ("3000.1", "3000.15")
    assert space_of("grid", ranged("double", 0.1, 2000.3, 0.1)).values == []


@pytest.mark.parametrize("algorithm", ["sobol", "hyperband", "pbt"])
def test_a_list_stands_in_for_a_distribution_that_would_be_ignored(algorithm):
    values = list(map(float, space_of(algorithm, ranged("double", 1e-5, 0.1, distribution="logUniform")).values))
    assert (values[0], values[-1], statistics.median(values)) == (1e-5, 0.1, pytest.approx(1e-3, rel=0.01))


@pytest.mark.parametrize("algorithm", ["grid", "random", "multivariate-tpe", "cmaes"])
def test_an_ints_bounds_are_written_in_digits(algorithm):
    space = space_of(algorithm, ranged("int", "10.0", "1e3", "1E1"))
    assert (space.min, space.max, space.step) == ("10", "1000", "10")


def test_a_grid_drops_a_distribution_that_would_drop_its_parameter():
    assert space_of("grid", ranged("int", 1, 9, distribution="normal")).distribution == ""


@pytest.mark.parametrize(
    ("counts", "expected"),
    [({}, (2, 2, None)), ({"parallelTrialCount": 1}, (2, 1, None)), ({"maxFailedTrialCount": 5}, (2, 2, 2))],
)
def test_a_grid_is_told_where_it_ends(counts, expected):
    written, _ = adapted(document("grid", discrete(1, 2), maxTrialCount=None, **counts))
    assert (written.max_trial_count, written.parallel_trial_count, written.max_failed_trial_count) == expected


@pytest.mark.parametrize("values", [(0.1, 0.01), ("007", "10"), ("1e3",)])
def test_hyperband_gets_as_categorical_what_is_not_a_plain_whole_number(values):
    parameter = adapted(document("hyperband", discrete(*values)))[0].parameters[0]
    assert (parameter.parameter_type, parameter.feasible_space.values) == ("categorical", list(map(str, values)))


@pytest.mark.parametrize(("limit", "given", "written"), [(9, 30, 10), (9, None, 10), (9, 9, 9), (2, 30, 9)])
def test_hyperband_ends_before_the_round_that_katibs_controller_drops(limit, given, written):
    experiment = document("hyperband", settings={"r_l": limit}, parallelTrialCount=9, maxTrialCount=given)
    assert adapted(experiment)[0].max_trial_count == written


def test_hyperband_needs_no_more_parallel_trials_than_katib_asks_for():
    assert not refusal(document("hyperband", settings={"r_l": 243}, parallelTrialCount=81, maxTrialCount=81))
    assert "at least 9" in refusal(document("hyperband", settings={"r_l": 9}))


def test_pbt_gets_a_step_a_volume_and_no_more_parallel_trials_than_its_population():
    stopping = {"algorithmName": "medianstop"}
    given = document("pbt", ranged("double", 0, 1), earlyStopping=stopping, parallelTrialCount=12, maxTrialCount=50)
    written, _ = adapted(given)
    assert written.parameters[0].feasible_space.step == "0.01"
    assert (written.resume_policy, written.parallel_trial_count) == ("FromVolume", 5)
    assert adapted(document("pbt"))[0].resume_policy == ""
    assert "must be FromVolume" in refusal(document("pbt"), admission.collector_faults)


@pytest.mark.parametrize(
    ("algorithm", "settings", "mended"),
    [
        ("random", {"random_state": 2**32 + 5}, {"random_state": "5"}),
        ("multivariate-tpe", {"n_ei_candidates": 0}, {"n_ei_candidates": "1"}),
        ("bayesianoptimization", {"n_initial_points": 0}, {"n_initial_points": "1"}),
        ("bayesianoptimization", {"acq_func": "EIps"}, {"acq_func": "EI"}),
        ("bayesianoptimization", {"base_estimator": "RF", "acq_optimizer": "lbfgs"}, {"acq_optimizer": "sampling"}),
    ],
)
def test_a_setting_that_katib_admits_and_fails_on_gets_the_nearest_value(algorithm, settings, mended):
    assert adapted(document(algorithm, settings=settings))[0].algorithm.settings.items() >= mended.items()


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        (document("bayesianoptimization", ranged("double", 0.1, 1)), "draws every double as logUniform"),
        (document("cmaes", ranged("double", 0.1, 1, distribution="logUniform")), "ignores the distribution of x"),
        (document("cmaes", ranged("double", 0, 0.3, 0.1)), "0.30000000000000004"),
        (document("random", ranged("double", 0, 1, distribution="normal")), "can fall outside"),
        (document("multivariate-tpe", ranged("double", 1e-12, 1, distribution="logUniform")), "below 1e-10"),
        (document("hyperband", settings={"r_l": 10, "eta": 11}), "gives it 10, outside"),
        (document("pbt", discrete(1, 2)), "not mounted under the Push collector"),
        (document("random", earlyStopping={"algorithmName": "medianstop"}), "the mean of the earlier trials"),
        (document("random", earlyStopping={"algorithmName": "patience"}), "katib-config"),
        *((document(name, ranged("int", "1e0", 9, 3)), "katib-config") for name in ("annealing", "my-tpe", "pb2")),
    ],
)
def test_what_has_no_rewrite_but_runs_is_warned_of(given, warning):
    (difference,) = adapted(given)[1]
    assert (warning in str(difference), difference.rewrite) == (True, None)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (document("multivariate-tpe", ranged("double", 0, 1, distribution="normal")), "no trial is made"),
        (document("multivariate-tpe", ranged("int", 1, 9, distribution="logNormal")), "no trial is made"),
        (document("multivariate-tpe", ranged("double", 1e-14, 1e-12, distribution="logUniform")), "below 1e-10"),
        (document("bayesianoptimization", ranged("double", 0, 1)), "min: must be above 0"),
        (document("cmaes", ranged("int", 3, 3)), "more than one value"),
        (document("hyperband", settings={"eta": 1.5}), "eta below 2"),
        (document("hyperband", settings={"r_l": 0.2}), "r_l too small"),
        (document("pbt", settings={"n_population": 4}), "at least 5"),
        (document("pbt", settings={"resample_probability": 0.5}), "whatever its value"),
        (document("pbt", name="a" * 27), "at most 26 characters"),
        (document("gird"), "Did you mean grid?"),
        (document("TPE"), "Did you mean tpe?"),
        (document("cma-es"), "Did you mean cmaes?"),
        (document("bayesian"), "Did you mean bayesianoptimization?"),
        (document("bayesian_optimisation"), "Did you mean bayesianoptimization?"),
        (document("random", earlyStopping={"algorithmName": "medianStop"}), "Did you mean medianstop?"),
    ],
)
def test_what_has_no_rewrite_and_fails_is_refused(given, cause):
    assert cause in refusal(given)


def test_the_collector_none_is_refused():
    given = document("random", metricsCollectorSpec={"collector": {"kind": "None"}})
    assert "cannot be None" in refusal(given, admission.collector_faults)


@pytest.mark.parametrize("algorithm", [*algorithms.ALGORITHMS, ""])
def test_an_experiment_with_faults_or_extreme_numbers_does_not_crash(algorithm):
    texts = ["", "x", "0", "-1", "0.5", "1e-999", "1e308", "9e18"]
    for kind, low, high, step in itertools.product(["int", "double"], texts, texts[2:], texts):
        parameter = ranged(kind, low, high, step, "logNormal" if low == "0.5" else None)
        settings = {"r_l": high, "eta": low, "n_population": step, "random_state": low}
        experiment, _ = rules.examined(document(algorithm, parameter, settings), admission.search_faults)
        algorithms.adapted(experiment)
    assert algorithms.adapted(spec.parse({})[0])[1] == []


MODERN_JOB = yaml.safe_load("""
apiVersion: batch/v1
kind: Job
spec:
  backoffLimit: 0
  suspend: false
  podReplacementPolicy: Failed
  podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}]}
  template:
    metadata: {labels: {any-key: ""}}
    spec:
      hostUsers: false
      resourceClaims: [{name: gpu, resourceClaimTemplateName: one}]
      securityContext: {appArmorProfile: {type: RuntimeDefault}, runAsUser: 0}
      initContainers: [{name: proxy, restartPolicy: Always, lifecycle: {preStop: {sleep: {seconds: 1}}}}]
      containers:
        - name: main
          args: [""]
          resources: {limits: {example.com/chip: 1}, claims: [{name: gpu}]}
          volumeMounts: [{name: model, mountPath: /model, recursiveReadOnly: Enabled, readOnly: true}]
      volumes:
        - {name: model, image: {reference: "team/model:1"}}
        - {name: scratch, emptyDir: {}}
        - {name: disk, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: ""}}}}
""")


def test_a_modern_job_has_no_faults():
    assert list(job_fields.faults(MODERN_JOB, "job")) == []


@pytest.mark.parametrize(
    ("place", "field", "value", "fault"),
    [
        ([], "nodeSelecter", {"a": "b"}, "Did you mean nodeSelector?"),
        (["containers", 0], "volumes", [{}], "is no field of a Kubernetes Container"),
        (["containers", 0, "resources"], "limit", {}, "Did you mean limits?"),
        (["volumes", 2, "ephemeral", "volumeClaimTemplate", "spec"], "accessMode", [], "Did you mean accessModes?"),
        (["containers", 0, "volumeMounts", 0], "readOnly", False, "is empty"),
        ([], "hostPID", False, "is empty"),
        (["containers", 0], "env", [], "is empty"),
    ],
)
def test_a_field_that_katibs_webhook_would_lose_is_refused(place, field, value, fault):
    job = copy.deepcopy(MODERN_JOB)
    holder = job["spec"]["template"]["spec"]
    for key in place:
        holder = holder[key]
    holder[field] = value
    template = {"primaryContainerName": "main", "trialSpec": job}
    lines = refusal(document("random", trialTemplate=template), admission.template_faults).splitlines()
    (line,) = (line for line in lines if ".trialSpec." in line)
    assert line.partition(":")[0].endswith(field)
    assert fault in line
