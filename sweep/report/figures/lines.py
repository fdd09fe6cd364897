"""Lines along a sequence, with their standard errors."""

import math
from collections.abc import Mapping

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sweep.report.figures.styles import Style

_MOST_MARKERS = 10


def draw_lines(
    axes: Axes, numbers: pd.DataFrame, x: str, y: str, styles: Mapping[str, Style], size: float = 3
) -> None:
    """One line per method, with a marker at whole values of `x` and a band of ± one error."""
    for label, points in numbers.groupby("method", sort=False):
        style, places = styles[label], points[x].to_numpy()
        if (error := points[f"{y}_se"]).notna().any():
            low, high = points[y] - error, points[y] + error
            if len(places) > 1:
                axes.fill_between(places, low, high, color=style.colour, alpha=0.12, lw=0)
            else:
                axes.vlines(places, low, high, color=style.colour, alpha=0.4, lw=0.8)
        whole = [index for index, place in enumerate(places) if place % 1 == 0]
        marked = whole[:: -math.ceil(len(whole) / _MOST_MARKERS)]
        axes.plot(places, points[y].to_numpy(), markevery=marked, ms=size, **style.as_line())
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def band_note(numbers: pd.DataFrame) -> str:
    has_bands = numbers[numbers.columns[-1]].notna().any()
    return " Shaded bands are ± one standard error over seeds." if has_bands else ""
