"""The numbers behind the trade-off figure and the page's plot."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from sweep.report import notes
from sweep.report.findings import Findings, MethodFindings, estimate_of, split_of, strength_of
from sweep.results.stats import Estimate
from sweep.results.trials import Trial

Row = dict[str, object]


@dataclass(frozen=True)
class Alike:
    """Complete trials that trained the same tasks under the same protocol, by method."""

    title: str
    sequence: str
    trials: dict[str, list[Trial]]


@dataclass(frozen=True)
class Panel:
    """One `Alike` as numbers. Each of its splits is drawn on its own axes."""

    title: str
    objectives: tuple[str, str]
    #: One row per trial, with the mean of its runs.
    points: pd.DataFrame
    #: The estimates from the search: the curves, and each method's recommended setting.
    curves: pd.DataFrame

    @property
    def splits(self) -> list[str]:
        found = [split for split in ("validation", "test") if split in set(self.points["split"])]
        return found or ["validation"]


def trials_by_panel(findings: Findings, methods: Sequence[MethodFindings]) -> list[Alike]:
    """The search's trials, and apart from them each confirmation that trained other tasks."""
    ending = f", {notes.protocol(findings, briefly=True)} protocol"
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
    columns = ["method", "trial", "phase", "split", "seeds", "strength", *_ends(findings)]
    columns += ["on_curve", "on_front", "thesis_default", "recommended"]
    panels = []
    for alike in trials_by_panel(findings, methods):
        rows = [row for m in methods for row in _trial_rows(findings, m, alike.trials[m.label])]
        points = pd.DataFrame(rows, columns=columns).astype(dict.fromkeys(_ends(findings), float))
        searched = methods if "search" in set(points["phase"]) else []
        panels.append(
            Panel(alike.title, findings.objectives, points, curves_of(findings, searched))
        )
    return panels


def curves_of(findings: Findings, methods: Sequence[MethodFindings]) -> pd.DataFrame:
    rows = [row for method in methods for row in _curve_rows(findings, method)]
    frame = pd.DataFrame(rows, columns=["method", "recommended", "strength", *_ends(findings)])
    return frame.astype({"recommended": bool} | dict.fromkeys(_ends(findings), float))


def _trial_rows(findings: Findings, method: MethodFindings, trials: list[Trial]) -> Iterator[Row]:
    rungs, front = ({id(trial) for trial in group} for group in (method.rungs, method.front))
    thesis_default = method.thesis_default
    for trial in trials:
        yield {
            "method": method.label,
            "trial": trial.number,
            "phase": trial.record.phase,
            "split": split_of(trial),
            "seeds": len(trial.seeds),
            "strength": strength_of(trial),
            "on_curve": id(trial) in rungs,
            "on_front": id(trial) in front,
            "thesis_default": trial is thesis_default,
            "recommended": method.is_pick(trial),
            **_cells({name: estimate_of(trial, name) for name in findings.objectives}),
        }


def _curve_rows(findings: Findings, method: MethodFindings) -> Iterator[Row]:
    if curve := findings.curve(method):
        for place, strength in enumerate(curve.strengths):
            cells = _cells({name: curve.figures[name][place] for name in findings.objectives})
            yield {"method": method.label, "recommended": False, "strength": strength, **cells}
    if pick := method.pick:
        cells = _cells({name: method.estimates.of(pick, name) for name in findings.objectives})
        yield {"method": method.label, "recommended": True, "strength": strength_of(pick), **cells}


def _cells(figures: Mapping[str, Estimate | None]) -> Row:
    return {
        name + end: number
        for name, value in figures.items()
        if value
        for end, number in {"": value.mean, "_low": value.low, "_high": value.high}.items()
    }


def _ends(findings: Findings) -> list[str]:
    return [name + end for name in findings.objectives for end in ("", "_low", "_high")]
