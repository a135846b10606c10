"""Working in the report: choosing, comparing, finding, and doing so by keyboard, on a phone and on paper."""

import os
import re
import subprocess
import sys

import pytest

from kubeflow_adapter import Lineage
from tests.support import browser, plain, sweeps
from tests.support.plain import PLAIN

pytestmark = [pytest.mark.thorough, pytest.mark.xdist_group("report")]

RATE = "Trainer.custom_config.optimizer_settings.rate"


@pytest.fixture(scope="module", autouse=True)
def one_browser():
    with browser.chromium():
        yield


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    recorder = sweeps.mixed(tmp_path_factory.mktemp("report"), 80)
    return recorder.report(), Lineage(recorder.store).trials("e")


@pytest.fixture
def report(recorded):
    return recorded[0]


@pytest.fixture
def sweep(recorded):
    return recorded[1]


def row(page, name):
    return page.locator("#trials tbody tr").filter(has=page.get_by_text(re.compile(rf"^{name}( ★)?$")))


def chosen(page):
    """The names of the chosen trials, once it is checked that every part of the page has the same ones."""
    names = browser.texts(page, "#chosen h2")
    assert browser.texts(page, "#curves .names span") == names
    assert sorted(name.removesuffix(" ★") for name in browser.texts(page, "#trials tr:has(:checked) th")) == sorted(
        names
    )
    assert page.locator("#choice :checked").text_content().removesuffix(" (best)") == names[0]
    return names


def listed(page):
    return {name.removesuffix(" ★") for name in browser.texts(page, "#trials tbody tr:not([hidden]) th")}


@pytest.mark.parametrize(("width", "other_width"), [(1280, 390), (390, 1280)])
def test_plots_keep_their_height_and_nothing_overlaps_through_choices_and_a_resize(report, sweep, width, other_width):
    states = {trial.state: trial.name for trial in sweep.trials}
    with browser.opened(report, width) as page:
        first = browser.heights(page)
        assert (min(first) > 200, browser.overlaps(page)) == (True, [])
        for state in ("early_stopped", "running", "failed"):
            row(page, states[state]).locator("td").first.click()
            assert (chosen(page), browser.heights(page), browser.overlaps(page)) == ([states[state]], first, [])
            headline = page.locator("#chosen h2").bounding_box()
            assert 0 <= headline["y"] <= 900 - headline["height"]
        assert "the loss is NaN" in page.inner_text("#facts")
        page.set_viewport_size({"width": other_width, "height": 900})
        page.evaluate("Promise.all([...document.querySelectorAll('.plot')].map(Plotly.Plots.resize)).then(() => 0)")
        assert (browser.heights(page), browser.overlaps(page)) == (first, [])
        assert {name.text_content() for name in page.locator("#parallel .annotation-text").all()} >= {
            RATE,
            "units",
            "score",
        }


def test_a_link_opens_on_two_trials_and_back_undoes_each_choice(report, sweep):
    first, second, third = (trial for trial in sweep.ranked()[1:4])
    with browser.opened(report, address=f"#trial={first.name}&trial={second.name}&trial=gone") as page:
        assert chosen(page) == [first.name, second.name]
        assert "no trial gone" in page.inner_text("#remark")
        assert browser.texts(page, "#comparison tr:has(th:text-is('units')) td") == [
            str(t.parameters["units"]) for t in (first, second)
        ]
        assert len({line.get_attribute("stroke") for line in page.locator("#curves .overlay polyline").all()}) == 2

        row(page, third.name).locator("input").click()
        page.click(f"[aria-label='Remove {first.name}']")
        page.select_option("#choice", index=0)
        for names in ([sweep.best], [second.name, third.name], [first.name, second.name, third.name]):
            assert chosen(page) == names
            page.go_back()
        assert chosen(page) == [first.name, second.name]
        page.go_forward()
        page.reload()
        assert chosen(page) == [first.name, second.name, third.name]


def test_each_form_of_the_filter(report, sweep):
    def size(trial):
        return trial.metrics.get("size_mb", float("nan"))

    forms = {
        "size_mb<5": lambda t: size(t) < 5,
        "size_mb >= 2, size_mb <= 3": lambda t: 2 <= size(t) <= 3,
        "optimizer=sgd": lambda t: t.parameters["optimizer"] == "sgd",
        'Optimizer != "SGD" and units==64.0': lambda t: (
            t.parameters["optimizer"] != "sgd" and t.parameters["units"] == 64
        ),
        "optimizer='sgd' size_mb≤5": lambda t: t.parameters["optimizer"] == "sgd" and size(t) <= 5,
        "rate>1e-2": lambda t: t.parameters[RATE] > 0.01,
        "state=early_stopped": lambda t: t.state == "early_stopped",
        "running": lambda t: t.state == "running",
        "nan adam": lambda t: t.state == "failed" and t.parameters["optimizer"] == "adam",
    }
    with browser.opened(report) as page:
        for text, matches in forms.items():
            page.fill("#filter", text)
            expected = {trial.name for trial in sweep.trials if matches(trial)}
            assert (listed(page), page.inner_text("#not-understood"), bool(expected)) == (expected, "", True), text
        for text, words in {
            "size<5": "there is no size",
            "units<big": "big is no number",
            "units=>1": "none of",
            "units<": "needs",
            "units=64MB": "64MB is no number",
            "or": "every term",
            "optimizer<3": "no numbers",
        }.items():
            page.fill("#filter", f"running {text}")
            assert (words in page.inner_text("#not-understood"), listed(page)) == (True, {"e-79"}), text

        page.click("header button.failed")
        failed = {trial.name for trial in sweep.trials if trial.state == "failed"}
        assert listed(page) == failed
        assert page.locator("#by-parameter .plot").first.locator(".xy2 .point").count() == len(failed)
        page.go_back()
        assert (page.input_value("#filter"), listed(page)) == ("running optimizer<3", {"e-79"})
        page.fill("#filter", "running optimizer:sgd")
        assert (page.inner_text("#not-understood"), listed(page)) == ("No trial matches “optimizer:sgd”.", set())


