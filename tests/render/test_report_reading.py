"""One small sweep that minimises, read by mouse and by keyboard, on a wide screen and on the narrowest."""

import itertools

import pytest

from kubeflow_adapter.lineage import trials
from kubeflow_adapter.store import Outcome, notes
from tests.render.recording import Recorder, fail, note
from tests.support import browser

pytestmark = [pytest.mark.thorough, pytest.mark.xdist_group("reading")]

LOG = "</script><img src=x>\n  the last line"
LAYERS = ("64", "64,32", "[8, 4]")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    recorder = Recorder(tmp_path_factory.mktemp("reading"), "loss", type="minimize")
    for n in range(9):
        given = {"rate": 1.3 * 10 ** (-n / 1.5), "depth": n, "units": 250 * n, "layers": LAYERS[n % 3]}
        recorder.trial(f"digits-abcdefg{n}", given, 10 ** (n / 2 - 3), state="succeeded", others={"accuracy": 9 - n})
        with recorder.store.editing(trials.find_trial(recorder.store, f"digits-abcdefg{n}")) as trial:
            trial.outcome = Outcome(saved_seconds=n * 20, ended=trial.outcome.ended)
    fail(recorder, "broken", {"depth": 20}, "x" * 130 + " out of memory, at 1,024 rows", LOG)
    fail(recorder, "far", {"depth": 21}, "the loss is NaN", None)
    note(recorder, notes.todays_values, {"rate": "1", "depth": "2", "units": "3", "layers": "64"})
    note(recorder, notes.setup, {"pipeline": "pipeline.py"})
    with browser.chromium():
        yield recorder.report()


def short(names):
    return [name.removeprefix("digits-abcdefg").removesuffix(" ★") for name in names]


def listed(page):
    return short(browser.texts(page, "#trials tbody tr:not([hidden]) th"))


def chosen(page):
    return short(browser.texts(page, "#chosen h2"))


def row(page, name):
    return page.locator(f"#trials tr[data-key$='{name}']")


def apart(a, b):
    ways = (("x", "width"), ("y", "height"))
    return any(a[at] + a[size] <= b[at] + 0.5 or b[at] + b[size] <= a[at] + 0.5 for at, size in ways)


def test_the_filter_the_order_and_the_comparison(report):
    forms = {
        "1<depth<5": "2 3 4",
        "5 > depth >= 3, layers=64": "3",
        "7<=depth,failed": "broken far",
        "depth=1,2, 3": "1 2 3",
        "depth!=0,1,2,3,4,5,6,20": "7 8 far",
        "depth>1,depth<4": "2 3",
        "units>1,500": "7 8",
        "1,000<units<1,500": "5",
        "units=1,000": "4",
        "rate>0,1": "0 1",
        "layers=64,32": "1 4 7",
        "layers=[8, 4] depth<6": "2 5",
        'layers="64",[8,4] depth<4': "0 2 3",
        "state=failed, running": "broken far",
        "error=memory": "broken",
        'error="loss is nan"': "far",
        "error!=memory failed": "far",
        "1,024": "broken",
        "saved>10 depth<3": "1 2",
        "saved>2 min": "7 8",
        "20s<saved<=1m": "2 3",
    }
    with browser.opened(report) as page:
        for text, expected in forms.items():
            page.fill("#filter", text)
            assert (listed(page), page.inner_text("#not-understood")) == (expected.split(), ""), text
        for text, words in {"1<size<5": "there is no size", "1<depth<": "needs", "broken,far": "at once"}.items():
            page.fill("#filter", text)
            assert words in page.inner_text("#not-understood")

        page.fill("#filter", "depth>2")
        for name in "34":
            row(page, name).locator("input").click()
        assert chosen(page) == ["3", "4"]
        page.evaluate("location.hash = ''")
        row(page, "3").locator("input").click()
        row(page, "5").locator("td").last.click(modifiers=["Shift"])
        assert (chosen(page), page.evaluate("String(getSelection())")) == (["0", "3", "5"], "")
        page.fill("#filter", "depth>2")
        assert (chosen(page), page.locator("#trials :checked").count()) == (["3", "5"], 2)
        page.locator("#over-time .point").nth(7).click(force=True, modifiers=["Shift"])
        assert chosen(page) == ["3", "5", "7"]

        page.fill("#filter", "")
        for column, first in {"loss": "0", "accuracy": "0", "Saved": "8", "State": "0", "Error": "far"}.items():
            browser.sorted_by(page, column)
            assert listed(page)[0] == first, column
        assert page.inner_text("#tally").startswith(f"{page.locator('.box').count()} steps (9 computed, 2 failed)")


def test_the_keyboard_copies_skips_and_browses_and_a_failure_shows_its_log(report):
    with browser.opened(report, permissions=["clipboard-read"]) as page:
        page.focus("header button:last-of-type")
        page.keyboard.press("Tab")
        command = page.inner_text("#best .command")
        assert page.evaluate("String(getSelection())") == command
        for key in ("Tab", "Enter"):
            page.keyboard.press(key)
        assert page.evaluate("navigator.clipboard.readText()") == command
        for key in ("Tab", "Tab", "Enter", "Tab"):
            page.keyboard.press(key)
        assert page.locator("#over-time .plot:focus").count() == 1

        for key in ("ArrowDown", "ArrowDown", "ArrowDown", "ArrowUp", "d"):
            page.press("#compare", key)
            assert chosen(page) == ["0"]
        page.press("#compare", "Enter")
        assert chosen(page) == ["0", "3"]

        page.press("#timeline .plot", "ArrowRight")
        assert "train: computed" in page.inner_text("#timeline .hovertext")

        row(page, "broken").click()
        assert (page.inner_text("#facts pre"), page.locator("img").count()) == (LOG, 0)
        row(page, "far").click()
        assert page.inner_text("#facts .command").startswith("kubeflow-adapter logs far --store")


@pytest.mark.parametrize("width", [1280, 320])
def test_nothing_is_cut_off_or_covered(report, width):
    cut_off = """(selector) => [...document.querySelectorAll(selector)].filter((part) => {
        const [box, around] = [part, part.closest("section, aside")].map((one) => one.getBoundingClientRect());
        return box.right > around.right || part.scrollWidth > part.clientWidth + 1;
    }).map((part) => part.textContent)"""
    with browser.opened(report, width, height=568) as page:
        verdict = page.locator("#verdict").bounding_box()
        assert verdict["y"] + verdict["height"] < 568 - 46
        assert width > 320 or page.evaluate(cut_off, "#trials :is(th, td, .scroll)") == []

        plot = page.locator("#by-parameter .plot").first
        plot.scroll_into_view_if_needed()
        for point in plot.locator(".point").all()[::4]:
            point.hover(force=True)
            tip = plot.locator(".hovertext").bounding_box()
            assert apart(tip, point.bounding_box()) and 0 <= tip["x"] <= width - tip["width"] and tip["y"] >= 0

        for key in ["ArrowRight", "ArrowRight", *"-++++++++"]:
            plot.press(key)
            for axis in "xy":
                ticks = plot.locator(f".{axis}tick text").evaluate_all(
                    "(all) => all.map((t) => t.getBoundingClientRect())"
                )
                assert len(ticks) > 1 and all(itertools.starmap(apart, itertools.combinations(ticks, 2))), key

        plot.press("Enter")  # On a narrow screen, that opens the panel.
        page.select_option("#choice", index=0)
        for name in "1234567":
            page.select_option("#compare", label=f"digits-abcdefg{name}")
            assert page.evaluate(cut_off, "#comparison :is(th, td, table)") == []
