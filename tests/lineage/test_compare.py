"""`compare` gives each side's real value of every name, and stars only what differs."""

import pytest

from tests.support import plain
from tests.support.plain import PLAIN
from tests.support.workspace import TOY, choices

NAMED = """
@component
def train(size: float, rate: float, tag: str, on: bool, config: dict, url: str, metrics: Output[Metrics]):
    EPOCHS = 3
    API_TOKEN = "hunter2"
    def Model(**settings): pass
    Model(n=10, kind="gini")
    metrics.log_metric("score", rate * EPOCHS)

@dsl.pipeline
def named(size: float = 0.25, tag: str = "1.10", config: dict = {"lr": 0.1, "depth": 2}, url: str = ""):
    train(size=size, rate=0.05, tag=tag, on=True, config=config, url=url)
"""


def rows_of(workspace, first, second):
    """Both values of each parameter, with a star after them if they differ. Either order must say the same."""
    found, reverse = (workspace.lineage.compare(*pair) for pair in ((first, second), (second, first)))
    assert [t.parameters for t in found.trials] == [t.parameters for t in reversed(reverse.trials)]
    assert set(found.differing) == set(reverse.differing)
    names = {name for trial in found.trials for name in trial.parameters}
    return {n: (*(t.parameters.get(n) for t in found.trials), *"*" * (n in found.differing)) for n in names}


def test_a_run_and_trials_of_two_experiments_show_each_others_names(light):
    plain.write(light, NAMED)
    light.run("--run-id", "today", "--param", "url=db://me:s3cretpw@host/db", pipeline=PLAIN)
    values = {"train.rate": "0.050", "train.EPOCHS": "3.0", "train.Model.n": 20, "config.lr": 0.2, "tag": "1.1"}
    light.experiment(*(choices(*entry) for entry in {**values, "train.on": "true"}.items()))
    first = light.sweep("--param", "size=0.250", pipeline=PLAIN).json["best"]
    light.experiment(choices("how", "entropy"), choices("train.Model.kwargs.alpha", 1), name="other")
    second = light.sweep("--bind", "how=train.Model.kind", "--param", "size=0.5", pipeline=PLAIN).json["best"]

    assert rows_of(light, "today", first) == {
        "size": (0.25, 0.25),
        "url": ("db://me:<password>@host/db", "", "*"),
        "tag": ("1.10", "1.1", "*"),
        "config.lr": (0.1, 0.2, "*"),
        "config.depth": (2, 2),
        "train.rate": (0.05, 0.05),
        "train.on": (True, True),
        "train.EPOCHS": (3, 3),
        "train.Model.n": (10, 20, "*"),
    }
    assert rows_of(light, first, second) == {
        "size": (0.25, 0.5, "*"),
        "tag": ("1.1", "1.10", "*"),
        "config.lr": (0.2, 0.1, "*"),
        "how": ("gini", "entropy", "*"),
        "train.rate": (0.05, 0.05),
        "train.on": (True, True),
        "train.EPOCHS": (3, 3),
        "train.Model.n": (20, 10, "*"),
        "train.Model.kwargs.alpha": (None, 1, "*"),
    }
    starred = [line.split()[1] for line in light.cli("compare", "today", first).out.splitlines() if line[:1] == "*"]
    assert sorted(starred) == ["config.lr", "tag", "train.Model.n", "url"]

    light.edit(PLAIN, "EPOCHS = 3", "EPOCHS = 4")
    light.run("--run-id", "edited", "--param", "train.rate=5e-2", pipeline=PLAIN)
    differing = {name: row for name, row in rows_of(light, "today", "edited").items() if "*" in row}
    assert differing.keys() == {"url", "train.EPOCHS"} and differing["train.EPOCHS"] == (3, 4, "*")
    stored = b"".join(file.read_bytes() for file in (light / ".kubeflow-adapter").glob("metadata.sqlite*"))
    assert b"hunter2" not in stored and b"s3cretpw" not in stored


@pytest.mark.thorough
def test_a_tfx_run_shows_its_paths_and_its_factorys_arguments(empty):
    empty.pipeline("""
        @component
        def Fit(units: Parameter[int], config: Parameter[dict[str, float]]):
            report_metrics({"score": units})

        def create(units: int = 8, name: str = "07", token: str = ""):
            return pipeline_of(Fit(units=units, config={"rate": 0.1, "decay": 1.0}))
    """)
    empty.run("--run-id", "today", "--arg", "name=07", "--arg", "token=s3cret-value", pipeline=TOY)
    empty.experiment(choices("units", 16), choices("Fit.config.rate", 0.3), choices("Fit.config.decay", 1))
    assert rows_of(empty, "today", empty.sweep().json["best"]) == {
        "name": ("07", "07"),
        "token": ("<withheld>", "", "*"),
        "units": (8, 16, "*"),
        "Fit.config.rate": (0.1, 0.3, "*"),
        "Fit.config.decay": (1, 1),
    }
