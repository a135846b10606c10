"""Factories whose arguments are searched, and factories that differ at each load."""

import pytest

from tests.support.workspace import TOY, choices

PIPELINE = """
    import tempfile, time, uuid

    @component
    def Prepare(rows: OutputArtifact[Examples], source: Parameter[str]):
        with open("prepared.log", "a") as log:
            log.write("once ")

    @component
    def Fit(rows: InputArtifact[Examples], model: OutputArtifact[Model], rate: Parameter[float]):
        Path(model.uri, "Format-Serving").mkdir()
        report_metrics({{"score": rate}})

    def create(rate: float = 0.5, unused: int = 1):
        prepare = {prepare}
        fit = Fit(rows=prepare.outputs["rows"], rate={rate})
        serving = tfx.proto.PushDestination(filesystem={{"base_directory": os.path.abspath("serving")}})
        steps = [prepare, fit, tfx.components.Pusher(model=fit.outputs["model"], push_destination=serving)]
        return tfx.dsl.Pipeline({name}, {root}, components=steps, enable_cache=True)
"""


def write(workspace, searched="Fit.rate", name="'p'", root="''", prepare="Prepare(source='a')", rate="rate * 2"):
    workspace.pipeline(PIPELINE.format(name=name, root=root, prepare=prepare, rate=rate))
    workspace.experiment(choices(searched, 1, 2))


def scores(result):
    return sorted(trial["metrics"]["score"] for trial in result.json["trials"])


def test_an_argument_is_searched_and_the_winners_value_is_promoted(empty):
    write(empty, searched="rate")
    preview = empty.sweep("--dry-run").json
    assert (preview["shared"], preview["per_trial"]) == (["Prepare"], {"Fit": ["rate"]})
    assert scores(empty.sweep()) == [2, 4]
    assert (empty / "prepared.log").read_text() == "once "
    assert empty.promote().steps["Fit"]["metrics"] == {"score": ["4.0"]}


def test_a_runtime_parameter_wins_over_an_argument_of_its_name(empty):
    write(empty, searched="rate", rate="RuntimeParameter('rate', default=rate, ptype=float) if rate == 0.5 else 0.0")
    assert scores(empty.sweep()) == [1, 2]


def test_an_argument_that_changes_no_step_is_refused(empty):
    write(empty, searched="unused")
    assert "every trial would be the same" in empty.refusal("sweep", TOY, "experiment.yaml")


@pytest.mark.parametrize(
    ("varying", "named"),
    [
        ({"name": "time.strftime('p-%Y%m%d')"}, "the pipeline's name"),
        ({"root": "f'outputs/{time.time()}'"}, "the pipeline's root"),
        ({"prepare": "Prepare(source=uuid.uuid4().hex)"}, "Prepare.source"),
    ],
    ids=["the date", "the clock", "a uuid"],
)
@pytest.mark.thorough
def test_a_value_that_differs_at_each_load_is_pinned_also_on_resuming(empty, varying, named):
    write(empty, **varying)
    empty.experiment(choices("Fit.rate", 1, 2), maxTrialCount=1)
    assert f"{named} differs at each load" in empty.sweep().err
    empty.experiment(choices("Fit.rate", 1, 2), maxTrialCount=2)
    assert scores(empty.sweep()) == [1, 2]
    assert empty.promote().computed == {"Pusher"}
    assert (empty / "prepared.log").read_text() == "once "


def test_a_step_that_cannot_be_pinned_is_refused_with_what_differs(empty):
    write(empty, prepare="Prepare(source='a')")
    empty.edit("pipeline.py", 'log.write("once ")', "log.write(STAMP)")
    empty.edit("pipeline.py", "def create", "STAMP = uuid.uuid4().hex\ndef create")
    message = empty.refusal("sweep", TOY, "experiment.yaml")
    assert "Prepare differs each time that the pipeline loads" in message
    assert "STAMP" in message
