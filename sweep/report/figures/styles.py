"""A colour and a marker for each method, so that no figure relies on colour alone."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

from sweep.results.grid import method_of
from sweep.store.records import StudyRecord

# Okabe and Ito's colour-blind-safe palette, with Tol's wine for its yellow, which fades on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255")
#: No method has one of these.
_OTHER_COLOURS = ("#332288", "#B8860B", "#888888", "#9467BD", "#5C4033")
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
    """By label. Vanilla, the baseline, is a black X. In a grid, a method keeps its colour."""
    studies = list({study.label: study for study in studies}.values())
    return styles_among(studies, {study.label: study for study in studies})


def styles_among(
    studies: Iterable[StudyRecord], drawn: Mapping[str, StudyRecord]
) -> dict[str, Style]:
    """For lines that each show one of the studies, whose order decides the colours."""
    firsts: dict[str, Style] = {}
    indices = count()
    for study in studies:
        if method_of(study) not in firsts:
            plain = study.method == "vanilla" and BASELINE not in firsts.values()
            firsts[method_of(study)] = BASELINE if plain else nth_style(next(indices))
    earlier: defaultdict[str, Iterator[int]] = defaultdict(count)
    return {
        label: _variant(firsts[method_of(study)], next(earlier[method_of(study)]))
        for label, study in drawn.items()
    }


def nth_style(index: int) -> Style:
    lap, place = divmod(index, len(_COLOURS))
    return Style(_COLOURS[place], *_MARKERS[index % len(_MARKERS)], _LINES[lap % len(_LINES)])


def other_style(index: int) -> Style:
    """For what is not a method, such as an objective or a class."""
    colour = _OTHER_COLOURS[index % len(_OTHER_COLOURS)]
    return Style(colour, *_MARKERS[index % len(_MARKERS)], _LINES[index % len(_LINES)])


def _variant(first: Style, step: int) -> Style:
    """The same colour, with another marker and line."""
    if not step:
        return first
    place = -1 if first == BASELINE else _MARKERS.index((first.marker, first.symbol))
    # Backwards through the lines, or it would look like the method that next gets this colour.
    line = _LINES[(_LINES.index(first.line) - step + step // len(_MARKERS)) % len(_LINES)]
    return Style(first.colour, *_MARKERS[(place + step) % len(_MARKERS)], line)
