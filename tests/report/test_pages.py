"""The commands' pages in headless Chromium, with a finger, a mouse and a keyboard."""

import importlib.util
import shutil

import pytest

from tests.report import pages
from tests.support.prerequisites import lacking

pytestmark = pytest.mark.slow

PHONE = {"viewport": {"width": 390, "height": 720}, "has_touch": True, "is_mobile": True}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}
ALL = "compare", "diagnose", "watch", "profile"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium") or not importlib.util.find_spec("playwright"):
        lacking("needs Chromium and Playwright: apt-get install chromium; pip install playwright")
    with importlib.import_module("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def visit(browser, tmp_path_factory):
    """Open a page, once for each screen. It must ask for nothing else, and log nothing."""
    folder, tabs, unwanted = tmp_path_factory.mktemp("pages"), {}, []

    def open_page(name, screen=PHONE):
        if (key := (name, screen is PHONE)) not in tabs:
            (file := folder / f"{name}.html").write_bytes(getattr(pages, name)())
            tabs[key] = tab = browser.new_page(color_scheme="dark", **screen)
            tab.on("request", lambda sent: sent.url == file.as_uri() or unwanted.append(sent.url))
            tab.on("console", lambda message: unwanted.append(message.text))
            tab.on("pageerror", lambda error: unwanted.append(error.message))
            tab.goto(file.as_uri())
            tab.wait_for_function("document.body.dataset.drawn")
        tabs[key].evaluate("scrollTo(0, 0)")
        return tabs[key]

    yield open_page
    for tab in tabs.values():
        tab.close()
    assert unwanted == []


def ranges(chart):
    return chart.evaluate("({ layout }) => [layout.xaxis.range, layout.yaxis.range]")


def middle(element):
    element.evaluate("(element) => element.scrollIntoView({ block: 'center' })")
    box = element.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def style(element, name):
    return element.evaluate("(element, name) => getComputedStyle(element)[name]", name)


@pytest.mark.parametrize("name", ALL)
def test_nothing_is_cut_on_a_phone(visit, name):
    tab = visit(name)
    cut = """(elements) => elements.filter((each) =>
        each.getBoundingClientRect().right > 390 || each.scrollWidth > each.clientWidth + 1
    ).map((each) => each.textContent)"""
    assert tab.eval_on_selector_all("body, h1, p, pre, tbody th, td, button", cut) == []


@pytest.mark.parametrize("name", ALL)
def test_a_charts_text_follows_the_theme(visit, name):
    tab = visit(name)
    fills = "(texts) => [...new Set(texts.map((text) => getComputedStyle(text).fill))]"
    for scheme, colour in {"dark": "rgb(255, 255, 255)", "light": "rgb(0, 0, 0)"}.items():
        tab.emulate_media(color_scheme=scheme)
        assert tab.eval_on_selector_all(".chart text", fills) == [colour]


def test_a_targets_name_and_verdict_are_in_view_together(visit):
    row = visit("compare").locator(".ranking tbody tr").first
    assert row.locator("th").inner_text() == pages.LONG_NAME
    verdict = row.locator("td", has_text="fed")
    assert style(verdict, "display") == "block"
    assert verdict.evaluate("(cell) => getComputedStyle(cell, '::before').content") == '"GPUs are"'
    assert row.bounding_box()["y"] + row.bounding_box()["height"] < 720
    assert visit("compare", DESKTOP).locator(".ranking thead").is_visible()


def test_equal_memory_is_a_tie_with_useful_digits(visit):
    tab = visit("compare")
    assert "Tied for least memory" in tab.inner_text("h1")
    assert tab.locator("[data-label='peak rank']").all_inner_texts() == ["1=", "1="]
    peaks = tab.locator("[data-label='peak memory']").all_inner_texts()
    assert peaks == ["1.37 MiB (1.36 to 1.38)"] * 2
    assert tab.locator("[data-label='capacity/s']").last.inner_text() == "0.410 (0.386 to 0.436)"


def test_a_swipe_on_a_chart_scrolls_and_a_tap_shows_a_value(visit):
    tab = visit("compare")
    chart = tab.locator(".chart").first
    middle(chart)
    tab.touchscreen.tap(*middle(chart.locator(".point").first))
    chart.locator(".hovertext").wait_for(timeout=5000)
    (x, y), before, top = middle(chart), ranges(chart), tab.evaluate("scrollY")
    finger = tab.context.new_cdp_session(tab)
    for kind, up in [("touchStart", 0), *(("touchMove", 20 * n) for n in range(1, 6))]:
        point = {"x": x, "y": y - up}
        finger.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    finger.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    tab.wait_for_function(f"scrollY > {top + 50}", timeout=5000)
    assert ranges(chart) == before


def test_a_mouse_zooms_and_the_keyboard_undoes_it_and_hides_a_target(visit):
    tab = visit("compare", DESKTOP)
    chart, button = tab.locator(".chart").first, tab.locator(".zoom").first
    (x, y), before = middle(chart), ranges(chart)
    assert button.is_hidden()
    tab.mouse.move(x, y)
    tab.mouse.down()
    tab.mouse.move(x + 200, y - 80, steps=3)
    tab.mouse.up()
    button.wait_for(timeout=5000)
    assert ranges(chart) != before
    button.press("Enter")
    button.wait_for(state="hidden", timeout=5000)
    assert ranges(chart) == before
    tab.keyboard.press("Tab")
    tab.keyboard.press("Space")
    assert tab.locator("[aria-pressed=false]").inner_text().endswith(pages.LONG_NAME)
    assert chart.evaluate("({ data }) => data.map((each) => each.visible)") == [False, None]
    assert tab.locator("img").count() == 0


def test_a_finger_switches_the_timeline_between_a_few_steps_and_all(visit):
    tab = visit("profile")
    chart = tab.locator(".chart").first
    before = ranges(chart)
    tab.get_by_role("button", name="Show all").tap()
    assert ranges(chart)[0][1] > 29 > before[0][1]
    tab.get_by_role("button", name="Zoom in").tap()
    assert ranges(chart) == before


def test_a_diagnosis_opens_on_its_finding(visit):
    tab = visit("diagnose")
    first = tab.locator("h1 + .finding")
    assert first.inner_text().endswith("Find what keeps those objects.")
    found, passed = (tab.locator("#checks td").nth(place) for place in (0, 1))
    assert (found.inner_text(), passed.inner_text()) == ("found: leak", "passed")
    assert found.bounding_box()["y"] < 400
    for name in ("color", "fontWeight"):
        assert style(found, name) != style(passed, name)


def test_each_figure_of_a_diagnosis_names_its_launch(visit):
    tab = visit("diagnose")
    assert tab.locator("figure h2").all_inner_texts() == [
        "Memory of each process in the first launch",
        "Memory over time in the speed launch",
        "Step time in the speed launch",
    ]
    figures = dict(row.split("\t") for row in tab.locator(".figures tr").all_inner_texts())
    assert figures["figures of"] == "the speed launch"
    assert figures["peak memory"].startswith("595 MiB")
    assert figures["peak memory"].endswith("in the first launch; 145 MiB in the speed launch")
    assert "timed on other steps than training" in figures["capacity"]


def test_a_killed_job_has_a_short_headline_in_the_right_words(visit):
    tab = visit("watch")
    assert tab.inner_text("h1") == "Failed: The job (pid 41) was killed by SIGKILL (signal 9)."
    assert tab.inner_text(".finding code") == "dmesg"
    assert "worker" not in tab.inner_text("body") and "`" not in tab.inner_text("body")
