"""`trace` answers an auditor, and tables show the numbers that belong together."""

import hashlib
import shlex
import shutil
import subprocess

import pytest

from kubeflow_adapter.code_digest.libraries import version_of
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.pipeline import git as checkout
from tests.frontends.tfx.test_features import COMMON, ROWS
from tests.support.workspace import PLAIN, choices, output_of


def git(folder, *words):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(
        ["git", *author, *words], cwd=folder, check=True, capture_output=True, text=True
    ).stdout.strip()


def commit_all(folder):
    for words in (["init"], ["add", "*.py"], ["commit", "--allow-empty", "-m", "More"]):
        git(folder, *words)
    return git(folder, "rev-parse", "HEAD")


def repeated(workspace, origin, **variables):
    """Run the printed command, with the words that a shell would give it."""
    script = origin.command.replace("kubeflow-adapter", "printf '%s\\0'", 1)
    words = subprocess.run(script, shell=True, env=variables, capture_output=True, text=True).stdout.split("\0")
    return workspace.cli(*words[:-1], "--json")


@pytest.mark.thorough
def test_a_trace_has_the_commit_data_and_libraries_and_its_command_gives_the_same_weights(toy):
    weights = (
        '    Path(model.uri, "Format-Serving", "weights").write_text(repr([rate, numpy.random.rand(3).tolist()]))\n'
    )
    toy.edit("pipeline.py", '    report_metrics({"score"', weights + '    report_metrics({"score"')
    toy.edit("pipeline.py", "HERE = ", "import numpy\nnumpy.random.seed(1)\nHERE = ")
    shutil.copytree(toy / "data", toy / "it's $HOME")
    commit = commit_all(toy.folder)
    toy.experiment(choices("r", 0.25))
    toy.sweep("--bind", "r=rate", "--param", "buckets=2", "--arg", "data=it's $HOME", "--env", "MODE=hunter2")
    later = commit_all(toy.folder)
    toy.promote("--env", "MODE=hunter2")

    origin, shown = toy.lineage.trace(toy / "serving").origin, toy.cli("trace", "serving").out
    assert (origin.commit, origin.dirty, origin.parameters) == (commit, False, {"buckets": "2", "r": "0.25"})
    sha = hashlib.sha256((toy / "data/numbers.txt").read_bytes()).hexdigest()
    assert origin.data == {"it's $HOME/numbers.txt": sha[:32]}
    assert origin.libraries.items() >= {name: version_of(name) for name in ("tfx", "numpy")}.items()
    assert all(text in shown for text in (f"{commit} (clean)", sha[:32], "numpy", origin.command))
    assert "hunter2" not in shown

    again = repeated(toy, origin, MODE="hunter2")
    assert "Train" in again.computed
    assert again.nodes("skipped") == {"Pusher"}
    ours = output_of(again.steps["Train"]) / "Format-Serving"
    for name in ("weights", "score"):
        assert (ours / name).read_text() == next(toy.folder.glob(f"serving/*/{name}")).read_text()
    assert toy.lineage.trace(ours).origin.commit == later


@pytest.mark.thorough
def test_the_command_takes_the_span_that_the_model_was_trained_on(empty):
    empty.write("data/span-1/rows.csv", ROWS)
    empty.pipeline(
        COMMON
        + """
    @component
    def Fit(rows: InputArtifact[Examples], model: OutputArtifact[Model]):
        report_metrics({"span": rows.get_int_custom_property("span")})

    def create():
        source = spans()
        return pipeline_of(source, Fit(rows=source.outputs["examples"]))
    """
    )
    model = output_of(empty.run().steps["Fit"])
    origin = empty.lineage.trace(model).origin
    empty.write("data/span-2/rows.csv", ROWS)
    assert repeated(empty, origin).steps["Fit"]["metrics"] == {"span": ["1"]}


def test_a_commit_is_in_no_key_and_a_changed_or_untracked_source_makes_it_dirty(toy):
    first = commit_all(toy.folder)
    toy.run(pipeline=PLAIN)
    second = commit_all(toy.folder)
    assert not toy.run(pipeline=PLAIN).computed
    assert toy.lineage.trace(toy / "serving").origin.commit == first
    toy.write("new.py", "")
    sources = [str(toy / "helpers.py")]
    assert checkout.state_of(str(toy / "data"), sources) == second
    assert checkout.state_of(str(toy.folder), [*sources, str(toy / "new.py")]) == f"{second}-dirty"
    toy.edit("helpers.py", "PEAK = 0.2", "PEAK = 0.3")
    toy.run(pipeline=PLAIN)
    assert f"{second} (dirty)" in toy.cli("trace", "serving").out


@pytest.mark.parametrize("words", [["status"], ["pack-refs", "--all"], ["checkout", "--detach"]], ids=shlex.join)
def test_an_image_knows_its_commit_from_the_files_that_are_let_into_it(toy, tmp_path, words):
    commit = commit_all(toy.folder)
    git(toy.folder, *words)
    toy.cli("init", "example", "--example", "tiny")
    let_in = [line[1:] for line in (toy / "example/.dockerignore").read_text().splitlines() if line.startswith("!.git")]
    image = tmp_path / "image"
    image.mkdir()
    subprocess.run(
        ["cp", "-r", "--parents", *(name for name in let_in if (toy / name).exists()), image], cwd=toy.folder
    )
    assert checkout.state_of(str(image), []) == f"{commit}-unchecked"


def test_a_table_shows_the_loss_of_the_best_epoch_and_json_keeps_katibs_rule(empty):
    empty.pipeline("""
        @component
        def Fit(n: Parameter[int]):
            for score, loss in ((1, 9.5), (3, 2.5), (2, 4.5)):
                report_metrics({"score": score, "val_loss": loss, "peak": loss})

        def create():
            return pipeline_of(Fit(n=0))
    """)
    objective = {"additionalMetricNames": ["val_loss", "peak"], "metricStrategies": [{"name": "peak", "value": "max"}]}
    empty.experiment(choices("Fit.n", 1), objective=objective)
    assert empty.sweep().json["trials"][0]["metrics"] == {"score": 3, "val_loss": 9.5, "peak": 9.5}
    header, row = empty.cli("trials", "tuning").out.splitlines()[:2]
    assert (header.split()[2:6], row.split()[3:6]) == (["score", "val_loss", "peak", "(max)"], ["3", "2.5", "9.5"])


def test_beside_an_objective_that_is_measured_afterwards_a_curve_shows_its_last_value():
    objective = Objective("accuracy", additional=["val_loss"])
    assert objective.at_best({"accuracy": [0.9], "val_loss": [9.0, 2.0, 3.0]}) == {"accuracy": 0.9, "val_loss": 3.0}
