"""The figures under `figures/`, in the order of the page."""

from clmodels.errors import InputError
from sweep.report.figures import accuracy, losses, probes, search
from sweep.report.figures.canvas import Chart
from sweep.report.figures.grid import grid_charts
from sweep.report.figures.recommended_runs import recommended_runs
from sweep.report.figures.tradeoff import pareto
from sweep.report.findings import Findings

_ALONG_THE_SEQUENCE = (
    accuracy.average_accuracy,
    accuracy.heads,
    accuracy.matrix,
    accuracy.task_accuracy,
    losses.losses,
    probes.drift,
    probes.capacity,
    probes.units,
)
_OF_THE_SEARCH = (search.strength, search.hypervolume, search.importance)


def all_charts(findings: Findings) -> list[Chart]:
    """Those that the results have numbers for."""
    charts: list[Chart | None] = [*grid_charts([findings])]
    charts += [
        make(recommended)
        for recommended in recommended_runs(findings)
        for make in _ALONG_THE_SEQUENCE
    ]
    charts += [make(findings) for make in _OF_THE_SEARCH]
    return [chart for chart in charts if chart]


def chart_named(findings: Findings, name: str) -> Chart:
    """By the name of its files, without their ending."""
    headline = pareto(findings)
    if name == headline.name:
        return headline
    charts = {chart.name: chart for chart in all_charts(findings)}
    if found := charts.get(name.removeprefix("figures/")):
        return found
    names = ", ".join([headline.name, *charts])
    raise InputError(f"{findings.name} has no figure {name!r}. Choose from: {names}.")
