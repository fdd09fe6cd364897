"""One style for every figure, at the size at which a paper prints it."""

import io
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import matplotlib.style
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from rich.cells import cell_len, chop_cells

from sweep.report.figures.fonts import DEFAULT_FAMILY, complaint, families_for
from sweep.report.figures.styles import Style
from sweep.report.table_formats import as_csv

FORMATS = ("png", "pdf", "svg")
#: Inches: one column of a two-column paper.
COLUMN = 3.4
GREY = "#666666"

_STYLE: dict[str, Any] = {
    "font.size": 7,
    "axes.titlesize": 7,
    "xtick.labelsize": 6.5,
    "ytick.labelsize": 6.5,
    "legend.fontsize": 6.5,
    "figure.labelsize": 7,
    "figure.titlesize": 7,
    "axes.titlepad": 3,
    "axes.titley": 1.0,  # a fixed place spares measuring every panel at every draw
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.major.size": 2.5,
    "ytick.major.size": 2.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "lines.linewidth": 1.0,
    "lines.markersize": 3,
    "legend.frameon": False,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.4,
    "legend.handlelength": 1.8,
    "legend.labelspacing": 0.3,
    "legend.borderaxespad": 0.2,
    "savefig.dpi": 300,
    "text.parse_math": False,  # a $ in a name is a dollar sign
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.hashsalt": "sweep",
}
#: Without dates, equal results give equal files.
_METADATA: dict[str, Any] = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    numbers: pd.DataFrame
    draw: Callable[[Figure], None]
    #: Further tables of what is drawn. Each is saved as `<name>-<key>.csv`.
    more_numbers: Mapping[str, pd.DataFrame] = field(default_factory=dict)


@dataclass(frozen=True)
class Picture(Chart):
    #: By format.
    images: dict[str, bytes] = field(kw_only=True)


class PaperFigure(Figure):
    """For a user to change. It is saved as the report's files are, whatever their rcParams."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with matplotlib.rc_context({key: _STYLE[key] for key in ("savefig.dpi", "pdf.fonttype")}):
            super().savefig(*args, **options)

    def _repr_png_(self) -> bytes:
        """Without it, a notebook shows a figure only after pyplot has made one."""
        self.savefig(buffer := io.BytesIO(), format="png", dpi=150)
        return buffer.getvalue()


def render(chart: Chart, formats: Sequence[str] = FORMATS) -> Picture:
    images = {}
    with _laid_out(chart) as (figure, missing):
        figure.set_layout_engine(None)  # laid out once, for all formats
        for ending in formats:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=ending, metadata=_METADATA[ending])
            images[ending] = buffer.getvalue()
    if missing:
        chart = replace(chart, caption=f"{chart.caption} {complaint(missing)}")
    return Picture(**vars(chart), images=images)


def live_figure(chart: Chart) -> Figure:
    """It keeps its layout engine, so it makes room for what the user changes."""
    with _laid_out(chart) as (figure, _):
        return figure


def add_panels(
    figure: Figure, count: int, per_row: int, height: float, **shared: Any
) -> list[Axes]:
    """`count` panels in a figure as wide as a paper's column, each `height` inches tall."""
    per_row = min(per_row, count)
    rows = math.ceil(count / per_row)
    figure.set_size_inches(COLUMN, rows * height + 0.4)
    grid = list(figure.subplots(rows, per_row, squeeze=False, **shared).flat)
    for index in range(count, len(grid)):
        grid[index].remove()
        grid[index - per_row].xaxis.set_tick_params(labelbottom=True)
    return grid[:count]


def legend(figure: Figure, styles: Mapping[str, Style], keys: Mapping[str, Artist] = {}) -> None:
    """Put the methods above the panels and other keys below them, in room added for that."""
    lines = {label: Line2D([], [], ms=4, **style.as_line()) for label, style in styles.items()}
    width, height = figure.get_size_inches()
    places: dict[Any, Mapping[str, Artist]] = {
        "outside upper center": lines,
        "outside lower center": keys,
    }
    for place, entries in places.items():
        if not entries:
            continue
        labels = [shortened(label, 48) for label in entries]
        inches = [0.3 + 0.052 * cell_len(label) for label in labels]
        per_row = len(labels) if sum(inches) < width else max(1, int(width / max(inches)))
        rows = math.ceil(len(labels) / per_row)
        figure.legend(entries.values(), labels, loc=place, ncols=math.ceil(len(labels) / rows))
        height += 0.125 * rows + 0.05
    figure.set_size_inches(width, height)


def shortened(name: str, most: int) -> str:
    """Cut from the middle, since variants of a method tend to differ at the end."""
    if cell_len(name) <= most:  # a Chinese character is two cells wide
        return name
    start, end = chop_cells(name, most // 2)[0], chop_cells(name[::-1], most // 2 - 1)[0]
    return f"{start}…{end[::-1]}"


def picture_files(picture: Picture, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    for ending, image in picture.images.items():
        yield f"{prefix}{picture.name}.{ending}", image
    yield f"{prefix}{picture.name}.csv", as_csv(picture.numbers)
    for key, numbers in picture.more_numbers.items():
        yield f"{prefix}{picture.name}-{key}.csv", as_csv(numbers)


@contextmanager
def _laid_out(chart: Chart) -> Iterator[tuple[Figure, str]]:
    """The figure, and the characters in it that no font has."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # we warn once, and name the fix
        figure = _drawn(chart)
        texts = [text.get_text() for text in figure.findobj(Text)]
        families, missing = families_for("".join(texts))
        if families:
            matplotlib.rcParams["font.family"] = [DEFAULT_FAMILY, *families]
            figure = _drawn(chart)
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        yield figure, missing


def _drawn(chart: Chart) -> Figure:
    figure = PaperFigure(layout="constrained")
    chart.draw(figure)
    return figure
