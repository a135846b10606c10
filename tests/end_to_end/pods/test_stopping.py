"""`stop`, `logs -f`, and a shared step that fails, under both schedulers. The user has only our role."""

import pytest
import yaml

from tests.end_to_end.pods import project
from tests.end_to_end.pods.kubectl import until
from tests.support.katib import TRIAL
from tests.support.workspace import choices, experiment


@pytest.fixture(params=["kubernetes", pytest.param("katib", marks=pytest.mark.upstream)])
def options(request, team):
    if request.param == "katib":
        request.getfixturevalue("katib")
    team.provision()
    return "--scheduler", request.param, "--trial-kind", "job"


def write_experiment(team, **spec):
    written = experiment(choices("rate", 1, 2, 3), maxTrialCount=3, maxFailedTrialCount=1, **spec)
    team.folder.write("experiment.yaml", yaml.safe_dump(written))


def states(team):
    return {trial["name"]: trial["state"] for trial in team.cli("trials", "tuning", "--json").json["trials"]}


def training(team, other_than=None):
    """The name of a trial that has come to its last step."""

    def found():
        for pod in team.admin.items("pods", f"--selector={TRIAL}", "--field-selector=status.phase=Running"):
            name, log = pod["metadata"]["labels"][TRIAL], team.admin("logs", pod["metadata"]["name"], check=False)
            if name != other_than and "training at" in log:
                return name
        return None

    return until(found)


def test_a_trial_is_stopped_for_good_and_the_sweep_until_it_is_submitted_again(team, options):
    write_experiment(team, parallelTrialCount=1)
    command = (project.PACED, "experiment.yaml", *options, "--param", "seconds=600")
    waiting = team.submit(*command)
    first = training(team)
    assert f"Stopped {first}." in team.cli("stop", "tuning", "--trial", first).out
    second = training(team, other_than=first)
    assert "Stopped tuning." in team.cli("stop", "tuning").out
    assert "Ended because it was stopped" in waiting.wait(0).out
    assert not team.admin.items("pods", f"--selector={TRIAL}", "--field-selector=status.phase=Running")
    assert states(team) == {first: "early_stopped", second: "early_stopped"}

    team.shell("touch go")
    team.submit(*command).wait(0)
    found = states(team)
    assert (found.pop(first), found.pop(second), *found.values()) == ("early_stopped", "succeeded", "succeeded")
    assert "is not running" in team.cli("stop", "tuning", status=2).err


def test_a_sweep_is_stopped_before_it_has_stored_anything(team, options):
    write_experiment(team, parallelTrialCount=2)
    command = (project.PACED, "experiment.yaml", *options, "--param", "seconds=600")
    team.run_printed(team.cli("submit", *command, "--image", team.image).err, "To stop it, run: ")
    assert not team.admin.items("pods", f"--selector={TRIAL}", "--field-selector=status.phase=Running")
    if "katib" in options:
        assert "because it had another set of options" in team.submit(*command[:-2]).wait(2).err
    team.shell("touch go")
    team.submit(*command).wait(0)
    assert list(states(team).values()) == ["succeeded"] * 3


def test_a_shared_step_that_fails_ends_the_sweep_after_one_try(team, options):
    write_experiment(team, parallelTrialCount=3)
    command = (project.PACED, "experiment.yaml", *options)
    team.shell("touch down tries && chmod a+w tries")
    failed = team.submit(*command).wait(1)
    assert (failed.out + failed.err).count("ConnectionError: the data is away") == 1
    assert "prepare, which all trials share, failed" in failed.err
    until(lambda: not team.admin.items("pods", f"--selector={TRIAL}", "--field-selector=status.phase=Running"))
    assert team.shell("cat tries").split() == ["prepare"]

    team.shell("rm down")
    team.submit(*command).wait(0)
    assert list(states(team).values()) == ["succeeded"] * 3


def test_a_step_is_followed_in_its_pod_and_read_once_that_is_gone(team, options):
    write_experiment(team, parallelTrialCount=1)
    waiting = team.submit(project.PACED, "experiment.yaml", *options, "--param", "seconds=600")
    first = training(team)
    follower = team.folder.start("logs", first, "train", "-f", *team.here)
    until(lambda: "training at" in follower.out)
    assert "Running logs" not in (asked := team.cli("logs", first, "train")).err
    team.cli("stop", "tuning", "--trial", first)
    assert follower.wait(0).out.startswith(asked.out) and "reading the rows" not in asked.out
    training(team, other_than=first)
    team.cli("stop", "tuning")
    waiting.wait(0)
    until(lambda: not team.admin.items("pods", f"--selector={TRIAL}", "--field-selector=status.phase=Running"))
    assert team.cli("logs", first, "train").out.startswith(asked.out)
