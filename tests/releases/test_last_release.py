"""What commit c90b750 stored still traces, resumes, promotes and rolls back. That commit's own code writes it here."""

import json
import os
import subprocess
import sys

import pytest

from tests.cache.test_sources import fetching, scores
from tests.releases.test_format_1 import without_new_fields
from tests.support import plain
from tests.support.servers import REPOSITORY
from tests.support.workspace import PLAIN, choices

RELEASE = "c90b750"

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE, "kubeflow_adapter"], cwd=REPOSITORY, stdout=-1)
    if archive.returncode:
        pytest.skip("This copy has no git history.")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)

    def command(workspace, *arguments):
        words, variables = [sys.executable, "-m", "kubeflow_adapter", *arguments, "--json"], {"PYTHONPATH": str(folder)}
        return json.loads(subprocess.check_output(words, cwd=workspace.folder, env=os.environ | variables))

    return command


@pytest.mark.parametrize("kind", ["tfx", "kfp"])
def test_its_sweep_is_resumed_and_its_models_are_served(request, released, kind):
    if kind == "tfx":
        toy, pipeline, served = request.getfixturevalue("toy"), PLAIN, "serving"
        toy.edit("pipeline.py", "HERE =", "import numpy\nnumpy.set_printoptions(precision=len('abc'))\nHERE =")
    else:
        toy, pipeline, served = plain.with_toy(request.getfixturevalue("light")), plain.PLAIN, "served"
    toy.experiment(choices("rate", 0.1, 0.2, 0.4), maxTrialCount=2, parallelTrialCount=2)
    before = released(toy, "sweep", pipeline, "experiment.yaml")
    released(toy, "promote", pipeline, "tuning")

    def served_trial():
        steps = toy.cli("trace", served, "--json").json["steps"]
        return next(step for step in steps if step["node"].lower() == "train")["computed_by"]["trial"]

    assert served_trial() == before["best"]
    toy.edit("experiment.yaml", "maxTrialCount: 2", "maxTrialCount: 3")
    trials = toy.sweep(pipeline=pipeline).json["trials"]
    assert [trial["name"] for trial in trials[:2]] == [trial["name"] for trial in before["trials"]]
    assert [trial["state"] for trial in trials] == ["succeeded"] * 3
    for trial in (trial["name"] for trial in trials if trial["name"] != before["best"]):
        toy.promote("--trial", trial, pipeline=pipeline)
        assert served_trial() == trial
    toy.cli("rollback", pipeline, "--to", before["best"])
    assert served_trial() == before["best"]


def test_its_sweep_keeps_the_data_that_it_downloaded(light, released, service):
    fetching(light, service).experiment(
        choices("rate", 1, 2), metric="fit.Output", maxTrialCount=1, parallelTrialCount=1
    )
    released(light, "sweep", plain.PLAIN, "experiment.yaml")
    service.text = "5"
    light.edit("experiment.yaml", "maxTrialCount: 1", "maxTrialCount: 2")
    assert (scores(light), service.requests) == ([1, 2], 1)
    assert scores(light, "--restart") == [5, 10]


def test_what_it_stored_in_each_database_reads_the_same_and_is_promoted(light, released, database):
    if "?" in database:
        pytest.skip("That release could not ask for TLS.")
    toy, store = plain.with_toy(light), ("--store", database)
    awkward = {"label": 'a\\b "é"'}  # PostgreSQL had the backslash in another form, and MySQL the accent.
    toy.edit("pipeline.py", 'metrics.log_metric("depth", config["depth"])', f"model.metadata.update({awkward!r})")
    toy.experiment(choices("rate", 0.1, 0.2))
    before = released(toy, "sweep", plain.PLAIN, "experiment.yaml", *store)
    released(toy, "promote", plain.PLAIN, "tuning", *store)
    for question in (("trials", "tuning"), ("why", before["best"], "train"), ("impact", "data/number")):
        answer = released(toy, *question, *store)
        assert without_new_fields(toy.cli(*question, *store, "--json").json, answer) == answer
    other = next(trial["name"] for trial in before["trials"] if trial["name"] != before["best"])
    (model,) = toy.promote("--trial", other, "--anyway", *store, pipeline=plain.PLAIN).steps["train"]["outputs"][
        "model"
    ]
    assert model["metadata"] == awkward
