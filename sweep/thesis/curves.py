"""Figure 4.9: each method's ladder of strengths, beside the thesis's one point for it."""

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sweep.keys.spelling import spell
from sweep.report.figures.canvas import COLUMN, GREY, Chart, legend
from sweep.report.figures.styles import styles_of
from sweep.report.findings import ladder_of, strength_of
from sweep.report.table_formats import Cell, Column, Table
from sweep.results.trials import Results, Trial
from sweep.thesis.experiments import Exhibit
from sweep.thesis.launches import Launches
from sweep.thesis.tables import ABOVE_VANILLA, TITLES, describe_ours, entries_of

_MEASURES = ("forgetting", "intransigence", ABOVE_VANILLA)


def curves_table(name: str, exhibit: Exhibit, launches: Launches, results: Results) -> Table:
    trials: dict[str, list[Trial]] = {method: [] for method in exhibit.methods}
    trials |= {study.label: results.trials(study, "search") for study in results.studies}
    (sequence,) = exhibit.sequences
    vanilla = next(iter(trials["vanilla"]), None)
    rows: list[dict[str, Cell]] = []
    for method in exhibit.methods:
        theirs: dict[str, Cell] = {}
        for trial in ladder_of(trials[method]) or trials[method]:
            found = [*entries_of(exhibit, method, sequence, trial, vanilla, "validation")]
            row: dict[str, Cell] = {"method": method, "source": "ours", ABOVE_VANILLA: 0.0}
            row["strength"] = spell(strength_of(trial)) if trial.study.strength_key else ""
            rows.append(row | {entry.measure: entry.ours for entry in found})
            theirs = row | {entry.measure: entry.theirs for entry in found}
        if theirs:
            strength = exhibit.experiment.rows[method].pins.get(f"{method}.strength", "")
            rows.append(theirs | {"source": "thesis", "strength": strength})
    columns = [Column(key, key.capitalize()) for key in ("method", "source", "strength")]
    columns += [Column(measure, TITLES[measure]) for measure in _MEASURES]
    title = f"{exhibit.title}: {sequence}"
    caption = (
        f"{describe_ours(launches, 'validation')} The thesis gives no numbers for its "
        "curves, so its points are taken from its Tables 4.1 and 4.2."
    )
    return Table(name, title, caption, columns, rows, groups=("method",))


def curves_chart(table: Table, results: Results) -> Chart:
    points = pd.DataFrame(table.numbers()).astype(dict.fromkeys(_MEASURES, float))
    styles = styles_of(results.studies)

    def draw(figure: Figure) -> None:
        figure.set_size_inches(COLUMN, 2.6)
        axes = figure.add_subplot(
            xlabel=TITLES["forgetting"], ylabel=TITLES[ABOVE_VANILLA], title=table.title
        )
        for (method, source), own in points.groupby(["method", "source"], sort=False):
            drawn_as = styles[method].as_line()
            if source == "thesis":
                drawn_as |= {"marker": "*", "ms": 8, "mfc": "none", "mew": 0.7}
            axes.plot(own["forgetting"], own[ABOVE_VANILLA], **drawn_as)
        star = Line2D([], [], color=GREY, marker="*", ms=8, mfc="none", mew=0.7, ls="")
        shown = {method: styles[method] for method in points["method"].unique()}
        legend(figure, shown, {"the thesis's setting and protocol": star})

    return Chart(table.name, table.title, table.caption, points, draw)
