"""What the report says of today's values, of noise and of failures. None of this needs a browser."""

import html
import json
import re
import subprocess
import threading
from dataclasses import asdict

import pytest

from kubeflow_adapter import Lineage
from kubeflow_adapter.render import log_ends
from kubeflow_adapter.render.timeline import timeline
from kubeflow_adapter.results import Challenger, Confirmation, Step, Sweep, Trial
from kubeflow_adapter.store import notes
from tests.render.recording import Recorder, note

BETTER = Confirmation("better", "b", [Challenger("b", 1, 0.5, 1.5, 2)], "Confirmed: b is better.", 1, 3)
NOT_SHOWN = Confirmation("not_shown_better", None, [], "Not shown to be better: it could be noise.")


def first_screen(recorder):
    (section,) = re.findall(r'<section id="best".*?</section>', Lineage(recorder.store).report("e"), re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", section)).split())


@pytest.fixture
def recorder(tmp_path):
    made = Recorder(tmp_path, "loss", type="minimize", constraints={"size": [None, 5]})
    for name, rate, loss, size in (("a", 1, 0.25, 1), ("b", 2, 0.75, 1), ("tied", 3, 0.25, 1), ("large", 4, 0.125, 9)):
        made.trial(name, {"rate": rate}, loss, others={"size": size})
    made.trial("broken", {"rate": 5}, error="no")
    made.trial("stopped", {"rate": 6}, 0.01, error="it was stopped", state="early_stopped")
    return made


def test_it_says_where_todays_values_stand_and_that_nothing_was_repeated(recorder):
    assert "Not known to beat today's values: the store has no record" in first_screen(recorder)
    for today, words in (
        ({"rate": "2"}, "beats today's values by 0.5 in loss: 0.25 against 0.75 (b). Not confirmed, so any lead could"),
        ({"rate": "1"}, "No trial beats today's values: the best one, a, has them. Not confirmed"),
        ({"rate": "3"}, "ties with today's values in loss"),
        ({"rate": "4"}, "trails today's values by 0.125 in loss: 0.25 against 0.125 (large). But they miss"),
        ({"rate": "5"}, "Not known to beat today's values: their trial, broken, failed."),
        ({"rate": "6"}, "their trial, stopped, was stopped early."),
        ({"rate": "7"}, "Not known to beat today's values: no trial has tried them (rate=7)."),
        ({"depth": "7"}, "the pipeline has none for rate."),
    ):
        note(recorder, notes.todays_values, today)
        said = first_screen(recorder)
        assert words in said and "could be noise" in said


def test_it_follows_confirm_from_the_search_to_its_verdict(recorder):
    note(recorder, notes.todays_values, {"rate": "2"})
    for stage, ending, words in (
        ({"due": 0, "has_begun": False}, "", "could be noise. The repeats on fresh seeds follow the search."),
        ({"due": 0, "has_begun": True}, "", "could be noise. The repeats on fresh seeds are still running"),
        ({"due": 0, "has_begun": True}, "it reached its time limit", "The sweep ended before its repeats did."),
        ({"result": asdict(NOT_SHOWN)}, "", f"Best trial 0.25 loss in the search a {NOT_SHOWN.explanation} rate"),
        ({"result": asdict(BETTER)}, "", "b is better. That is unlikely to be noise"),
    ):
        note(recorder, notes.confirmation, stage)
        note(recorder, notes.ending, ending)
        assert words in first_screen(recorder)
    assert first_screen(recorder).startswith("Confirmed winner 0.75")
    assert "a had the best score in the search" in first_screen(recorder)


def test_a_running_trial_has_no_error_and_no_best_trial_beats_nothing(tmp_path):
    recorder = Recorder(tmp_path, constraints={"size": [None, 5]})
    recorder.trial("large", {"rate": 1}, 1, others={"size": 9})
    assert "No trial meets the constraints. So none is shown to beat today's values." in first_screen(recorder)
    with recorder.running("going", {"rate": 2}):
        page = Lineage(recorder.store).report("e")
        assert "the sweep is still running" in first_screen(recorder)
    assert "or it died" not in page and "2 steps (1 computed, 1 running)" in page


def test_the_promote_command_is_refused_by_a_shell_that_lacks_its_secret(recorder):
    note(recorder, notes.setup, {"pipeline": "p.py", "env_digests": {"TOKEN": "0"}})
    command = "echo " + first_screen(recorder).partition("Promote it ")[2]
    assert subprocess.check_output(["/bin/sh", "-c", command], env={"TOKEN": "a b"}).endswith(b"--env TOKEN=a b\n")
    assert b"TOKEN" in subprocess.run(["/bin/sh", "-c", command], env={}, capture_output=True).stderr


def test_a_logs_end_has_what_the_step_printed_and_not_our_frames(tmp_path):
    ours = '  File "/lib/kubeflow_adapter/runtime/step.py", line 1, in run\n    call()\n    ^^^^^^\n' * 30
    own = '  File "train.py", line 3, in train\nValueError: no'
    (tmp_path / "log").write_text(f"early\n{'x' * 9000}\n\x1b[31mlast\x1b[0m\x07 mysql://me:hunter22@db\n{ours}{own}\n")
    (end,) = log_ends.LogEnds().of([Trial("a", "failed", log=str(tmp_path / "log"))]).values()
    assert end.endswith(f"x\nlast\\x07 mysql://me:<password>@db\n  [frames of the runner]\n{own}")
    assert end.startswith("early") and len(end) < 600


def test_a_thousand_logs_each_keep_their_end_within_a_bound(tmp_path):
    (tmp_path / "log").write_text(("<😀>" * 100 + "\n") * 20 + "the end\n")
    ends = log_ends.LogEnds().of([Trial(str(n), "failed", log=str(tmp_path / "log"), ended=1) for n in range(1000)])
    assert all(end.endswith("the end") for end in ends.values())
    assert len(json.dumps(list(ends.values())).replace("<", "\\u003c").replace(">", "\\u003e")) < 1_600_000


def test_a_bucket_that_is_away_does_not_hold_the_report_up(monkeypatch):
    is_back = threading.Event()
    monkeypatch.setattr(log_ends, "last_lines", lambda *_: is_back.wait(30) and "late")
    monkeypatch.setattr(log_ends, "_SECONDS_TO_READ", 0.05)
    assert log_ends.LogEnds().of([Trial("a", "failed", log="s3://bucket/log")]) == {"a": ""}
    is_back.set()


def test_the_timeline_has_only_waits_that_a_reader_would_notice():
    steps = [Step("a", "executed", started=1, waited=0.004, ended=3), Step("b", "reused", started=3, waited=2, ended=5)]
    (figure,) = timeline(Sweep("e", None, [Trial("t", "succeeded", started=1)]), [steps])
    said = {text for trace in figure["data"] for text in trace["text"] if text}
    assert said == {"a: computed, 2.0 s", "b: waited, 2.0 s", "b: reused"}
