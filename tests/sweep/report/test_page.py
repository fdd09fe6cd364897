"""index.html in a real browser, with no network."""

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from sweep.report.findings import Findings
from sweep.results.commands import train_command
from tests.sweep.report.browser import place_of
from tests.sweep.report.factory import HOSTILE, Factory

pytestmark = pytest.mark.browser


def test_the_answer_comes_first_and_every_figure_shows(opened, ordinary):
    tab = opened(ordinary)
    expect(tab.locator(".headline")).to_contain_text("ranks first")
    expect(tab.locator("#table-ranking")).to_be_in_viewport()
    widths = tab.eval_on_selector_all("figure img", "all => all.map(image => image.naturalWidth)")
    assert len(widths) == 12
    assert all(widths)
    expect(tab.locator("#repeat")).to_contain_text("python -m sweep.launch name=toy-quick out=")
    expect(tab.locator("#repeat")).to_contain_text("ewc.strength from 1 to 1e6, logarithmic")


def test_a_viewer_without_scripts_shows_every_figure(chromium, ordinary):
    with chromium.new_context(java_script_enabled=False) as context:
        tab = context.new_page()
        tab.goto((ordinary.store.folder / "report/index.html").as_uri())
        widths = tab.eval_on_selector_all("figure img", "all => all.map(it => it.naturalWidth)")
    assert len(widths) == 12
    assert all(widths)


def test_it_draws_the_figures_curves(opened, ordinary):
    lines = "plot.data.filter(each => each.mode == 'lines').map(each => [each.x, each.y])"
    _, *drawn = opened(ordinary).evaluate(lines)  # vanilla has none
    curves = pd.read_csv(ordinary.store.folder / "report/pareto-curves.csv").query("~recommended")
    wanted = [
        curves[curves.method == label][["forgetting", "intransigence"]].T for label in ("l2", "ewc")
    ]
    np.testing.assert_allclose(drawn, wanted, rtol=1e-4)


def test_hover_and_click(opened, ordinary):
    tab = opened(ordinary)
    trial = Findings(ordinary).methods[-1].search[2]
    tab.get_by_label("Show every trial").check()
    tab.mouse.move(*place_of(tab, trial.name))
    expect(tab.locator("#hint")).to_contain_text("ewc/2strength=1e6norm_stats=shared")
    tab.mouse.click(*place_of(tab, trial.name))
    expect(tab.locator("#trial pre")).to_have_text(train_command(ordinary, trial))
    rows = trial.runs[0].outcome.scores["validation"].accuracy
    wanted = [str(round(value)) for value in np.concatenate(rows)]
    assert tab.locator("#trial td[title]").all_inner_texts() == wanted


def test_methods_switch_off_and_on(opened, ordinary):
    tab = opened(ordinary)
    counts = [len(method.complete) + 1 for method in Findings(ordinary).methods]
    points = tab.locator("#plot .point")
    expect(points).to_have_count(len(counts))  # the recommended settings
    tab.get_by_label("Show every trial").check()
    expect(points).to_have_count(sum(counts))
    tab.get_by_label("l2").uncheck()
    expect(points).to_have_count(sum(counts) - counts[1])
    tab.get_by_label("l2").check()
    expect(points).to_have_count(sum(counts))


def test_names_stay_text_in_the_plot(opened, hostile):
    tab = opened(hostile)
    tab.locator("#panel").select_option(label="../../<u>up, quick protocol, test split")
    for method in Findings(hostile).methods:
        for label, switch in zip(HOSTILE, tab.locator("#methods input").all(), strict=True):
            switch.set_checked(label == method.label)
        name = method.confirmations[0].name
        tab.mouse.move(*place_of(tab, name))
        expect(tab.locator("#hint")).to_contain_text(name)
        tab.mouse.click(*place_of(tab, name))
        expect(tab.locator("#trial h3")).to_contain_text(name)


def test_a_sweep_with_no_result_yet(opened, tmp_path):
    factory = Factory(tmp_path / "s")
    factory.launch()
    expect(opened(factory.results).locator("#trial")).to_have_text("No trial is complete.")


def test_five_thousand_trials(opened, tmp_path):
    factory = Factory(tmp_path / "s", labels=("a", "b", "c", "d"), tasks=10, on_disk=False)
    results = factory.sweep(trials=1250, confirm=0)
    tab = opened(results)
    tab.get_by_label("Show every trial").check()
    expect(tab.locator("#plot .point")).to_have_count(5000 + 4)
    worst = max(results.trials(), key=lambda trial: trial.means["validation"]["intransigence"])
    tab.mouse.click(*place_of(tab, worst.name))
    expect(tab.locator("#trial pre")).to_have_text(train_command(results, worst))
    assert (tmp_path / "index.html").stat().st_size < 3e6
