"""`report --live`: what it serves and refuses, what it costs, and that the reader keeps their place."""

import contextvars
import http.client
import json
import signal
import socket
import subprocess
import sys
import threading
from unittest import mock
from urllib.parse import urlsplit

import pytest

from kubeflow_adapter import BadInput, Lineage, report_metrics
from kubeflow_adapter.cli import main
from kubeflow_adapter.render import following, report
from kubeflow_adapter.store import notes
from tests.render.recording import Recorder, fail, note
from tests.support import browser
from tests.support.zygote import eventually


@pytest.fixture
def recorder(tmp_path):
    made = Recorder(tmp_path, store=tmp_path / "store.sqlite")
    made.trial("first", {"rate": 0.001}, 1, state="succeeded")
    return made


@pytest.fixture
def served(recorder):
    with Lineage(recorder.folder / "store.sqlite").live_report("e") as live:
        yield live


def ask(url, path="/", method="GET", **headers):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=20)
    connection.request(method, path, headers=headers)
    with connection.getresponse() as answer:
        return answer.status, answer.read().decode()


def update(served, version=""):
    return json.loads(ask(served.url, f"/update?from={version}")[1])


def test_it_serves_only_the_page_only_to_its_own_names_and_writes_nothing(recorder, served):
    before, port = (recorder.folder / "store.sqlite").read_bytes(), urlsplit(served.url).port
    assert served.url == f"http://127.0.0.1:{port}/"
    for host in (f"127.0.0.1:{port}", "LOCALHOST:8000"):
        status, page = ask(served.url, Host=host)
        assert status == 200 and "first" in page
    for host in (f"example.com:{port}", "localhost.example.com", "127.0.0.1.example.com", "localhost@example.com", ""):
        assert [ask(served.url, path, Host=host)[0] for path in ("/", "/update")] == [403, 403]
    for path in ("/store.sqlite", "/../store.sqlite", "/report.css", str(recorder.folder / "store.sqlite")):
        assert ask(served.url, path)[0] == 404
    assert [ask(served.url, method=method)[0] for method in ("HEAD", "POST", "PUT", "DELETE")] == [200, 405, 405, 405]
    assert (recorder.folder / "store.sqlite").read_bytes() == before
    served.close()
    with pytest.raises(ConnectionRefusedError):
        ask(served.url)


def test_it_makes_the_page_again_for_each_kind_of_change_and_only_then(recorder, served, monkeypatch):
    def shows(words):
        return eventually(lambda: words in update(served).get("body", ""), 10)

    monkeypatch.setattr(following, "_RESTS", 0)
    with recorder.running("going", {"rate": 0.1}):
        shows("1 running")
    shows("2 steps computed")
    with recorder.running("going", {"rate": 0.1}):
        report_metrics({"score": 54321})
    shows("54321")
    note(recorder, notes.todays_values, {"rate": "0.001"})
    shows("beats today")
    version = [update(served) for _ in range(2)][-1]["version"]
    with mock.patch.object(report, "content_of") as making:
        assert [update(served, version) for _ in range(3)] == [{"problem": ""}] * 3
    assert not making.called


def test_it_outlasts_a_store_that_is_gone_or_does_not_answer(recorder, served, monkeypatch):
    path, is_back = recorder.folder / "store.sqlite", threading.Event()
    assert "first" in update(served)["body"]
    kept = path.rename(path.with_name("kept"))
    eventually(lambda: "There is no store" in update(served)["problem"], 10)
    assert ask(served.url)[0] == 200
    path.write_bytes(kept.read_bytes())
    Recorder(recorder.folder, store=path).trial("second", {"rate": 1}, 2)
    eventually(lambda: "second" in update(served)["body"], 10)
    assert update(served)["problem"] == ""

    monkeypatch.setattr(following, "_SECONDS_OF_SILENCE", 0.1)
    with mock.patch("kubeflow_adapter.lineage.trials.experiments_named", lambda *_: is_back.wait(30) and []):
        eventually(lambda: "does not answer" in update(served)["problem"], 10)
        is_back.set()
    eventually(lambda: not update(served)["problem"], 10)


