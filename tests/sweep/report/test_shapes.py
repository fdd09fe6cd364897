"""Sweeps of unusual shapes and states."""

import io

import pandas as pd
import pytest
from rich.console import Console

from sweep.report import write_report
from sweep.report.figures.canvas import render
from sweep.report.figures.catalogue import all_charts
from sweep.report.figures.styles import nth_style
from sweep.report.figures.tradeoff import pareto
from sweep.report.findings import Findings
from sweep.report.page import page
from sweep.report.summary import print_summary
from sweep.report.tables import all_tables
from tests.sweep.report.factory import Factory

pytestmark = pytest.mark.filterwarnings("error")


def summary(results):
    text = io.StringIO()
    print_summary(results, Console(file=text, width=100))
    return " ".join(text.getvalue().split())


def charts_of(results):
    findings = Findings(results)
    return {chart.name: chart for chart in (pareto(findings), *all_charts(findings))}


@pytest.mark.parametrize("stage", ["created", "launched", "all diverged"])
def test_a_sweep_without_a_result_has_a_report_that_says_so(tmp_path, stage):
    factory = Factory(
        tmp_path / "s", ("ewc",), verdicts={("ewc", "search", None, None): "diverged"}
    )
    if stage != "created":
        factory.launch(trials=2)
    if stage == "all diverged":
        factory.search()
        assert "ewc: 2 of 2 trials diverged" in summary(factory.results)
    paths = {path.name: path for path in write_report(factory.results)}
    assert len(pd.read_parquet(paths["trials.parquet"])) == 2 * (stage == "all diverged")
    assert "none is ranked" in paths["index.html"].read_text()
    assert "No trial is complete" in summary(factory.results)


def test_before_the_confirmation_figures_are_on_validation_and_have_no_intervals(tmp_path):
    results = Factory(tmp_path / "s", seeds=3).sweep(trials=3, confirm=0)
    charts = charts_of(results)
    assert not {"drift", "capacity", "units", "importance"}.intersection(charts)
    assert set(charts["accuracy"].numbers["split"]) == {"validation"}
    assert charts["accuracy"].numbers["accuracy_low"].isna().all()
    assert "unconfirmed" in charts["accuracy"].caption
    assert "Ranking" not in summary(results)
    assert "confirm=5 confirm_trials=" in summary(results)


def test_a_figure_never_mixes_splits_and_names_what_it_leaves_out(tmp_path):
    verdicts = {("l2", "confirm", None, 1000): "diverged"}
    charts = charts_of(Factory(tmp_path / "s", verdicts=verdicts).sweep(trials=2))
    assert set(charts["accuracy"].numbers["method"]) == {"vanilla", "ewc"}
    assert charts["accuracy"].caption.count("l2") == 1
    assert "1 of 5 diverged" in charts["pareto"].caption


def test_other_tasks_get_other_panels_and_figures(tmp_path):
    results = Factory(tmp_path / "s", tune_tasks=2, confirm_on=("toy", "other")).sweep(2, 2)
    charts = charts_of(results)
    assert charts["pareto"].numbers.groupby("panel")["split"].agg(set).to_dict() == {
        "The first 2 tasks of toy, quick protocol": {"validation"},
        "toy, quick protocol": {"test"},
        "other, quick protocol": {"test"},
    }
    assert "on toy" in charts["matrix"].caption
    assert "on other" in charts["matrix-other"].caption
    assert summary(results).count("Ranking on") == 2


@pytest.mark.parametrize(
    "options",
    [
        {"tasks": 1, "objectives": ("single_head_accuracy", "stored_bytes")},
        {"tasks": 50, "labels": ("vanilla",)},
    ],
)
@pytest.mark.slow
def test_every_figure_of_an_extreme_sweep_is_drawn_without_a_warning(tmp_path, options):
    results = Factory(tmp_path / "s", **options).sweep(trials=2, confirm=1)
    findings = Findings(results)
    pictures = [render(chart, ["png"]) for chart in charts_of(results).values()]
    html = page(findings, pictures, all_tables(findings)).decode()
    assert html.count("<figure>") == len(pictures) >= 8
    assert "With one seed there is no confidence interval" in html


def test_methods_differ_in_more_than_colour():
    styles = [nth_style(index) for index in range(18)]
    assert len({(style.colour, style.marker) for style in styles}) == 18
    assert len({style.marker for style in styles[:6]}) == 6


@pytest.mark.parametrize(("seeds", "has_band"), [(1, False), (2, False), (3, True)])
def test_a_curve_has_a_band_only_with_enough_seeds(tmp_path, seeds, has_band):
    factory = Factory(tmp_path / "s", labels=("ewc",), seeds=seeds, on_disk=False)
    chart = pareto(Findings(factory.sweep(trials=5, confirm=0)))
    assert (b"95% band" in render(chart, ["svg"]).images["svg"]) == has_band
