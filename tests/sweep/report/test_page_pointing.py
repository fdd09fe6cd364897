"""Clicks, zoom, the Back button and a narrow window, in a real browser."""

import pytest
from playwright.sync_api import expect

from sweep.report.findings import Findings
from tests.sweep.report.browser import place_of
from tests.sweep.report.factory import Factory

pytestmark = pytest.mark.browser

RANGES = "[plot._fullLayout.xaxis.range, plot._fullLayout.yaxis.range]"


def answers(tab, name, chosen=False):
    """The trial that a click on this one opens, and all that are offered."""
    tab.wait_for_timeout(350)  # or it would be a double click
    tab.mouse.click(*place_of(tab, name, chosen))
    shown = tab.locator("#trial h3").inner_text().split()[0]
    return shown, tab.locator("#here button").all_inner_texts() or [shown]


def test_every_point_answers_as_itself_or_is_offered(opened, ordinary):
    tab, methods = opened(ordinary), Findings(ordinary).methods
    tab.get_by_label("Show every trial").check()
    picks = [method.pick.name for method in methods]
    for name in picks:
        assert answers(tab, name, chosen=True)[0] == name
    for trial in (trial for method in methods for trial in method.complete):
        shown, offered = answers(tab, trial.name)
        assert trial.name in offered
        assert shown in (trial.name, *picks)


def test_a_hover_gives_the_place_at_which_its_mark_is_drawn(opened, ordinary):
    tab, methods = opened(ordinary), Findings(ordinary).methods

    def hover(place):
        tab.mouse.move(*place)
        return tab.locator("#hint div").all_inner_texts()

    def in_words(x, y):
        return {f"Forgetting {x:z.1f}", f"Intransigence {y:z.1f}"}

    for method in methods[1:]:
        for each in methods:
            tab.get_by_label(each.label).set_checked(each is method)
        drawn = "plot.data.filter(each => each.visible && each.mode == '%s').at(-1)"
        mark, line = (tab.evaluate(drawn % mode) for mode in ("markers", "lines"))
        lines = hover(place_of(tab, method.pick.name, chosen=True))
        assert {text.partition(" ±")[0] for text in lines} >= in_words(*mark["x"], *mark["y"])
        own = method.pick.means["validation"]
        assert own["forgetting"] != pytest.approx(mark["x"][0], abs=0.01)
        assert lines[-1].startswith(f"Its own runs: Forgetting {own['forgetting']:z.1f} ")
        on_curve = tab.evaluate("at => linesFor(([x]) => (x === at ? 10 : 99))", line["x"][3])
        assert set(on_curve) >= in_words(line["x"][3], line["y"][3])


def test_of_points_at_one_place_the_winner_goes_first_and_all_can_be_opened(opened, ordinary):
    tab, methods = opened(ordinary), Findings(ordinary).methods
    winner = tab.locator("#trial h3").inner_text().split()[0]
    tab.evaluate(
        """() => panel().methods.forEach((series) =>
            [series.pick, ...series.points].forEach((point) => (point.at = [5, 5])))"""
    )
    tab.get_by_label("Show every trial").check()
    shown, offered = answers(tab, winner)
    assert shown == winner
    assert set(offered[:3]) == {method.pick.name for method in methods}
    confirmed = {trial.name for method in methods for trial in method.confirmations}
    assert set(offered[: len(confirmed)]) == confirmed
    assert sorted(offered) == sorted(t.name for method in methods for t in method.complete)
    tab.locator("#here button").last.click()
    expect(tab.locator("#trial h3")).to_contain_text(f"{offered[-1]} ")


def test_the_zoom_outlasts_a_switch_and_ends_with_a_double_click(opened, ordinary):
    tab = opened(ordinary)
    tab.locator("#plot").scroll_into_view_if_needed()
    box, whole = tab.locator("#plot").bounding_box(), tab.evaluate(RANGES)
    tab.mouse.move(box["x"] + 150, box["y"] + 100)
    tab.mouse.down()
    tab.mouse.move(box["x"] + 350, box["y"] + 300, steps=4)
    tab.mouse.up()
    expect(tab.get_by_role("button", name="Reset the zoom")).to_be_visible()
    zoomed = tab.evaluate(RANGES)
    assert zoomed[0][1] - zoomed[0][0] < (whole[0][1] - whole[0][0]) / 2
    for label in ("l2", "Show every trial", "Show every trial"):
        tab.get_by_label(label).click()
        assert tab.evaluate(RANGES) == zoomed
    box = tab.locator("#plot").bounding_box()
    tab.mouse.dblclick(box["x"] + 200, box["y"] + 200)
    expect(tab.get_by_role("button", name="Reset the zoom")).to_be_hidden()
    assert tab.evaluate(RANGES) == whole


def test_after_back_the_controls_and_the_plot_agree(opened, ordinary):
    tab = opened(ordinary)
    tab.get_by_label("l2").uncheck()
    tab.get_by_label("Show every trial").check()
    tab.locator("#panel").select_option(index=1)
    tab.goto("about:blank")
    tab.go_back()
    tab.wait_for_selector("#trial > *")
    tab.wait_for_timeout(500)  # a browser restores the controls some time after the load
    drawn = tab.evaluate("plot.data.filter(each => each.mode == 'lines').map(each => each.visible)")
    assert [box.is_checked() for box in tab.locator("#methods input").all()] == drawn
    split = tab.locator("#panel option:checked").inner_text().rpartition(", ")[2]
    expect(tab.locator(".xtitle")).to_contain_text(split)


@pytest.mark.parametrize("width", [400, 700])
def test_nothing_is_cut_in_a_narrow_window(opened, tab, tmp_path, width):
    tab.set_viewport_size({"width": width, "height": 800})
    objectives = ("peak_forgetting", "intransigence")
    opened(Factory(tmp_path / "s", tasks=12, objectives=objectives).sweep(trials=3))
    tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    cut = """() => [...document.querySelectorAll("td, button, select, .xtitle, .ytitle")]
        .filter((each) => {
            const own = each.getBoundingClientRect();
            const box = (each.closest(".wide, #plot") ?? document.body).getBoundingClientRect();
            const out = [box.left - own.left, own.right - box.right, box.top - own.top];
            return own.width && Math.max(...out, own.bottom - box.bottom) > 1;
        }).map((each) => each.textContent)"""
    tab.wait_for_timeout(500)
    assert tab.evaluate(cut) == []
    assert tab.evaluate("document.documentElement.scrollWidth") <= width
