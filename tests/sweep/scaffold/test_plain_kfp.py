"""What `init --from` chooses for a plain KFP pipeline, and what it says when it cannot."""

import shlex
import textwrap

import pytest
import yaml

from kubeflow_adapter.pipeline.setup import Setup
from kubeflow_adapter.sweep import scaffold
from tests.support import plain
from tests.support.plain import PLAIN

PIPELINE = """
@component
def fit(model: Output[Model], metrics: Output[Metrics], {inputs}) -> float:
{body}

@component
def ship():
    pass

@dsl.pipeline
def p({inputs}):
    fitted = fit({passed})
    {rest}
"""
SCORED = '\nmetrics.log_metric("accuracy", 1)'


@pytest.fixture
def drafted(light, monkeypatch):
    monkeypatch.chdir(light.folder)

    def draft(body, inputs=(), rest=""):
        declared = ", ".join(f"{name}: {type(value).__name__} = {value!r}" for name, value in dict(inputs).items())
        passed = ", ".join(f"{name}={name}" for name in dict(inputs))
        plain.write(
            light, PIPELINE.format(body=textwrap.indent(body, "    "), inputs=declared, passed=passed, rest=rest)
        )
        _, made = scaffold.init_from("first", Setup(PLAIN))
        return yaml.safe_load(made.text)["spec"], made.to_do

    return draft


def logging(*names):
    return "\n".join(f"metrics.log_metric({name!r}, {name})" for name in names)


GATE = 'with dsl.If(fitted.outputs["Output"] {} 0.5): ship()'


@pytest.mark.parametrize(
    ("body", "rest", "objective"),
    [
        (logging("n_rows", "train_accuracy", "test_accuracy", "val_loss"), "", "-val_loss"),
        (logging("loss", "train_loss", "seconds", "f1"), "", "+f1"),
        (logging("accuracy", "recall") + "\nreturn float(recall)", GATE.format(">="), "+recall"),
        (logging("accuracy", "recall") + "\nreturn recall", GATE.format("<"), "+recall"),
        (logging("accuracy") + "\nreturn fitness", GATE.format("<"), "-fit.Output"),
        (logging("accuracy") + "\nreturn n_rows", GATE.format(">"), "+accuracy"),
        (logging("accuracy", "rmse") + "\nif rmse > 3: raise ValueError", "", "-rmse"),
        ("model.metadata.update(features=3, r2=score)", "", "+r2"),
        ('found = {"rows": 3, "mae": error}\njson.dump(found, open(metrics.path, "w"))', "", "-mae"),
        ('print(f"Rows: {n}")\nprint(f"Test error: {e:.2f}")', "", "-Test error"),
        ("accuracy = m.score(x_train, y_train)\n" + logging("accuracy", "f1"), "", "+f1"),
        (logging("accuracy", "test_accuracy"), "", "+test_accuracy"),
        ("return mean_squared_error(a, b)", "", "-fit.Output"),
    ],
)
def test_the_objective_is_the_gate_or_else_a_validation_score(drafted, body, rest, objective):
    spec, to_do = drafted(body, {"learning_rate": 0.1}, rest)
    direction = {"+": "maximize", "-": "minimize"}[objective[0]]
    assert (spec["objective"], to_do) == ({"type": direction, "objectiveMetricName": objective[1:]}, [])


@pytest.mark.parametrize(
    ("body", "inputs", "searched"),
    [
        (
            "split(x, test_size=share, random_state=number)\nForest(n_estimators=many).fit(x)",
            {
                "url": "http://a",
                "region": "eu",
                "share": 0.2,
                "number": 7,
                "many": 50,
                "cv_folds": 5,
                "min_accuracy": 0.5,
            },
            {"many": ("25", "100")},
        ),
        (
            "fit(**params)",
            {"params": {"seed": 1, "num_leaves": 3, "eval": {"depth": 2}}},
            {"params.num_leaves": ("2", "6")},
        ),
        (
            "SVC(C=1, random_state=3).fit(x)\nTree(min_samples_split=2)\nmake_classification(n_clusters_per_class=2)",
            {},
            {"fit.SVC.C": ("0.1", "10.0"), "fit.Tree.min_samples_split": ("2", "4")},
        ),
        (
            "EPOCHS = 10\nDense(units=64), Dense(units=10)\nnet.fit(x, epochs=EPOCHS)\nnet.evaluate(y, batch_size=8)",
            {},
            {"fit.Dense-1.units": ("32", "128"), "fit.EPOCHS": ("5", "20")},
        ),
        (
            "Adam(1e-3), Dropout(0.2), mean_pinball_loss(a, b, alpha=0.9)\nval_rows = DataLoader(rows, batch_size=8)",
            {"depth": "4"},
            {"fit.Adam.learning_rate": ("0.0001", "0.01"), "fit.Dropout.rate": ("0", "0.5"), "depth": ("2", "8")},
        ),
        ("LogisticRegression(n_jobs=2).fit(x)", {}, {"fit.LogisticRegression.kwargs.C": ("0.01", "100")}),
    ],
)
def test_it_searches_what_shapes_the_model_and_nothing_else(drafted, body, inputs, searched):
    spec, to_do = drafted(body + SCORED, inputs)
    ranges = {one["name"]: (one["feasibleSpace"]["min"], one["feasibleSpace"]["max"]) for one in spec["parameters"]}
    assert (ranges, to_do) == (searched, [])


@pytest.mark.parametrize(
    ("body", "inputs", "words"),
    [
        (logging("rows", "train_loss") + "\nreturn len(x)", {"depth": 1}, "No step seems to give a validation score"),
        ('metrics.log_metric("loss", run.history["loss"][-1])\nreturn len(x)', {"depth": 1}, "No step seems"),
        (SCORED, {"url": "http://a", "seed": 1}, "Nothing was found that shapes the model"),
        ("loss.backward()\n" + logging("final_loss") + "\nreturn len(x)", {"depth": 1}, "No step seems"),
        (logging("fitness"), {"depth": 1}, "Should fitness be low or high?"),
        (SCORED + "\nclient.upload_file(a)", {"depth": 1}, "--allow fit"),
    ],
)
def test_it_says_what_is_left_to_do(drafted, body, inputs, words):
    (to_do,) = drafted(body, inputs)[1]
    assert words in to_do


def test_the_command_that_it_prints_runs_and_none_is_printed_that_would_be_refused(light):
    plain.write(
        light,
        """
        @component
        def fit(settings: dict, depth: int, url: str):
            print("Accuracy:", settings["learning_rate"] * depth)

        @dsl.pipeline
        def p(settings: dict, depth: int, url: str, unused: str):
            fit(settings=settings, depth=depth, url=url).set_caching_options(False)
        """,
    )
    lacking = light.cli("init", "a", "--from", PLAIN).out
    assert "Give depth, settings, url to `init` with --param" in lacking and "Next" not in lacking
    values = ['settings={"learning_rate": 0.1}', "depth=4", "url=a b", "unused=x"]
    told = light.cli("init", "b", "--from", PLAIN, *(f"--param={value}" for value in values)).out
    light.edit("b/experiment.yaml", "maxTrialCount: 20", "maxTrialCount: 2")
    command = shlex.split(told.rpartition("Next: kubeflow-adapter")[2].replace("--dry-run", "--json"))
    for trial in light.cli(*command).json["trials"]:
        assert (
            trial["metrics"]["Accuracy"] == trial["parameters"]["settings.learning_rate"] * trial["parameters"]["depth"]
        )
