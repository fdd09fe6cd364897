"""The headline figure: curves, fronts and confirmed points in the plane of the two objectives."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sweep.report import notes
from sweep.report.figures.canvas import COLUMN, GREY, Chart, legend
from sweep.report.figures.styles import BASELINE, Style, styles_of
from sweep.report.findings import Findings, MethodFindings, estimate_of, split_of, strength_of
from sweep.report.text import titled
from sweep.results.trials import Trial


@dataclass(frozen=True)
class Alike:
    """Complete trials that trained the same tasks under the same protocol, by method."""

    title: str
    sequence: str
    trials: dict[str, list[Trial]]


@dataclass(frozen=True)
class Panel:
    title: str
    objectives: tuple[str, str]
    points: pd.DataFrame


def pareto(findings: Findings, only: MethodFindings | None = None) -> Chart:
    styles = styles_of(method.study for method in findings.methods)
    caption = notes.search_scoring(findings)
    if findings.header.seeds:
        lead = (
            "For each method, the dotted line joins the search trials in which only the strength "
            "changes. The other line is the Pareto front of all its search trials."
        )
        caption = f"{lead} {caption}"
    if findings.confirmed_on:
        caption += (
            f" Large points with error bars are confirmed settings. {notes.scoring(findings)}"
        )
    methods = [only] if only else findings.methods
    lost = [line for method in methods for line in notes.lost_confirmations(method)]
    return chart_of(panels_of(findings, methods), styles, " ".join([caption, *lost]))


def trials_by_panel(findings: Findings, methods: Sequence[MethodFindings]) -> list[Alike]:
    """The search's trials, and apart from them each confirmation that trained other tasks."""
    ending = f", {notes.protocol(findings)} protocol"
    home, searched = findings.header.sequence, notes.searched_on(findings)
    title = searched if searched == home else searched[0].upper() + searched[1:]
    found = [Alike(title + ending, home, {method.label: method.complete for method in methods})]
    for sequence in findings.confirmed_on:
        if not findings.repeats_search(sequence):
            found.append(Alike(sequence + ending, sequence, {}))
        panel = found[0 if findings.repeats_search(sequence) else -1]
        for method in methods:
            panel.trials.setdefault(method.label, []).extend(
                trial
                for trial in method.confirmations
                if trial.state == "complete" and trial.record.sequence == sequence
            )
    is_idle = not findings.header.seeds and home not in findings.confirmed_on
    return found[1:] if is_idle and found[1:] else found


def panels_of(findings: Findings, methods: Sequence[MethodFindings]) -> list[Panel]:
    ends = [name + end for name in findings.objectives for end in ("", "_low", "_high")]
    columns = ["method", "trial", "phase", "split", "seeds", "strength", *ends]
    columns += ["on_curve", "on_front", "thesis_default"]
    panels = []
    for alike in trials_by_panel(findings, methods):
        rows = [row for m in methods for row in _rows(findings, m, alike.trials[m.label])]
        points = pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(ends, float))
        panels.append(Panel(alike.title, findings.objectives, points))
    return panels


def chart_of(panels: Sequence[Panel], styles: Mapping[str, Style], caption: str) -> Chart:
    numbers = pd.concat([panel.points.assign(panel=panel.title) for panel in panels])

    def draw(figure: Figure) -> None:
        across = min(len(panels), 2)
        rows = math.ceil(len(panels) / across)
        figure.set_size_inches(COLUMN * across, 2.8 * rows)
        grid = figure.add_gridspec(rows, across, wspace=0.06, hspace=0.06)
        for index, panel in enumerate(panels):
            _draw_panel(figure.add_subplot(grid[index]), panel, styles)
        present = set(numbers["method"])
        legend(
            figure, {label: styles[label] for label in styles if label in present}, _keys(numbers)
        )

    return Chart("pareto", "Trade-off", caption, numbers, draw)


