"""A report in headless Chromium, with the network off."""

import contextlib
import re

from playwright.sync_api import sync_playwright

from tests.support import servers

PLOTS = {"over-time", "over-compute", "importance", "parallel", "curves", "by-parameter", "timeline"}


_running = []


@contextlib.contextmanager
def chromium():
    """Within the block, every page opens in this one browser. It can reach nothing but 127.0.0.1."""
    if _running:
        yield _running[0]
        return
    with sync_playwright() as driver:
        rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        _running.append(driver.chromium.launch(executable_path=servers.program("chromium"), args=[rules]))
        try:
            yield _running[0]
        finally:
            _running.clear()


@contextlib.contextmanager
def opened(path, width=1280, address="", height=900, **device):
    """A file, or a live report's URL. On leaving, fails for any console error, other request, or sideways scroll."""
    is_live, problems = isinstance(path, str), []
    url = path if is_live else path.as_uri()
    own = {url, f"{url}update"} if is_live else {url}
    device |= {"offline": not is_live, "viewport": {"width": width, "height": height}}
    with chromium() as browser, browser.new_page(**device) as page:
        page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: re.split("[#?]", request.url)[0] in own or problems.append(request.url))
        page.goto(url + address)
        assert problems == []  # A script that has failed would never settle.
        if page.locator("#data").count():
            settle(page)
        yield page
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        assert problems == []


def settle(page):
    page.wait_for_selector("body[data-drawn]", timeout=120_000)


def drawn(page):
    """The sections in which every plot has marks or lines."""
    plots = {name: page.locator(f"#{name} .plot").all() for name in PLOTS}
    return {name for name, all_ in plots.items() if all_ and all(p.locator(".point, .js-line").count() for p in all_)}


def heights(page):
    """That of each plot's place in the page, and of what is drawn there."""
    return [part.bounding_box()["height"] for part in page.locator(".plot, .plot .main-svg:first-child").all()]


def overlaps(page):
    """The pairs of sections, plots and the table that cover each other, and whatever sticks out of its place."""
    return page.evaluate("""() => {
        const named = (selector) => [...document.querySelectorAll(selector)].map(
            (part) => [part.closest("section, aside").id, part.getBoundingClientRect(), part]);
        const cut = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]) > 1;
        const pairs = (parts) => parts.flatMap(([name, a], index) => parts.slice(0, index)
            .filter(([, b]) => cut(a, b, "left", "right") && cut(a, b, "top", "bottom"))
            .map(([other]) => [name, other]));
        const outside = named(".plot :is(.main-svg, .xtitle, .ytitle, .annotation-text)").filter(([, box, part]) => {
            const { left, right, top, bottom } = part.closest(".plot").getBoundingClientRect();
            return Math.min(box.left - left, right - box.right, box.top - top, bottom - box.bottom) < -2;
        });
        const isBeside = getComputedStyle(document.querySelector("aside")).position === "sticky";
        return [...pairs(named(isBeside ? "section, aside" : "section")), ...pairs(named(".plot, .scroll, .graph")),
            ...outside.map(([name, , part]) => [name, part.textContent.slice(0, 40)])];
    }""")


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def sorted_by(page, column):
    """Click a column's heading, and return its cells."""
    position = texts(page, "#trials thead th").index(column) + 1
    page.click(f"#trials thead th:nth-child({position}) button")
    return texts(page, f"#trials tbody tr > :nth-child({position})")
