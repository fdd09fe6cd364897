"""The table for a paper: methods down, sequences or a grid's values across, the best in bold."""

from sweep.report.layout import Layout
from sweep.report.table import Cell, Column, Table
from sweep.report.text import listed, name_of, show
from sweep.results.measures import MEASURES
from sweep.results.stats import Estimate


def wide_table(layout: Layout, name: str) -> Table:
    """In the CSV file, each column's mean, spread and seeds stand apart."""
    rows: list[dict[str, Cell]] = [{"method": label} for label in layout.rows]
    columns, bold, several = [Column("method", "Method")], set(), len(layout.measures) > 1
    for place in layout.places:
        entries = [cells.get(place) for cells in layout.rows.values()]
        for measure in layout.measures:
            title = layout.title(place) or MEASURES[measure].title
            key = f"{title}: {measure}" if several else title
            title = f"{title}: {name_of(measure)}" if several else title
            figures = [entry.figure(measure, layout.spread) if entry else None for entry in entries]
            shown = Column(f"shown {key}", title, measure, saved=False)
            for row, entry, figure in zip(rows, entries, figures, strict=True):
                if entry and figure:
                    row |= {shown.key: figure, key: figure.mean}
                    row[f"{key}_{layout.spread}"] = figure.margin
                    row[f"{key}_seeds"] = entry.standing.seeds
            endings = ["", *[f"_{layout.spread}"] * (layout.spread != "none"), "_seeds"]
            columns += [shown, *(Column(key + ending, "", hidden=True) for ending in endings)]
            bold |= {(index, shown.key) for index in _best(figures, measure)}
    said = [layout.scoring(), "The best mean of each column is bold." * bool(bold)]
    caption = " ".join(filter(None, [*said, _repeated(layout), layout.gaps()]))
    return Table(name, layout.heading, caption, columns, rows, bold=frozenset(bold))


def _best(figures: list[Estimate | None], measure: str) -> list[int]:
    """All that are printed like the best, if it has any rival."""
    means = {index: figure.mean for index, figure in enumerate(figures) if figure}
    if len(means) < 2:
        return []
    best = (max if MEASURES[measure].higher_is_better else min)(means.values())
    return [index for index, mean in means.items() if show(mean, measure) == show(best, measure)]


def _repeated(layout: Layout) -> str:
    labels = [
        label
        for label, cells in layout.rows.items()
        if any(place != layout.place_of(entry) for place, entry in cells.items())
    ]
    said = "A method outside the grid has the same result in several columns"
    return f"{said}: {listed(labels)}." if labels else ""