def _rows(
    findings: Findings, method: MethodFindings, trials: list[Trial]
) -> list[dict[str, object]]:
    curve, front = ({id(trial) for trial in group} for group in (method.curve, method.front))
    thesis_default = method.thesis_default
    rows = []
    for trial in trials:
        row: dict[str, object] = {
            "method": method.label,
            "trial": trial.number,
            "phase": trial.record.phase,
            "split": split_of(trial),
            "seeds": len(trial.seeds),
            "strength": strength_of(trial),
            "on_curve": id(trial) in curve,
            "on_front": id(trial) in front,
            "thesis_default": trial is thesis_default,
        }
        for name in findings.objectives:
            if value := estimate_of(trial, name):
                row |= {name: value.mean, f"{name}_low": value.low, f"{name}_high": value.high}
        rows.append(row)
    return rows


def _draw_panel(axes: Axes, panel: Panel, styles: Mapping[str, Style]) -> None:
    x, y = panel.objectives
    splits = set(panel.points["split"])
    for (label, phase), points in panel.points.groupby(["method", "phase"], sort=False):
        if phase == "search":
            _draw_search(axes, points, x, y, styles[label], faint="test" in splits)
        else:
            _draw_confirmed(axes, points, x, y, styles[label])
    split = f"{'test' if 'test' in splits else 'validation'} split"
    split += "; faint: validation" if len(splits) == 2 else ""
    axes.set(xlabel=f"{titled(x)}\n{split}", ylabel=f"{titled(y)}\n{split}")
    axes.set_title("\n".join(textwrap.fill(line, 54) for line in panel.title.splitlines()))
    axes.grid(color="#ececec", linewidth=0.5)
    axes.set_axisbelow(True)
    if not splits:
        axes.set(xticks=[], yticks=[])
        axes.text(0.5, 0.5, "No trial is complete", ha="center", transform=axes.transAxes)


def _draw_search(
    axes: Axes, points: pd.DataFrame, x: str, y: str, style: Style, faint: bool
) -> None:
    alpha = 0.4 if faint else 1.0
    curve = points[points["on_curve"]].sort_values("strength")
    front = points[points["on_front"]].sort_values(x)
    rest, thesis = points[~points["on_front"]], points[points["thesis_default"]]
    marks: dict[str, Any] = {"color": style.colour, "marker": style.marker, "mew": 0}
    crowd = min(1.0, 10 / math.sqrt(len(points)))
    axes.plot(
        rest[x], rest[y], ls="", ms=2.8, alpha=alpha * 0.6 * crowd, rasterized=crowd < 1, **marks
    )
    axes.plot(curve[x], curve[y], ls=":", lw=0.8, color=style.colour, alpha=alpha)
    size = 3.8 if len(points) > 1 or faint else 6
    axes.plot(front[x], front[y], ls=style.line, ms=size, alpha=alpha, zorder=3, **marks)
    axes.plot(thesis[x], thesis[y], "o", ms=7.5, mfc="none", mec=style.colour, mew=0.6, zorder=3)


def _draw_confirmed(axes: Axes, points: pd.DataFrame, x: str, y: str, style: Style) -> None:
    axes.errorbar(
        points[x],
        points[y],
        xerr=(points[f"{x}_high"] - points[x]).fillna(0),
        yerr=(points[f"{y}_high"] - points[y]).fillna(0),
        ls="",
        elinewidth=0.7,
        color=style.colour,
        zorder=4,
    )
    # Over every bar, and the baseline over all: a weak penalty lands right on it.
    drawn_as: dict[str, Any] = {**style.as_line(), "ls": "", "mec": "white", "mew": 0.4}
    axes.plot(points[x], points[y], ms=5.5, zorder=6 if style == BASELINE else 5, **drawn_as)


def _keys(numbers: pd.DataFrame) -> dict[str, Artist]:
    keys: dict[str, Artist] = {}
    if (numbers["phase"] == "confirm").any():
        keys["confirmed, 95% interval"] = Line2D([], [], color=GREY, marker="+", ms=7, ls="")
    if numbers["on_front"].any():
        keys["Pareto front"] = Line2D([], [], color=GREY)
    if numbers["on_curve"].any():
        keys["strength curve"] = Line2D([], [], color=GREY, ls=":", lw=0.8)
    if numbers["thesis_default"].any():
        keys["thesis's strength"] = Line2D(
            [], [], color=GREY, marker="o", ms=6.5, mfc="none", mew=0.6, ls=""
        )
    return keys
