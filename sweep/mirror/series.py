"""A method's curve as MLflow's metric series.

MLflow joins a line's points in the order of their x values, whatever their steps. That would
scramble a curve in the plane of the objectives, which can turn back. So the plane gets only the
curve's Pareto front, where that order is the true one, and the whole curve goes against strength.
"""

import math

import moocore

from sweep.report.findings import Findings, MethodFindings, ladder_of
from sweep.results.estimates import Curve, Estimates
from sweep.results.measures import losses
from sweep.results.progress import repeats_of

#: A metric's name, value and step.
Point = tuple[str, float, int]


def is_searched(findings: Findings, method: MethodFindings) -> bool:
    done, planned = repeats_of(findings.results, method.study)
    return len(method.search) >= method.budget.trials and done >= planned


def curve_series(findings: Findings, method: MethodFindings) -> list[Point]:
    """A series can't be rewritten. So it changes only twice: after the ladder, and at the end."""
    searched = is_searched(findings, method)
    curve = findings.curve(method) if searched else _of_the_ladder(findings, method)
    if curve:
        columns = {name: [each.mean for each in found] for name, found in curve.figures.items()}
        columns["strength"] = curve.strengths
        if min(curve.strengths) > 0:  # MLflow has no logarithmic axis for a metric
            columns["log10_strength"] = [*map(math.log10, curve.strengths)]
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    elif searched and (pick := method.pick):  # nothing varies, so its front is one point
        rows = [{name: method.estimates.value(pick, name) or 0.0 for name in findings.objectives}]
    else:
        return []
    on_front = moocore.is_nondominated([losses(row, findings.objectives) for row in rows])
    return [
        (f"{prefix}/{name}", value, step)
        for step, row in enumerate(rows)
        for prefix in ["curve"] * bool(curve) + ["front"] * bool(on_front[step])
        for name, value in row.items()
    ]


def _of_the_ladder(findings: Findings, method: MethodFindings) -> Curve | None:
    results, budget = findings.results, method.budget
    asked = results.trials(method.study, "search")
    rungs = ladder_of(asked)
    if len(asked) < min(budget.ladder, budget.trials) or any(t.state == "pending" for t in rungs):
        return None
    if findings.header.spread:  # without their repeats, which would change the series
        rungs = [results.trial_on(rung.record, rung.seeds[:1]) for rung in rungs]
    estimates = Estimates(rungs, budget.space, method.study.strength_key)
    return estimates.curve(rungs[0].record.setting, findings.curve_measures) if rungs else None
