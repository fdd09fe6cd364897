"""Taking files and text from index.html, in a real browser."""

import base64
import html
import shlex
from xml.etree import ElementTree

import pytest
from PIL import Image
from playwright.sync_api import expect

from sweep.report.findings import Findings
from sweep.report.ranking import rankings
from sweep.results.commands import train_command
from tests.sweep.report.factory import HOSTILE

pytestmark = pytest.mark.browser


def downloaded(tab, control):
    with tab.expect_download() as download:
        control.click()
    return download.value.suggested_filename, download.value.path()


def pasted(tab):
    tab.evaluate("document.body.append(Object.assign(document.createElement('textarea')))")
    box = tab.locator("textarea").last
    box.focus()
    tab.keyboard.press("ControlOrMeta+V")
    return box.input_value()


def files_of(results):
    report = results.store.folder / "report"
    paths = [*report.glob("pareto*"), *report.glob("figures/*"), *report.glob("tables/*")]
    return paths, report


def test_the_lone_page_holds_every_file_of_every_figure_and_table(opened, ordinary):
    tab, (paths, report) = opened(ordinary), files_of(ordinary)
    links = tab.eval_on_selector_all(
        ".downloads a", "all => all.map(link => [link.download, link.href.split(',')[1]])"
    )
    held = sorted((name, base64.b64decode(content)) for name, content in links)
    assert held == sorted((path.name, path.read_bytes()) for path in paths)
    for name in ("tables/ranking.tex", "tables/ranking.md", "pareto.svg", "figures/losses.pdf"):
        given, path = downloaded(tab, tab.get_by_title((report / name).name))
        assert (given, path.read_bytes()) == ((report / name).name, (report / name).read_bytes())


def test_the_answer_states_the_setting_and_copies_it(opened, ordinary):
    tab, best = opened(ordinary), rankings(Findings(ordinary))[0].ranked[0].trial
    expect(tab.locator("#best")).to_contain_text("one of the 5 seeds in the mean (seed 1000)")
    setting, command = tab.locator("#best").get_by_role("button").all()
    setting.click()
    copied = dict(word.split("=") for word in shlex.split(pasted(tab)))
    assert copied | {"ewc.strength": float(copied["ewc.strength"])} == best.record.setting
    command.click()
    assert pasted(tab) == train_command(ordinary, best)


def test_the_plot_is_saved_as_shown_with_a_legend(opened, ordinary):
    tab = opened(ordinary)
    tab.get_by_label("l2").uncheck()
    tab.evaluate("Plotly.relayout(plot, {'xaxis.range': [700, 790]}).then(() => {})")
    name, path = downloaded(tab, tab.locator("#view").get_by_role("button", name="SVG"))
    texts = {}
    for each in ElementTree.parse(path).iter():
        texts.setdefault(each.get("class"), []).append("".join(each.itertext()))
    assert name == "toy-quick-trade-off.svg"
    assert texts["legendtext"] == ["vanilla", "ewc"]
    assert texts["xtick"][0] == "700"
    _, path = downloaded(tab, tab.locator("#view").get_by_role("button", name="PNG"))
    assert Image.open(path).size == (2400, 1560)


def test_names_stay_text_in_the_saved_legend(opened, hostile):
    tab = opened(hostile)
    _, path = downloaded(tab, tab.locator("#view").get_by_role("button", name="SVG"))
    keys = [each for each in ElementTree.parse(path).iter() if each.get("class") == "legendtext"]
    assert tuple("".join(each.itertext()) for each in keys) == HOSTILE


def test_a_frame_that_forbids_downloads_gets_the_files_content(tab, ordinary, tmp_path):
    """As in MLflow. tests/sweep/tracking/test_ui.py has the real one."""
    _, report = files_of(ordinary)
    address = html.escape((report / "index.html").as_uri())
    frame = f'<iframe sandbox="allow-scripts" width=1000 height=800 src="{address}"></iframe>'
    (tmp_path / "viewer.html").write_text(frame)
    tab.goto((tmp_path / "viewer.html").as_uri())
    page = tab.frame_locator("iframe")
    expect(page.locator("#trial h3")).to_be_attached()
    page.get_by_title("ranking.md").click()
    page.locator("#file").get_by_role("button", name="Copy").click()
    # A browser may leave the last line break out of a selection.
    assert pasted(tab) == (report / "tables/ranking.md").read_text()
    page.get_by_role("button", name="Close").click()
    page.locator("#view").get_by_role("button", name="PNG").click()
    expect(page.locator("#file img")).to_have_js_property("naturalWidth", 2400)
