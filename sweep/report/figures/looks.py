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
class Look:
    colour: str
    marker: str
    symbol: str
    line: str = "-"

    def as_line(self) -> dict[str, Any]:
        """Keywords for matplotlib."""
        return {"color": self.colour, "marker": self.marker, "ls": self.line, "mew": 0.3}


BASELINE = Look("#000000", "X", "x")


def looks_of(studies: Iterable[StudyRecord]) -> dict[str, Look]:
    """By label. Vanilla, the baseline, is a black X."""
    looks: dict[str, Look] = {}
    indices = count()
    for study in studies:
        if study.label not in looks:
            plain = study.method == "vanilla" and BASELINE not in looks.values()
            looks[study.label] = BASELINE if plain else nth_look(next(indices))
    return looks


def nth_look(index: int) -> Look:
    lap, place = divmod(index, len(_COLOURS))
    return Look(_COLOURS[place], *_MARKERS[index % len(_MARKERS)], _LINES[lap % len(_LINES)])
