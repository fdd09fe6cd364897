"""A colour and a marker for each method, so that no figure relies on colour alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import count
from typing import Any

from sweep.store.records import StudyRecord

# Okabe and Ito's colour-blind-safe palette, with Tol's wine for its yellow, which fades on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255")
#: Each marker's name in matplotlib and in Plotly. Their number is coprime with the colours'.
_MARKERS = (
    ("o", "circle"),
    ("s", "square"),
    ("^", "triangle-up"),
    ("D", "diamond"),
    ("v", "triangle-down"),
    ("P", "cross"),
)
_LINES = ("-", "--", "-.")


@dataclass(frozen=True)
class Style:
    colour: str
    marker: str
    symbol: str
    line: str = "-"

    def as_line(self) -> dict[str, Any]:
        """Keywords for matplotlib."""
        return {"color": self.colour, "marker": self.marker, "ls": self.line, "mew": 0.3}


BASELINE = Style("#000000", "X", "x")


def styles_of(studies: Iterable[StudyRecord]) -> dict[str, Style]:
    """By label. Vanilla, the baseline, is a black X."""
    styles: dict[str, Style] = {}
    indices = count()
    for study in studies:
        if study.label not in styles:
            plain = study.method == "vanilla" and BASELINE not in styles.values()
            styles[study.label] = BASELINE if plain else nth_style(next(indices))
    return styles


def nth_style(index: int) -> Style:
    lap, place = divmod(index, len(_COLOURS))
    return Style(_COLOURS[place], *_MARKERS[index % len(_MARKERS)], _LINES[lap % len(_LINES)])