def test_bad_input_is_refused_before_anything_is_served(recorder, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for given, words in (
            (["e", "--live", "--port", str(taken.getsockname()[1])], "already in use. Choose another --port"),
            (["e", "--port", "8000"], "Add --live"),
            (["e", "--live", "-o", "x.html"], "writes no file"),
            (["f", "--live"], "There is no experiment f"),
        ):
            with pytest.raises(SystemExit, match="2"):
                contextvars.copy_context().run(
                    main, ["report", *given, "--store", str(recorder.folder / "store.sqlite")]
                )
            assert words in capsys.readouterr().err
    with pytest.raises(BadInput, match="70000 is no port"):
        Lineage(recorder.store).live_report("e", port=70000)


@pytest.mark.thorough
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_command_prints_its_url_at_once_and_ends_cleanly(recorder, ending):
    command = [sys.executable, "-m", "kubeflow_adapter", "report", "e", "--live", "--json", "--store", "store.sqlite"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    by_default = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, cwd=recorder.folder, **pipes, **by_default) as process:
        try:
            assert ask(json.loads("".join(process.stdout.readline() for _ in range(3)))["url"])[0] == 200
        finally:
            process.send_signal(ending)
        assert (process.communicate(timeout=10), process.returncode) == (("", ""), 0)


PLACE = """() => {
    const [table, plot] = ["#trials .scroll", "#by-parameter [data-key=rate]"].map((s) => document.querySelector(s));
    const row = document.querySelector("#trials [data-key=t-9]"), focus = document.activeElement;
    const top = (part) => Math.round(part.getBoundingClientRect().top);
    return {
        scroll: [top(table), top(row), document.querySelector(".log").scrollTop],
        focus: [focus.id, focus.dataset.key, focus.value, focus.selectionStart],
        sort: [...document.querySelectorAll("[aria-sort]")].map((th) => th.textContent + th.ariaSort),
        chosen: [...document.querySelectorAll("#chosen h2, #trials tr:has(:checked) th")].map((h) => h.textContent),
        zoom: [plot.layout.xaxis.range, plot.layout.yaxis.range],
        open: [...document.querySelectorAll("details")].map((details) => details.open),
    };
}"""


@pytest.mark.thorough
def test_the_reader_keeps_their_place_from_the_first_trial_on(tmp_path):
    recorder = Recorder(tmp_path, store=tmp_path / "store.sqlite")
    with Lineage(tmp_path / "store.sqlite").live_report("e") as served, browser.opened(served.url) as page:
        assert "no trials yet" in page.inner_text("#best")
        for n in range(24):
            recorder.trial(f"t-{n}", {"rate": 10 ** (-n / 4)}, n, state="succeeded")
        for name in ("t-x", "t-y"):
            fail(recorder, name, {"rate": 2}, "no", "a line\n" * 50)
        page.wait_for_selector("body[data-drawn] [data-key=t-y]")

        plot = page.locator("#by-parameter .plot")
        plot.scroll_into_view_if_needed()
        box, whole = plot.bounding_box(), plot.evaluate("(plot) => plot.layout.xaxis.range")
        page.mouse.move(box["x"] + 200, box["y"] + 30)
        page.mouse.down()
        page.mouse.move(box["x"] + 500, box["y"] + 150, steps=3)
        page.mouse.up()
        page.click("#trials [data-key=t-x]")
        page.click("#trials [data-key=t-y] input")
        page.locator("summary").last.click()
        browser.sorted_by(page, "rate")
        page.fill("#filter", "t- rate<5")
        page.press("#filter", "ArrowLeft")
        page.evaluate("one('.scroll').scrollTop = 300, one('.log').scrollTop = -100, scrollTo(0, 300)")
        before = page.evaluate(PLACE)
        assert before["zoom"][0] != whole and before["open"] == [True, False]

        # It is the best, sorts first, and brings a column, two plots and a longer verdict.
        note(recorder, notes.todays_values, {"rate": "1", "a": "2"})
        recorder.trial("t-new", {"a": 1, "rate": 1e-9}, 1, 99, state="succeeded", others={"size": 1})
        recorder.trial("hidden", {"rate": 9}, 1, state="succeeded")
        page.wait_for_selector("#trials [data-key=hidden]", state="attached")
        page.wait_for_function("() => one('#timeline .plot').layout.yaxis.range[0] > 27")
        assert page.evaluate(PLACE) == before
        assert browser.texts(page, "#trials tbody th")[0] == "t-new ★" and page.inner_text("#shown") == "27 of 28"
        assert browser.drawn(page) >= browser.PLOTS - {"importance"} and not browser.overlaps(page)

        page.locator("#trials [data-key=t-9]").focus()
        before = page.evaluate(PLACE)
        recorder.trial("t-last", {"rate": 1e-10}, 2, state="succeeded")
        page.wait_for_selector("#trials [data-key=t-last]")
        assert page.evaluate(PLACE) == before
        page.locator("#by-parameter [data-key=rate] .nsewdrag").first.dblclick(force=True, position={"x": 5, "y": 5})
        page.wait_for_function("() => one('#by-parameter [data-key=rate]').layout.xaxis.range[0] < -10")
