"""A TFX pipeline through the weeks after its first sweep: continued, promoted, retrained, rolled back and cleaned."""

import pytest

PIPELINE = "pipeline.py:create_pipeline"


@pytest.mark.thorough
def test_a_sweep_is_continued_promoted_retrained_and_rolled_back(empty):
    empty.cli("init", ".", "--example", "tiny")
    empty.cli("sweep", PIPELINE, "experiment.yaml")
    empty.edit("experiment.yaml", '"3", "10"', '"10"')
    empty.edit("experiment.yaml", '"0.01", "0.05", "0.2"', '"0.2", "0.3", "0.25"')
    empty.edit("experiment.yaml", "maxTrialCount: 6", "maxTrialCount: 7")
    empty.cli("sweep", PIPELINE, "experiment.yaml", "--continue")
    empty.edit("pipeline.py", "range(10)", "range(40)")
    empty.edit("experiment.yaml", "maxTrialCount: 7", "maxTrialCount: 8")
    empty.cli("sweep", PIPELINE, "experiment.yaml", "--continue")
    assert [trial.earlier_code for trial in empty.lineage.trials("tiny@local-1").trials] == [True] * 7 + [False]

    empty.cli("promote", PIPELINE, "tiny")
    empty.write("span-2/points.csv", "".join((empty / "data/points.csv").read_text().splitlines(keepends=True)[:9]))
    empty.cli("run", PIPELINE, "--best-of", "tiny", "--arg", "data=span-2")
    assert "Tuned by the sweep tiny" in empty.cli("trace", "serving").out

    empty.cli("rollback", PIPELINE)
    assert "Rolled back by" in empty.cli("trace", "serving").out
    empty.cli("gc")
    assert "Freed " in empty.cli("gc", "--keep-best", "1", "--yes").out
    tuned, retrained, restored = (file.read_text() for file in sorted(empty.folder.glob("serving/*/line.json")))
    assert tuned == restored != retrained
