"""What the browser tests do to a tab that shows the dashboard, and what they read from it."""

import itertools
from urllib.parse import parse_qsl, urlsplit


def drawn(tab):
    tab.wait_for_function("document.body.dataset.drawn === location.hash")
    return tab


def settings(tab):
    return dict(parse_qsl(urlsplit(tab.evaluate("location.href")).fragment))


def chart(tab, title, section="#history"):
    return tab.locator(f"{section} figure", has_text=title).locator(".plot")


def traces(tab, title, role, section="#history"):
    read = (
        "(plot) => plot.data.map(({ meta, x, y, marker, line }) => ({ meta, x, y, marker, line }))"
    )
    return [each for each in chart(tab, title, section).evaluate(read) if each["meta"] == role]


def point(tab, title, number):
    """Scroll to a chart, and return where a point of its first line is drawn."""
    plot = chart(tab, title)
    plot.evaluate("(plot) => plot.scrollIntoView({ block: 'center' })")
    box = plot.locator(".trace .point").nth(number).bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def in_view(locator):
    """Whether all of it is on the screen, with nothing over its corners."""
    return locator.evaluate("""(target) => {
        const { left, right, top, bottom } = target.getBoundingClientRect();
        const corners = [[left + 4, top + 4], [right - 4, bottom - 4]];
        return corners.every((at) => target.contains(document.elementFromPoint(...at)));
    }""")


def swipe(tab, start, by):
    session = tab.context.new_cdp_session(tab)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 4]):
        finger = {"x": start[0] + by[0] * step / 4, "y": start[1] + by[1] * step / 4}
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    tab.wait_for_timeout(120)  # A finger that rests before it lifts starts no fling.
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    session.detach()


def overprinted(tab):
    """Return the pairs of a chart's labels that overlap."""
    charts = tab.evaluate("""[...document.querySelectorAll("#history .plot")].map((plot) =>
        [...plot.querySelectorAll(".annotation-text, .xtick text")].map((label) =>
            ({ text: label.textContent, ...label.getBoundingClientRect().toJSON() })))""")
    return [
        (one["text"], other["text"])
        for labels in charts
        for one, other in itertools.combinations(labels, 2)
        if max(one["left"], other["left"]) < min(one["right"], other["right"])
        and max(one["top"], other["top"]) < min(one["bottom"], other["bottom"])
    ]