def test_the_trade_off_has_the_pareto_front_and_the_constraint(report, sweep):
    points = [(t.metrics["size_mb"], t.metrics["score"]) for t in sweep.trials if t.state == "succeeded"]
    with browser.opened(report) as page:
        for better, sign in (("less is better", -1), ("more is better", 1)):
            page.select_option("#better", label=better)
            front = page.evaluate("document.querySelector('#trade-off .plot').data[0]")
            unbeaten = {(x, y) for x, y in points if not any(sign * u > sign * x and v >= y for u, v in points)}
            assert set(zip(front["x"], front["y"], strict=True)) == unbeaten
        assert "at most 5" in browser.texts(page, "#trade-off .legendtext")
        best = page.evaluate("document.querySelector('#over-compute .plot').data[0].y")
        assert (best == sorted(best), best[-1]) == (True, sweep.best_trial.metrics["score"])


def test_the_keyboard_chooses_compares_and_zooms_and_its_focus_is_never_hidden(report, sweep):
    is_on_top = """() => {
        const part = document.activeElement.cells?.[0] ?? document.activeElement, box = part.getBoundingClientRect();
        const x = box.left + Math.min(box.width / 2, 20), middle = box.top + box.height / 2;
        return [middle, Math.min(middle, box.top + 20)].some((y) => part.contains(document.elementFromPoint(x, y)));
    }"""
    ranked = [trial.name for trial in sweep.ranked()]
    with browser.opened(report, 390) as page:
        page.focus("#trials tbody tr")
        for key in ["ArrowDown"] * 15 + ["Enter"] + ["ArrowUp"] * 14 + [" "] + ["Shift+Tab"] * 10 + ["Tab"] * 30:
            page.keyboard.press(key)
            assert page.evaluate(is_on_top), page.evaluate("document.activeElement.outerHTML")[:200]
        assert chosen(page) == [ranked[15], ranked[1]]

        plot = page.locator("#by-parameter .plot").first
        lowest = min(sweep.trials, key=lambda trial: trial.parameters[RATE])
        plot.press("ArrowRight")
        assert f"units = {lowest.parameters['units']}" in plot.locator(".hovertext").text_content()
        plot.press("Enter")
        assert chosen(page) == [lowest.name]
        seen = set()
        for key in "0++++0":
            plot.press(key)
            ticks = tuple(browser.texts(plot, ".xtick"))
            assert all(re.fullmatch(r"[\d.]+e[\u2212+]\d", tick) for tick in ticks), ticks
            seen.add(ticks)
        assert len(seen) >= 4


def test_on_a_phone_a_swipe_over_a_plot_scrolls_and_the_table_keeps_name_and_objective_in_view(report):
    with browser.opened(report, 390, has_touch=True, is_mobile=True) as page:
        page.evaluate("document.querySelector('.scroll').scrollLeft = 10000")
        cells = [
            cell.bounding_box() for cell in page.locator("#trials tbody tr:first-child > :nth-child(-n + 2)").all()
        ]
        assert all(0 <= cell["x"] <= 390 - cell["width"] for cell in cells)

        page.locator("#over-time .point").last.tap(force=True)
        assert page.inner_text("#over-time .hovertext").startswith(f"{chosen(page)[0]}, ")

        page.evaluate("document.querySelector('#over-time').scrollIntoView()")
        before, touch = page.evaluate("scrollY"), page.context.new_cdp_session(page)
        for kind, heights in (
            ("touchStart", [300]),
            *(("touchMove", [y]) for y in range(280, 120, -20)),
            ("touchEnd", []),
        ):
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": 200, "y": y} for y in heights]})
        page.wait_for_function(f"() => scrollY > {before} + 100")


def test_the_table_prints_whole(report):
    with browser.opened(report, 720) as page:
        page.emulate_media(media="print")
        hidden = page.locator(".scroll").evaluate(
            "(s) => [s.scrollHeight - s.clientHeight, s.scrollWidth - s.clientWidth]"
        )
        assert hidden == [0, 0]
        page.emulate_media(media="screen")


def test_the_graph_tells_computed_from_reused_and_a_trials_command_works_from_any_folder(light, tmp_path):
    toy = plain.with_toy(light)
    toy.experiment(parallelTrialCount=1)
    first, second, *_, last = toy.sweep(pipeline=PLAIN).json["trials"]
    toy.cli("report", "tuning", "-o", "report.html")
    with browser.opened(toy / "report.html", address=f"#trial={last['name']}") as page:
        assert (page.locator(".box.computed").count(), page.locator(".box.reused").count()) == (1, 3)
        command = page.inner_text("#facts .command")
        assert all(os.path.isabs(path) for path in browser.texts(page, "#facts dd")[1:])
        page.locator(".box.reused").first.click()
        assert browser.texts(page, "#chosen h2") == [first["name"]]
        page.select_option("#compare", label=second["name"])
        assert page.inner_text("#parting") == "They first differ at train."
    subprocess.run(
        ["sh", "-c", command.replace("kubeflow-adapter promote", f"{sys.executable} -m kubeflow_adapter promote")],
        cwd=tmp_path,
        check=True,
    )
    assert float((toy / "served").read_text()) == last["metrics"]["score"]
