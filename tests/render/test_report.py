"""The report at its edges, and users' text in every form that we write."""

import csv
import io
import itertools
import math
import re
import subprocess
from xml.etree import ElementTree

import pytest

from kubeflow_adapter import Lineage
from kubeflow_adapter.experiment.objective import Objective
from kubeflow_adapter.render.figures import Figures
from kubeflow_adapter.results import Sweep, Trial
from tests.support import browser, servers, sweeps
from tests.support.sweeps import Recorder

pytestmark = pytest.mark.thorough

TAG, QUOTES, FORMULA = "</script><img src=x>", '"]; a --> b["\\N &lt; `x` %{y}', "=HYPERLINK(1)"


@pytest.fixture(scope="module", autouse=True)
def one_browser():
    with browser.chromium():
        yield


@pytest.fixture
def hostile(tmp_path):
    recorder = Recorder(tmp_path, TAG, tmp_path / "store.sqlite")
    for number in range(4):
        recorder.trial(f"{TAG}{number}", {TAG: [TAG, FORMULA][number // 2]}, -9, -number, step=TAG + QUOTES)
    recorder.trial(FORMULA, {TAG: "-1+1"}, error=f"\x1b[2J{TAG}")
    return recorder


def test_with_no_trial_and_with_only_failures_it_says_so(tmp_path):
    recorder = Recorder(tmp_path)
    with browser.opened(recorder.report()) as page:
        assert "no trials yet" in page.inner_text("#best")
    recorder.trial("a", {"rate": 1}, error="out of memory")
    recorder.trial("b", {"rate": 2}, math.nan, math.inf, error="out of memory")
    with browser.opened(recorder.report(), 390) as page:
        assert page.inner_text("#best").count("ValueError: out of memory") >= 1
        assert browser.drawn(page) == {"timeline", "by-parameter", "parallel"}
        assert page.locator(".box.failed").count() == 2


def test_states_differ_in_word_and_shape_and_missing_results_sort_last(tmp_path):
    recorder = Recorder(tmp_path)
    recorder.trial("done", {"rate": 1}, 10)
    recorder.trial("broken", {"rate": 2}, error="no")
    recorder.trial("stopped", {"rate": 3}, 9, state="early_stopped")
    recorder.trial("going", {"rate": 4}, 1e200, state="running")
    with browser.opened(recorder.report()) as page:
        assert sorted(browser.texts(page, ".state")) == ["■ early stopped", "▶ running", "✓ succeeded", "✕ failed"]
        assert browser.sorted_by(page, "score") == ["1e+200", "10", "9", "–"]
        assert browser.sorted_by(page, "score") == ["9", "10", "1e+200", "–"]
        page.locator("#by-parameter .scatterlayer .trace").nth(1).locator(".point").click(force=True)
        assert page.locator("#choice :checked").inner_text() == "stopped"
        assert "kubectl logs stopped" in page.inner_text("#facts")


def test_a_thousand_trials_draw_and_stay_under_ten_megabytes(tmp_path):
    path = sweeps.mixed(tmp_path, 1000).report()
    with browser.opened(path) as page:
        assert browser.drawn(page) == browser.PLOTS
        page.select_option("#choice", label="e-500")
        assert browser.texts(page, "#trials tr.lit th") == ["e-500"]
    assert path.stat().st_size < 10**7


def test_a_step_that_was_stopped_early_is_not_shown_as_a_failure(tmp_path):
    recorder = Recorder(tmp_path)
    recorder.trial("done", {"rate": 1}, 123456, 123457, 123461)
    recorder.trial("stopped", {"rate": 2}, 123450, error="ASHA stopped it", state="early_stopped")
    with browser.opened(recorder.report()) as page:
        assert (browser.texts(page, ".box.stopped"), page.locator(".box.failed").count()) == (["■ stopped"], 0)
        assert browser.texts(page, "#timeline .legendtext") == ["computed", "stopped early"]
        page.select_option("#choice", label="stopped")
        assert browser.texts(page, "#steps td")[1] == "early stopped"
        assert page.locator("#curves .point").count() == 1  # Its curve is one report long.
        assert page.evaluate("document.querySelector('#curves .plot').data[0].y") == [123456, 123457, 123461, None]


def sweep_of(rows):
    trials = [Trial(str(n), "succeeded", given, {"score": score}) for n, (given, score) in enumerate(rows)]
    return Sweep("e", None, trials, Objective("score"))


def test_parallel_coordinates_invent_no_value_and_tell_close_ones_apart():
    rows = [({"momentum": 0.1, "kind": "sgd"}, 0.9996), ({"momentum": 0.9, "kind": "sgd"}, 0.9999)]
    (figure,) = Figures(sweep_of([*rows, ({"kind": "adam"}, 0.9997)]), "score").parallel()
    labels = {(note["x"], note["y"]): note["text"] for note in figure["layout"]["annotations"] if "font" in note}
    (adam,) = (trace for trace in figure["data"] if 2 in trace["customdata"])
    assert [labels.get(point) for point in zip(adam["x"][:2], adam["y"], strict=False)] == ["not set", "adam"]
    assert (labels[0, 2], labels[1, 2]) == ("0.9996", "0.9999")


def test_the_labels_of_a_parameters_axis_do_not_collide(tmp_path):
    recorder = Recorder(tmp_path)
    rates, momenta = (0.00012, 0.00019, 0.00045, 0.00223, 0.0254), (0.255, 0.696, 0.893, 0.901, 0.939)
    for number, (rate, momentum) in enumerate(zip(rates, momenta, strict=True)):
        recorder.trial(f"e-{number}", {"rate": rate, "momentum": momentum}, number)
    with browser.opened(recorder.report(), 1280) as page:
        for plot in page.locator("#by-parameter .plot").all():
            boxes = [tick.bounding_box() for tick in plot.locator(".xtick").all()]
            assert len(boxes) > 1
            assert all(left["x"] + left["width"] <= right["x"] for left, right in itertools.pairwise(boxes))


def test_without_an_objective_no_trial_is_drawn_as_better():
    trials = [Trial(str(n), "succeeded", {"rate": n}, {"loss": loss}) for n, loss in enumerate((0.9, 0.5, 0.1))]
    figures = Figures(Sweep("e", None, trials), "loss")
    assert [trace["name"] for trace in figures.over_time()[0]["data"]] == ["succeeded"]
    assert len({trace["line"]["color"] for trace in figures.parallel()[0]["data"]}) == 1


def test_a_constant_is_no_curve(tmp_path):
    recorder = Recorder(tmp_path)
    for number in range(2):
        recorder.trial(f"e-{number}", {"rate": number}, 1, 2, 3, others={"size_mb": number})
    with browser.opened(recorder.report()) as page:
        assert browser.texts(page, "#curves .ytitle") == ["score"]


def test_text_stays_text_in_the_page(hostile):
    for number in range(12):  # Enough to show importance.
        hostile.trial(f"more-{number}", {TAG: [TAG, FORMULA][number % 2]}, -0.5 - number % 2 * 2, step=TAG + QUOTES)
    with browser.opened(hostile.report()) as page:
        assert browser.drawn(page) == browser.PLOTS
        assert page.locator("img").count() == 0
        assert page.locator("#over-time .ytitle").text_content() == TAG
        assert TAG in page.locator("#by-parameter .xtick").all_text_contents()
        assert browser.texts(page, "#trials thead th").count(TAG) == 2
        assert browser.texts(page, "#steps td")[0] == TAG + QUOTES


def test_no_cell_of_the_csv_is_a_formula_and_numbers_stay_numbers(hostile):
    rows = list(csv.DictReader(io.StringIO(Lineage(hostile.store).trials("e").to_csv())))
    assert [row[f"parameters.{TAG}"] for row in rows] == [TAG] * 2 + [f"'{FORMULA}"] * 2 + ["'-1+1"]
    assert [row[f"metrics.{TAG}"] for row in rows] == ["0.0", "-1.0", "-2.0", "-3.0", ""]
    assert rows[-1]["name"] == f"'{FORMULA}"


def test_graphviz_draws_the_text_as_it_is(hostile):
    written = Lineage(hostile.store).trace(f"/models/{TAG}0").to_dot()
    drawing = ElementTree.fromstring(subprocess.check_output([servers.program("dot"), "-Tsvg"], input=written.encode()))
    kinds = [group.get("class") for group in drawing.findall(".//{*}g")]
    assert (kinds.count("node"), kinds.count("edge")) == (3, 2)
    assert [text.text for text in drawing.findall(".//{*}text")].count(TAG + QUOTES) == 2


def test_mermaid_labels_hold_only_plain_characters_and_entities(hostile):
    lines = Lineage(hostile.store).trace(f"/models/{TAG}0").to_mermaid().splitlines()
    label = re.fullmatch(r'  step\d+\["([\w ./,=#;-]+)<br>[\w ./,=#;-]+"\]', lines[2])[1]
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == TAG + QUOTES
    assert len(lines) == 6


def test_no_answer_moves_the_cursor(hostile, empty):
    for question in (["trials", "e"], ["why", FORMULA, "train"], ["trials", "e", "--csv"]):
        printed = empty.cli(*question, "--store", hostile.folder / "store.sqlite").out
        assert "\\x1b[2J" in printed
        assert "\x1b" not in printed
