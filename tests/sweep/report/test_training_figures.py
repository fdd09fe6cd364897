"""The figures along the sequence, as they are drawn."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from scipy import stats

from sweep.report.figures.canvas import live_figure
from sweep.report.figures.catalogue import all_charts, chart_named
from sweep.report.findings import Findings
from tests.sweep.report.factory import Factory, by_hand


def edited(results, change):
    for key, run in results.runs.items():
        results.runs[key] = run.replace(outcome=change(run.spec, run.outcome))
    results._complete.clear()
    results._listed.clear()
    return Findings(results)


def test_accuracy_ends_at_the_rankings_mean_with_one_standard_error(tmp_path):
    def halfway_on_two_seeds(spec, outcome):
        scores = {name: replace(each, during=[]) for name, each in outcome.scores.items()}
        return outcome if spec.seed < 1002 else replace(outcome, scores=scores)

    results = Factory(tmp_path / "s", ("ewc",)).sweep(trials=1, confirm=3)
    findings = edited(results, halfway_on_two_seeds)
    final = by_hand(results, findings.methods[0].confirmations[0]).final
    chart = chart_named(findings, "accuracy")
    (axes,) = live_figure(chart).axes
    (line,), (band,) = axes.lines, axes.collections
    assert list(line.get_xdata()) == [1, 2, 3, 4]
    assert line.get_ydata()[-1] == pytest.approx(final.mean())
    ends = [y for x, y in band.get_paths()[0].vertices if x == 4]
    assert np.ptp(ends) == pytest.approx(2 * stats.sem(final))
    assert list(chart.numbers["seeds"]) == [2, 3] * 4


@pytest.mark.parametrize(("tasks", "methods"), [(3, 3), (4, 3), (5, 5)])
def test_the_figures_in_a_matrix_stand_apart(tmp_path, tasks, methods):
    def perfect(spec, outcome):
        for scores in outcome.scores.values():
            scores.accuracy[:] = [[100.0] * len(row) for row in scores.accuracy]
        return outcome

    results = Factory(tmp_path / "s", tuple("abcde"[:methods]), tasks).sweep(trials=1, confirm=1)
    figure = live_figure(chart_named(edited(results, perfect), "matrix"))
    FigureCanvasAgg(figure).draw()
    last_row = [text.get_window_extent() for text in figure.axes[0].texts[-tasks:]]
    assert min(b.x0 - a.x1 for a, b in pairwise(last_row)) > last_row[0].width / 3  # a digit


def test_losses_are_means_over_seeds_with_a_panel_for_each_name(ordinary):
    findings = Findings(ordinary)
    chart = chart_named(findings, "losses")
    task, term = live_figure(chart).axes
    runs = findings.methods[-1].confirmed_pick("toy").runs.values()
    wanted = np.mean([run.outcome.losses["ewc"] for run in runs], axis=0)
    curves = [[line for line in axes.lines if len(line.get_xdata()) > 2] for axes in (task, term)]
    assert (term.get_title(), len(curves[0]), len(curves[1])) == ("ewc", 3, 2)
    np.testing.assert_allclose(curves[1][-1].get_xydata(), wanted)


def test_seeds_whose_losses_cannot_be_averaged_are_left_out(tmp_path):
    def change(spec, outcome):
        changes = {1000: {"losses": {}}, 1003: {"steps": [7] * 4, "losses": {"task": [(7, 1.0)]}}}
        return replace(outcome, **changes.get(spec.seed, {}))

    results = Factory(tmp_path / "s", ("vanilla",)).sweep(trials=1, confirm=4)
    chart = chart_named(edited(results, change), "losses")
    assert (set(chart.numbers["seeds"]), len(chart.numbers)) == ({2}, 40)
    assert "are left out" in chart.caption
    without = edited(results, lambda _, outcome: replace(outcome, losses={}))
    assert "losses" not in [chart.name for chart in all_charts(without)]
