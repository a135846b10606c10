"""Install the package as users do, from the package index, into environments of their kinds."""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.servers import REPOSITORY, missing

pytestmark = [pytest.mark.slow, pytest.mark.installs]

UV = Path(sys.executable).with_name("uv")
MACHINES = ["x86_64-manylinux_2_28", "x86_64-manylinux_2_39", "aarch64-manylinux_2_28", "aarch64-apple-darwin"]
PLAIN_KFP_TESTS = ["frontends/kfp/test_pipelines.py", "frontends/kfp/test_flows.py", "end_to_end/test_wine.py"]


def call(*words, **how):
    ended = subprocess.run(list(map(str, words)), capture_output=True, text=True, **how)
    assert ended.returncode == 0, ended.stdout[-6000:] + ended.stderr[-3000:]
    return ended.stdout


def environment(folder, version, *wanted):
    """Gives its Python. As after `python -m venv` and pip, it has pip, bytecode and files of its own."""
    asking = [f"python{version}", "-c", "import sys; print(sys.executable)"]
    found = shutil.which(asking[0]) and subprocess.run(asking, env=os.environ | {"PYENV_VERSION": version}, stdout=-1)
    base = found.stdout.decode().strip() if found and not found.returncode else missing(f"Python {version} is missing")
    call(UV, "venv", "--seed", "--python", base, folder)
    call(UV, "pip", "install", "--python", folder / "bin/python", "--compile-bytecode", "--link-mode=copy", *wanted)
    return folder / "bin/python"


def versions_in(python):
    return {found["name"]: found["version"] for found in json.loads(call(python, "-m", "pip", "list", "--format=json"))}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A repository with the files that are here now, and nothing that was built."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=REPOSITORY).splitlines():
        if (REPOSITORY / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for command in (["init"], ["add", "."], ["commit", "--message=All"]):
        call("git", *author, *command, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(checkout, tmp_path_factory):
    call(UV, "build", "--out-dir", folder := tmp_path_factory.mktemp("wheel"), checkout)  # By way of an sdist.
    return next(folder.glob("*.whl"))


def follow_the_readme(python, folder):
    """It has scikit-learn fetched for the example's tasks, as they ask."""
    program, project = python.with_name("kubeflow-adapter"), folder / "digits"
    call(program, "init", project, "--example", "kfp")
    experiment = project / "experiment.yaml"
    experiment.write_text(re.sub(r"maxTrialCount: \d+", "maxTrialCount: 4", experiment.read_text()))
    best = json.loads(call(program, "sweep", "pipeline.py", "experiment.yaml", "--json", cwd=project))["best"]
    call(program, "promote", "pipeline.py", "digits", cwd=project)
    assert best in call(program, "trace", "serving/model.joblib", cwd=project)
    call(program, "report", "digits", "-o", "report.html", cwd=project)
    assert best in (page := (project / "report.html").read_text()) and "plotly.js v" in page


@pytest.mark.xdist_group("resolving")
@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_it_resolves_beside_the_newest_kfp(wheel, version, machine):
    where = ("--python-version", version, "--python-platform", machine)
    # KFP's own client for its API comes only as source, and needs no compiler.
    wheels = ("--only-binary=:all:", "--no-binary=kfp-server-api")
    pins = call(UV, "pip", "compile", *where, *wheels, "-", input=f"{wheel}\nkfp>=2.18\n")
    assert re.search(r"^kfp==", pins, re.MULTILINE) and "ml-metadata" not in pins


@pytest.mark.parametrize("kfp", ["kfp>=2.18", "kfp==2.5.0"])
def test_it_changes_no_version_beside_kfp_and_vertex(wheel, tmp_path, kfp):
    python = environment(tmp_path / "env", "3.11", kfp, "google-cloud-aiplatform")
    before = versions_in(python)
    call(python, "-m", "pip", "install", "--no-compile", wheel)
    after = versions_in(python)
    assert {name: after[name] for name in before} == before and "kubeflow-adapter" in after
    call(python, "-m", "pip", "check")

    call(python.with_name("kubeflow-adapter"), "init", tmp_path / "digits", "--example", "kfp")
    image = ("--python-version=3.11", "--python-platform=x86_64-manylinux_2_39")
    pins = call(UV, "pip", "compile", *image, tmp_path / "digits/image-requirements.txt")
    assert ("ml-metadata==" in pins) == (kfp == "kfp>=2.18")


def test_it_takes_at_most_304_megabytes(wheel, tmp_path):
    environment(tmp_path / "env", "3.11", wheel)
    assert int(call("du", "-sm", tmp_path / "env").split()[0]) <= 304


def test_the_readme_works_from_a_git_url(checkout, tmp_path):
    python = environment(tmp_path / "env", "3.13", f"kubeflow-adapter @ git+file://{checkout}")
    follow_the_readme(python, tmp_path)


def test_the_readme_and_the_plain_kfp_tests_work_from_a_wheel_without_ml_metadata(wheel, checkout, tmp_path):
    python = environment(tmp_path / "env", "3.13", wheel)
    assert not {"ml-metadata", "ml_metadata", "scikit-learn", "scipy", "kfp-kubernetes"} & set(versions_in(python))
    follow_the_readme(python, tmp_path)

    call(
        UV,
        "pip",
        "install",
        "--python",
        python,
        "pytest",
        "pytest-timeout",
        "hypothesis",
        "scikit-learn",
        "kfp-kubernetes",
    )
    shutil.copytree(
        checkout, copy := tmp_path / "copy", ignore=shutil.ignore_patterns("kubeflow_adapter", "*.egg-info")
    )
    variables = {name: text for name, text in os.environ.items() if not name.startswith("PYTEST_")}
    tests = (f"tests/{name}" for name in PLAIN_KFP_TESTS)
    call(python, "-m", "pytest", "-q", "-m", "not thorough and not slow", *tests, cwd=copy, env=variables)


def test_the_lowest_versions_that_it_allows_work(checkout, tmp_path):
    python = environment(tmp_path / "env", "3.10", "--resolution=lowest-direct", "--editable", checkout)
    assert (versions_in(python)["optuna"], versions_in(python)["kfp"]) == ("4.7.0", "2.5.0")
    follow_the_readme(python, tmp_path)
    (tmp_path / "search.py").write_text(textwrap.dedent(SEARCH))
    call(python, "search.py", cwd=tmp_path)


SEARCH = """
    from kfp import dsl
    from kubeflow_adapter import search, tune

    @dsl.component
    def fit(a: float, b: float) -> float:
        return a * b

    @dsl.pipeline
    def product(a: float = 0.5, b: float = 0.5):
        fit(a=a, b=b)

    if __name__ == "__main__":
        for name in ("cmaes", "tpe"):
            space = {"a": search.double(0, 1), "b": search.double(0, 1)}
            swept = tune(
                product,
                name=name,
                parameters=space,
                objective_metric_name="fit.Output",
                algorithm_name=name,
                max_trial_count=12,
            )
            assert [trial.state for trial in swept.trials] == ["succeeded"] * 12
"""
