"""The example that downloads, shells out and trains."""

import pytest


@pytest.mark.thorough
def test_a_second_sweep_only_fetches_until_something_changes(light, service):
    light.cli("init", ".", "--example", "wine")
    service.text = (light / "data/wine.csv").read_text()

    def sweep(**variables):
        swept = light.cli(
            "sweep",
            "pipeline.py",
            "experiment.yaml",
            "--param",
            f"url={service.url}",
            "--restart",
            "--json",
            **variables,
        )
        assert max(trial["metrics"]["accuracy"] for trial in swept.json["trials"]) > 0.9
        return [swept.err.count(f" {task}: computed") for task in ("download", "prepare", "train")]

    assert [sweep(), sweep(), service.requests] == [[1, 1, 4], [1, 0, 0], 2]
    assert sweep(HOLD_OUT_EVERY="3") == [1, 1, 0]
    service.text = service.text.replace("14.23", "14.32")
    assert sweep() == [1, 1, 4]
