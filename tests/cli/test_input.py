"""Files as people save and type them: the same result as a clean one, or a message that names the cause."""

import json
import resource
import subprocess
import sys

import pytest
import yaml

from kubeflow_adapter import BadInput
from kubeflow_adapter.experiment import rules, spec
from kubeflow_adapter.pipeline import env
from kubeflow_adapter.processes.reports import Reports, reporting_to
from kubeflow_adapter.runtime import metrics

EXPERIMENT = """\
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: tuning
spec:
  objective: {type: maximize, objectiveMetricName: score, goal: 0.99}
  algorithm: {algorithmName: random}
  maxTrialCount: 6
  parameters:
    - name: rate
      parameterType: double
      feasibleSpace: {min: "0.0001", max: "0.5"}
    - name: decay
      parameterType: double
      feasibleSpace: {min: "0.0001", max: "0.5"}
    - name: mode
      parameterType: categorical
      feasibleSpace:
        list: ["1.10", "no", "010"]
"""
SPACE = '{min: "0.0001", max: "0.5"}'
FROM_KUBECTL = EXPERIMENT.replace("  name: tuning", "  creationTimestamp: 2026-01-02T03:04:05Z\n  name: tuning")
VARIABLES = "A=one two\nEMPTY=\nURL=http://host/?a=b#c\nCOST=$HOME\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "file").write_bytes(text.encode(encoding))
        return tmp_path / "file"

    return save


def meaning(path):
    experiment = rules.checked(*spec.document_of(path))
    return experiment.question(), experiment.spec.max_trial_count, experiment.metadata.name


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\ufeff" + EXPERIMENT, id="bom"),
        pytest.param(EXPERIMENT.replace("\n", "\r\n"), id="crlf"),
        pytest.param("# Notes\n---\n" + EXPERIMENT.replace("\n", "  # why\n\n") + "---\n", id="comments"),
        pytest.param(EXPERIMENT.replace(SPACE, "@", 1).replace(SPACE, "*s").replace("@", f"&s {SPACE}"), id="anchor"),
        pytest.param(EXPERIMENT.replace(SPACE, '{<<: {min: "9", max: "0.5"}, min: "0.0001"}'), id="merge"),
        pytest.param(json.dumps(yaml.safe_load(EXPERIMENT), indent="\t"), id="json"),
        pytest.param(EXPERIMENT.replace('"', ""), id="no quotes"),
        pytest.param(EXPERIMENT.replace(": 6", ': "6"').replace("0.99", '"0.99"'), id="all quotes"),
        pytest.param(EXPERIMENT.replace('"0.0001"', "1e-4").replace('"0.5"', ".50"), id="1e-4"),
        pytest.param(FROM_KUBECTL + "status:\n  conditions: [{type: Succeeded}]\n", id="kubectl"),
        pytest.param(yaml.safe_dump({"kind": "List", "items": [yaml.safe_load(EXPERIMENT)]}), id="kubectl list"),
        pytest.param("kind: Namespace\n---\n" + EXPERIMENT, id="among other objects"),
    ],
)
def test_an_experiment_means_the_same(saved, text):
    clean = meaning(saved(EXPERIMENT))
    assert clean[0]["search space"]["mode"] == "[1.10, no, 010]"
    assert meaning(saved(text)) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "  maxTrialCount: 6",
            "  maxTrialCount: 6\n  maxTrialCount: 9",
            "line 9: spec.maxTrialCount is a duplicate key",
        ),
        ('"0.5"', '"0,5"', r"parameters\[0\].feasibleSpace.max: must be a number, not 0,5. Write a decimal point"),
        ('"0.5"', "0,5", r"parameters\[0\].feasibleSpace.5: .* write a decimal point"),
        (": 6", ": 1,000", "spec.maxTrialCount: must be a whole number, not 1,000"),
        (": 6", ": true", "spec.maxTrialCount: must be a whole number, not true"),
        ("  maxTrialCount", "\tmaxTrialCount", "line 8 is not valid YAML.*not tabs"),
        ("apiVersion: ", "apiVersion:\xa0", "no-break space"),
        ("apiVersion", "```yaml\napiVersion", "Markdown fence"),
        ("kind: Experiment", "kind: experiment", "It holds: experiment"),
        ("name: tuning", "name: {{ name }}", "template"),
        ("spec:", "x: " + "[" * 65 + "]" * 65 + "\nspec:", "limit of 64 levels"),
        ("spec:", "x: &x [*x]\nspec:", "limit of 100,000 values"),
        ("spec:", "#" * 2**20 + "\nspec:", "limit of 1 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_what_is_ambiguous_or_too_large_is_refused_by_name(saved, old, new, message):
    with pytest.raises(BadInput, match=message):
        meaning(saved(EXPERIMENT.replace(old, new, 1)))


def test_a_grid_past_the_limit_is_refused_without_being_listed(saved):
    with pytest.raises(BadInput, match="limit of 1,000,000 points"):
        meaning(saved(EXPERIMENT.replace("random", "grid").replace('"0.5"', '"0.5", step: "1e-12"')))


def test_metrics_past_the_limit_are_refused():
    reports = Reports(lambda values: None)
    with reporting_to(reports.file, reports.listener):
        for _ in range(101):
            metrics.report_metrics({f"m{number}": 1 for number in range(1000)})
    with pytest.raises(BadInput, match="1,000 metrics and 100,000 values"):
        reports.close()


@pytest.mark.parametrize("command", [["sweep", "pipeline.py:create"], ["inject"], ["run", "p.py:f", "--args-file"]])
def test_an_alias_bomb_is_refused_under_a_memory_cap(saved, command):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    bomb = saved("\n".join(["l0: &l0 [x]", *levels]))

    def cap():  # Expanded, it has 31 billion values.
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))

    typed = [sys.executable, "-m", "kubeflow_adapter", *command, bomb]
    ended = subprocess.run(typed, cwd=bomb.parent, preexec_fn=cap, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n")) == (2, 1)
    assert "aliases expanded" in ended.stderr


@pytest.mark.parametrize(
    "text",
    [
        VARIABLES,
        "\ufeff" + VARIABLES.replace("\n", "\r\n"),
        "# Notes\n\n" + VARIABLES.replace("two\n", "two  # why\n\n").rstrip(),
        "".join(f"export {line}\n" for line in VARIABLES.splitlines()),
        "A = \"one two\"  \n  EMPTY=''\nURL='http://host/?a=b#c'\nCOST='$HOME'\n",
        VARIABLES.replace("EMPTY=", "EMPTY= # nothing"),
    ],
)
def test_an_env_file_means_the_same(saved, text):
    assert env.parse(files=[saved(text)]) == {"A": "one two", "COST": "$HOME", "EMPTY": "", "URL": "http://host/?a=b#c"}


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("A=1\n\nB: hunter2\n", "utf-8", "line 3 is not NAME=VALUE"),
        ('A="hunter2\n', "utf-8", "line 1 is not NAME=VALUE"),
        ("A=hunter2\n", "utf-16", "Save it as UTF-8"),
        ("A=hunter2é\n", "cp1252", "Save it as UTF-8"),
    ],
)
def test_a_faulty_env_file_is_refused_without_its_values(saved, text, encoding, message):
    with pytest.raises(BadInput, match=message) as refusal:
        env.parse(files=[saved(text, encoding)])
    assert "hunter2" not in str(refusal.value)
