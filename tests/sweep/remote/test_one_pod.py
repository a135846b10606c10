"""`--trial-kind job` for a plain KFP pipeline, with each pod as a plain process. See also tests/end_to_end/pods."""

import json
import shutil

import pytest

from kubeflow_adapter import Lineage
from kubeflow_adapter.errors import BadInput
from kubeflow_adapter.sweep.remote.instructions import Instructions, code_in
from tests.support import clouds
from tests.support.katib import expand, substituted
from tests.support.servers import REPOSITORY
from tests.support.workspace import choices

bucket = clouds.bucket

MANIFEST = ("manifest", "pipeline.py", "experiment.yaml", "--image", "light", "--trial-kind", "job", "--json")
SHARED = ("--volume", "shared:/mnt", "--root", "/mnt/root", "--store", "mysql://ml@db/mlmd")
OTHERS = """
    from kfp import dsl, kubernetes

    @dsl.container_component
    def shout():
        return dsl.ContainerSpec("alpine:3", ["echo", "hi"])

    @dsl.component(base_image="python:3.12")
    def score(rate: float) -> float:
        return rate

    @dsl.pipeline
    def one(rate: float = 1.0):
        {body}
"""


@pytest.fixture
def project(empty):
    shutil.copy(REPOSITORY / "tests/end_to_end/pods/paced/pipeline.py", empty.folder)
    empty.experiment(choices("rate", -1, 2))
    return empty


@pytest.mark.parametrize(
    ("body", "cause", "fix"),
    [
        ("score(rate=rate).after(shout())", "shout is a container component", "--on-host"),
        ("kubernetes.mount_pvc(score(rate=rate), 'data', '/nowhere')", "give --volume CLAIM:PATH", "--volume data:/d"),
        ("kubernetes.use_secret_as_env(score(rate=rate), 's', {'k': 'KEY'})", "score takes KEY", "--secret KEY=s/k"),
    ],
)
def test_what_one_pod_lacks_is_refused_by_name_until_it_is_given(empty, body, cause, fix):
    empty.write("pipeline.py", OTHERS.replace("{body}", body))
    empty.experiment(choices("rate", 1, 2), metric="score.Output")
    assert cause in empty.refusal(*MANIFEST, *SHARED)
    written = empty.cli(*MANIFEST, *SHARED, *fix.split()).out
    assert "KFP_BACKEND" not in written
    assert (json.dumps(json.dumps({"data": "/d"}))[1:-1] in written) == ("--volume" in fix)


@pytest.mark.thorough
def test_trials_share_a_bucket_and_their_logs_are_kept_there(project, bucket, db_manager):
    places = ("--root", f"{bucket.url}/root", "--store", project / "store.sqlite", "--volume", f"v:{project.folder}")
    template = project.cli(*MANIFEST, *places, "--db-manager", db_manager.address).json["spec"]["trialTemplate"]
    project.variables = bucket.variables
    for trial, rate, status in (("a", "-1", 1), ("b", "2", 0)):
        (container,) = substituted(template, {"rate": rate})["spec"]["template"]["spec"]["containers"]
        own = {entry["name"]: expand(entry.get("value", ""), {}) for entry in container["env"]}
        own |= {"KATIB_TRIAL_NAME": trial, "KATIB_EXPERIMENT_NAME": "tuning", "KFP_POD_NAME": f"{trial}-pod"}
        shown = project.start("job", **own, TUNING_GRID_SERVICE_HOST="first").wait(status).err
        assert f"training at {rate}" in shown

    best = Lineage(project / "store.sqlite").trials("tuning").best_trial
    assert (best.name, best.computed, best.reused, best.metrics["score"]) == ("b", 1, 1, 20.5)
    printed = project.cli("trials", "tuning", "--store", "store.sqlite").out.partition("Log: kubeflow-adapter ")[2]
    assert "ValueError: the rate is negative" in project.cli(*printed.splitlines()[0].split()).out
    assert project.cli("logs", "b", "prepare", "--store", "store.sqlite").out == "reading the rows\n"  # From a.


def test_other_code_is_refused_by_its_name_and_other_line_endings_are_not(tmp_path):
    for name in ("a.py", "b.py", "c.py"):
        (tmp_path / name).write_bytes(b"x = 1\r\n")
    sent = Instructions("job", {}, "", code=code_in(str(tmp_path), [*map(str, tmp_path.iterdir()), __file__]))
    (tmp_path / "a.py").write_bytes(b"x = 1\n")
    sent.check_code(str(tmp_path))
    (tmp_path / "b.py").write_bytes(b"x = 2\n")
    (tmp_path / "c.py").unlink()
    with pytest.raises(BadInput, match=r": b\.py, c\.py differ"):
        sent.check_code(str(tmp_path))
