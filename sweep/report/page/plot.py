"""What the interactive plot shows, as plain data for `plot.js`."""

import base64
from itertools import chain
from typing import Any

import numpy as np

from sweep.report.figures.styles import styles_of
from sweep.report.figures.tradeoff import trials_by_panel
from sweep.report.findings import Findings, MethodFindings, estimate_of, outcomes_of, split_of
from sweep.report.text import counted, show, titled
from sweep.results.describe import searched, train_command
from sweep.results.measures import MEASURES
from sweep.results.trials import Trial


def plot_data(findings: Findings) -> dict[str, Any]:
    styles = styles_of(method.study for method in findings.methods)
    tasks = {name: sequence.tasks for name, sequence in findings.results.sequences.items()}
    return {
        "axes": [titled(name) for name in findings.objectives],
        "measures": [MEASURES[name].title for name in _measures(findings)],
        "methods": [
            {"label": label, "colour": style.colour, "symbol": style.symbol}
            for label, style in styles.items()
        ],
        "panels": [
            {
                "title": panel.title,
                "tasks": tasks.get(panel.sequence, ()),
                "methods": [
                    _series(findings, method, panel.trials.get(method.label, []))
                    for method in findings.methods
                ],
            }
            for panel in trials_by_panel(findings, findings.methods)
        ],
    }


def _series(findings: Findings, method: MethodFindings, trials: list[Trial]) -> dict[str, Any]:
    """The curve, the front and the pick are places in the list of points."""
    places = {id(trial): place for place, trial in enumerate(trials)}
    confirmed = [method.confirmed_pick(name) for name in findings.confirmed_on]
    return {
        "points": [_point(findings, trial) for trial in trials],
        "curve": [places[id(trial)] for trial in method.curve if id(trial) in places],
        "front": [places[id(trial)] for trial in method.front if id(trial) in places],
        "picks": [places[id(trial)] for trial in (*confirmed, method.pick) if id(trial) in places],
    }


def _point(findings: Findings, trial: Trial) -> dict[str, Any]:
    figures = {name: estimate_of(trial, name) for name in _measures(findings)}
    objectives = [value for name in findings.objectives if (value := figures[name])]
    confirmed = trial.record.phase == "confirm"
    seeds = counted(len(trial.seeds), "fresh seed" if confirmed else "seed")
    return {
        "name": trial.name,
        "confirmed": confirmed,
        "scoring": f"{split_of(trial)} split, {seeds}",
        "at": [round(value.mean, 4) for value in objectives],
        "margin": [round(value.margin or 0, 4) for value in objectives],
        "accuracy": round(trial.means[split_of(trial)]["final_accuracy"] or 0, 4),
        "figures": [show(value, name) for name, value in figures.items()],
        "setting": searched(findings.results, trial),
        "command": train_command(findings.results, trial),
        "matrix": _packed_matrix(trial),
    }


def _measures(findings: Findings) -> list[str]:
    return list(dict.fromkeys([*findings.objectives, "final_accuracy"]))


def _packed_matrix(trial: Trial) -> str:
    """The mean matrix, row after row, a byte a cell in whole percent: the page holds thousands."""
    matrices = [outcome.scores[split_of(trial)].accuracy for outcome in outcomes_of(trial)]
    cells = np.mean([list(chain.from_iterable(matrix)) for matrix in matrices], axis=0)
    return base64.b64encode(cells.round().astype(np.uint8).tobytes()).decode()
