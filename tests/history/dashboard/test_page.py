"""The page in headless Chromium."""

import importlib.util
import json
import shutil

import pytest

from feedbench.history.dashboard.command import main
from feedbench.history.dashboard.options import Options
from tests.support.dashboard_histories import MARKUP, READERS, ConstructedHistory, eventful
from tests.support.prerequisites import lacking

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def playwright():
    """Playwright's API. A missing browser skips these tests, except in CI, where it fails them."""
    if not shutil.which("chromium"):
        lacking("needs Chromium: apt-get install chromium")
    if not importlib.util.find_spec("playwright"):
        lacking("needs Playwright: pip install playwright")
    return importlib.import_module("playwright.sync_api")


@pytest.fixture(scope="module")
def browser(playwright):
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return eventful(tmp_path_factory.mktemp("eventful"))


@pytest.fixture
def visit(browser):
    """Open a history's page. It must ask for nothing else, and log nothing."""
    tabs, unwanted = [], []

    def open_page(history, view="", **screen):
        main(Options(config=history.root / "asv.conf.json"))
        address = (history.root / "html/dashboard.html").as_uri()
        tabs.append(tab := browser.new_page(**screen))
        tab.on("request", lambda sent: sent.url.startswith(address) or unwanted.append(sent.url))
        tab.on("console", lambda message: unwanted.append(message.text))
        tab.on("pageerror", lambda error: unwanted.append(error.message))
        tab.goto(address + view)
        return drawn(tab)

    yield open_page
    for tab in tabs:
        tab.close()
    assert unwanted == []


def drawn(tab):
    tab.wait_for_function("document.body.dataset.drawn === location.hash")
    return tab


def traces(tab, title, role, section="#history"):
    plot = tab.locator(f"{section} figure", has_text=title).locator(".plot")
    found = plot.evaluate("(plot) => plot.data.map(({ meta, x, y }) => ({ meta, x, y }))")
    return [trace for trace in found if trace["meta"] == role]


def test_it_opens_on_the_changes_and_marks_every_kind_of_point(visit, history):
    tab = visit(history)
    titles = tab.locator(".change h3").all_inner_texts()
    assert sorted(titles) == [MARKUP, "tensorflow 2.21.0 → 2.22.0, numpy 1.0 → 2.0"]
    assert tab.locator("#legend span").all_inner_texts() == list(READERS)
    assert tab.locator("main img").count() == 0
    # Column 1 is a commit that git has lost. The upgrade is a second result in column 9.
    torch, tfdata, _ = traces(tab, "Peak memory", "line")
    assert tfdata["x"] == [0, *range(2, 9), 8.6, 9, 10, 11, 12]
    assert tfdata["y"][-1] / torch["y"][-1] == pytest.approx(1.5, rel=0.05)
    assert len(traces(tab, "Peak memory", "band")) == 3
    for role, column in {"skipped": 0, "apart": 1, "failed": 7, "event": 9, "once": 11}.items():
        assert traces(tab, "Peak memory", role)[0]["x"] == [column]
    assert traces(tab, "Capacity", "line")[1]["y"][0] == pytest.approx(1 / 0.0015, rel=0.15)
    scaling = traces(tab, "Peak memory", "line", "#scaling")[0]
    assert scaling["x"] == [1, 4, 8]
    assert scaling["y"][2] / scaling["y"][0] == pytest.approx(8, rel=0.05)


def test_a_view_has_an_address(visit, history):
    tab = visit(history, f"#workload=Speech&gpus=4&reader=gone&commit={history.commits[6][:8]}")
    assert tab.input_value("[name=workload]") == "Speech"
    assert tab.locator("#readers tbody tr").last.inner_text().count("failed") == 5
    tab.select_option("[name=reader]", "tfdata")
    assert "workload=Speech&reader=tfdata&gpus=4" in drawn(tab).url
    assert len(traces(tab, "Capacity", "line")) == 1
    tab.select_option("[name=machine]", "*")
    lines = traces(drawn(tab), "Capacity", "line")
    assert sorted(len(line["x"]) for line in lines) == [1, 13]
    tab.go_back()
    assert len(traces(drawn(tab), "Capacity", "line")) == 1


def test_a_change_leads_to_its_chart_and_a_point_to_its_commit(visit, history, playwright):
    tab = visit(history)
    tab.locator(".change", has_text="Zoë").locator(".effect").first.click()
    assert drawn(tab).input_value("[name=reader]") == "torch"
    assert MARKUP in tab.inner_text("#selected")
    points = tab.locator("#history .plot").first.locator(".trace .point")
    points.nth(4).hover(force=True)
    playwright.expect(tab.locator("#tip")).to_contain_text(MARKUP)
    assert "5 launches" in tab.inner_text("#tip")
    points.nth(2).hover(force=True)
    playwright.expect(tab.locator("#tip")).to_contain_text("Change 2")
    points.nth(2).click(force=True)
    playwright.expect(tab.locator("#selected")).to_contain_text("Change 2")


def test_cells_short_of_cores_are_marked_beside_what_each_reader_needs(visit, history):
    tab = visit(history, "#workload=Classify&gpus=8")
    marked = tab.locator("#readers tbody tr", has_text="short of cores").locator("th")
    assert [text.strip() for text in marked.all_inner_texts()] == ["torch"]
    assert tab.inner_text("#short").endswith(": torch on 8 GPUs.")
    needs = ["0.8 cores, 512 MiB", "3.0 cores, 2.00 GiB", "6.0 cores, 4.00 GiB"]
    assert tab.locator("#needs td").all_inner_texts() == needs
    older = visit(history, f"#workload=Classify&commit={history.commits[6][:8]}")
    assert older.locator("#needed").is_hidden()


def test_it_fits_a_phone_in_the_dark(visit, history):
    tab = visit(history, viewport={"width": 360, "height": 740}, color_scheme="dark")
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    colour = "getComputedStyle(document.body).backgroundColor.match(/\\d+/g).map(Number)"
    assert max(tab.evaluate(colour)) < 60


def test_one_commit_with_a_benchmark_of_the_users_own(visit, tmp_path):
    history = ConstructedHistory(tmp_path, ["Start"])
    result = history.measure(0, launches=1)
    own = {"own.time_parse": ([], [[0.0], []]), "own.mem_x": (["size"], [[-1, 2], [["1", "2"]]])}
    content = json.loads(result.read_text())
    content["results"] |= {name: row for name, (_, row) in own.items()}
    result.write_text(json.dumps(content))
    listed = json.loads((history.results / "benchmarks.json").read_text())
    listed |= {name: {"param_names": axes, "unit": "<u>"} for name, (axes, _) in own.items()}
    (history.results / "benchmarks.json").write_text(json.dumps(listed))
    tab = visit(history)
    assert tab.inner_text("h1") == "1 measured commit, and nothing to compare yet"
    assert traces(tab, "Step time", "once")[0]["y"] == [pytest.approx(49, rel=0.01)]
    tab.select_option("[name=workload]", "own")
    assert [line["y"] for line in traces(drawn(tab), "mem_x", "line")] == [[-1], [2]]
    assert "size=2" in tab.inner_text("#readers")
