"""Each experiment's runs as a table, with 95% t intervals. Differences are paired by seed."""

from collections import defaultdict
from statistics import fmean

from scipy import stats

from benchmarks.contributions.experiments import EXPERIMENTS


def interval(values, digits):
    if not values:
        return ""
    mean = f"{fmean(values):.{digits}f}"
    if len(values) == 1:
        return mean
    return f"{mean} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.{digits}f}"


def cell(measure, own, other):
    """The mean, and in brackets its difference from `other`. Both have their runs by seed."""
    column = "learning_accuracy" if measure == "intransigence" else measure
    own, other = (
        {seed: run[column] for seed, run in runs.items() if column in run} for runs in (own, other)
    )
    gaps = [own[seed] - other[seed] for seed in own.keys() & other.keys()]
    if measure == "intransigence":  # the reference cancels in a difference, so none is trained
        return interval([-gap for gap in gaps], 1)
    digits = 3 if measure == "kl_drift" else 1
    mean = interval(list(own.values()), digits)
    return f"{mean} ({interval(gaps, digits)})" if gaps else mean


def table(name, runs):
    experiment, found = EXPERIMENTS[name], defaultdict(dict)
    for run in runs:
        if run["experiment"] == name:
            found[run["filters"], run["row"]][run["seed"]] = run
    titles = ["Filters", "Row", "Against", "Seeds", *experiment.measures]
    lines = [titles, ["---"] * len(titles)]
    first = next(iter(experiment.rows))
    for filters in sorted({filters for filters, _ in found}):
        for label in (label for label in experiment.rows if found[filters, label]):
            own = found[filters, label]
            against = "" if label == first else experiment.against.get(label, first)
            cells = [cell(each, own, found[filters, against]) for each in experiment.measures]
            lines.append([str(filters), label, against, str(len(own)), *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
