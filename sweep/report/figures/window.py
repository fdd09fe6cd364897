"""The part of the objectives' plane that a figure shows: where the choice is made."""

from dataclasses import replace

import pandas as pd

from sweep.report.panels import Panel
from sweep.results.measures import MEASURES

#: How far the curves are followed past the worst chosen setting, as a share of the window.
_BEYOND = 0.5
_PADDING = 0.05
#: The baseline is left out if it would make an axis this many times as long as the longer one.
_FAR = 3
BASELINE = "vanilla"

Limits = tuple[float, float]


def close_window(panel: Panel) -> tuple[Limits, Limits] | None:
    """Without a far-off baseline, which would crowd all other methods into a corner."""
    whole = window(panel)
    points, curves = (rows[rows["method"] != BASELINE] for rows in (panel.points, panel.curves))
    if not whole or points["method"].nunique() < 2 or not _has_one_unit(panel):
        return whole
    close = window(replace(panel, points=points, curves=curves))
    return close if close and _longer_side(whole) > _FAR * _longer_side(close) else whole


def window(panel: Panel) -> tuple[Limits, Limits] | None:
    """All chosen settings with their intervals, and the curves except for their hopeless ends."""
    confirmed = panel.points[panel.points["phase"] == "confirm"]
    chosen = [part for part in (panel.curves[panel.curves["recommended"]], confirmed) if len(part)]
    if not chosen:
        return None
    points = pd.concat(chosen)
    cores = {name: _core(points, panel.curves, name) for name in panel.objectives}
    widths = {name: high - low for name, (low, high) in cores.items()}
    if _has_one_unit(panel):
        widths = dict.fromkeys(widths, max(widths.values()))
    x, y = (_extended(cores[n], panel.curves[n], _BEYOND * widths[n]) for n in panel.objectives)
    return x, y


def _has_one_unit(panel: Panel) -> bool:
    return len({MEASURES[name].unit for name in panel.objectives}) == 1


def _longer_side(limits: tuple[Limits, Limits]) -> float:
    return max(high - low for low, high in limits)


def _core(chosen: pd.DataFrame, curves: pd.DataFrame, name: str) -> Limits:
    ends = chosen[[name, f"{name}_low", f"{name}_high"]].stack().dropna().tolist()
    if len(curves):
        ends.append(curves[name].max() if MEASURES[name].higher_is_better else curves[name].min())
    return min(ends), max(ends)


def _extended(core: Limits, curve: pd.Series, room: float) -> Limits:
    low, high = core
    if len(curve):
        low = min(low, max(curve.min(), low - room))
        high = max(high, min(curve.max(), high + room))
    padding = _PADDING * (high - low) or 0.5
    return low - padding, high + padding
