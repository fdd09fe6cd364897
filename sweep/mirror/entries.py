"""What MLflow should hold for a trial and for a method, as plain data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from sweep.keys.spelling import spell
from sweep.mirror.series import Point, is_searched
from sweep.report.figures.styles import styles_of
from sweep.report.findings import (
    Findings,
    MethodFindings,
    estimate_of,
    mishap,
    outcomes_of,
    split_of,
)
from sweep.report.text import counted
from sweep.results.describe import searched, train_command
from sweep.results.progress import repeats_of
from sweep.results.trials import Results, Trial
from sweep.store.records import digest


@dataclass(frozen=True)
class Entry:
    """One MLflow run. Times come from the store, so that writing it again adds nothing."""

    name: str
    status: str
    started: float
    ended: float
    params: dict[str, str]
    tags: dict[str, str]
    points: list[Point]


def trial_version(trial: Trial) -> str:
    """Changes when a finished trial does: with more seeds, or a failed run that now succeeded."""
    return digest(trial.number, sorted(run.id for run in trial.runs.values()))


def trial_entry(results: Results, trial: Trial) -> Entry:
    record, split = trial.record, split_of(trial)
    name = f"{trial.name} {searched(results, trial)}".strip()
    if record.phase == "confirm":
        name += f" (confirmed on {record.sequence})"
    tags = {
        "method": trial.study.label,
        "trial": str(trial.number),
        "phase": record.phase,
        "split": split,
        "state": trial.state,
        "origin": record.origin,
        "sequence": record.sequence,
        "mlflow.note.content": _note(results, trial),
    }
    params = _params(results, {"method": trial.study.method, **record.setting})
    complete = trial.state == "complete"
    points = _trial_points(trial) if complete else []
    status = "FINISHED" if complete else "FAILED"
    return Entry(name, status, record.created, _ended(trial), params, tags, points)


def method_entry(findings: Findings, method: MethodFindings) -> Entry:
    """Its figures are those of its recommended trial, at a step that counts trials and repeats."""
    results, done = findings.results, len(method.search)
    progress = f"{done} of {method.budget.trials} trials" if findings.header.seeds else "no search"
    tags = {"method": method.label, "progress": progress, "split": "validation"}
    tags["mlflow.runColor"] = styles_of(results.studies)[method.label].colour  # as in the figures
    points: list[Point] = []
    if pick := method.pick:
        figures = {name: findings.figure(pick, name) for name in pick.means["validation"]}
        means = {name: figure.mean for name, figure in figures.items() if figure}
        points += _figures(means, step=done + repeats_of(results, method.study)[0])
        tags["recommended"] = pick.name
        tags["mlflow.note.content"] = _method_note(results, pick)
    # Never RUNNING, which would stay behind if the sweep were killed.
    status = "FINISHED" if is_searched(findings, method) else "SCHEDULED"
    ended = max(map(_ended, method.search), default=method.study.created)
    params = _params(results, {"method": method.study.method, **method.study.pins})
    return Entry(method.label, status, method.study.created, ended, params, tags, points)


def _trial_points(trial: Trial) -> list[Point]:
    split = split_of(trial)
    points = _figures(trial.means[split])
    if trial.record.phase == "confirm":
        points += _figures(trial.means.get("validation", {}), "validation/")
        found = {name: estimate_of(trial, name) for name in trial.means[split]}
        points += _figures({n: value.margin for n, value in found.items() if value}, "margin95/")
    scores = [outcome.scores[split] for outcome in outcomes_of(trial)]
    matrices = [each.accuracy for each in scores]
    digits = len(str(len(matrices[0]) - 1))
    for step, rows in enumerate(zip(*matrices, strict=True)):
        row = [fmean(values) for values in zip(*rows, strict=True)]
        points.append(("accuracy/average", scores[0].average(row), step))
        points += [(f"accuracy/task_{j:0{digits}}", value, step) for j, value in enumerate(row)]
    return points + _loss_points(trial)


def _loss_points(trial: Trial) -> list[Point]:
    """Of its first seed. The step counts training steps."""
    return [
        ("loss/" + re.sub(r"[^\w\- ]", "_", name), value, step)
        for name, curve in outcomes_of(trial)[0].losses.items()
        for step, value in curve
    ]


def _figures(figures: Mapping[str, float | None], prefix: str = "", step: int = 0) -> list[Point]:
    return [(prefix + name, value, step) for name, value in figures.items() if value is not None]


def _params(results: Results, values: Mapping[str, object]) -> dict[str, str]:
    values = {"protocol": results.header.protocol.name, **values}
    return {re.sub(r"[^\w.\- ]", "_", key)[:250]: spell(values[key])[:6000] for key in values}


def _method_note(results: Results, pick: Trial) -> str:
    kind = "estimates" if results.header.spread else "means"
    said = (
        f"The metrics without a prefix are {kind} for the recommended setting, on the validation "
        "split. Those under `curve/` and `front/` are series along the strength. MLflow lists only "
        "their last point, so look at them in a chart. This command trains the recommended setting:"
    )
    return f"{said}\n\n{_code(train_command(results, pick))}"[:8000]


def _note(results: Results, trial: Trial) -> str:
    said = mishap(trial) or f"Means over {counted(len(trial.seeds), 'seed')}"
    errors = [run.error[-3000:] for run in trial.runs.values() if run.error][:1]
    logs = [run.log for run in trial.runs.values() if run.log and run.error][:1]
    blocks = map(_code, [train_command(results, trial), *logs, *errors])
    return "\n\n".join([f"{said}, on the {split_of(trial)} split.", *blocks])[:8000]


def _code(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def _ended(trial: Trial) -> float:
    return max(trial.record.created, *(run.created for run in trial.runs.values()))
