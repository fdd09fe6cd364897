"""Paired differences between the settings of different sweeps, on the seeds that they share."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from sweep.report import tables
from sweep.report.entries import Entry, entries_of
from sweep.report.findings import Findings
from sweep.report.ranking import Difference, corrected, paired
from sweep.report.table import Table


def differences(sweeps: Sequence[Findings]) -> Table:
    entries = entries_of(sweeps)
    measures = dict.fromkeys(name for sweep in sweeps for name in sweep.measures)
    found = {
        sequence: [
            item
            for measure in measures
            for item in corrected(list(_paired(entries, sequence, measure)))
        ]
        for sequence in dict.fromkeys(entry.sequence for entry in entries)
    }
    start = (
        "Each row compares the recommended settings of two sweeps on the test split, seed by seed, "
        "on the seeds that both have."
    )
    return tables.difference_table(found, start)


def _paired(entries: Sequence[Entry], sequence: str, measure: str) -> Iterator[Difference]:
    scored = [(entry, entry.by_seed(measure)) for entry in entries if entry.sequence == sequence]
    for (first, ours), (second, theirs) in combinations(scored, 2):
        gaps = [ours[seed] - theirs[seed] for seed in ours if seed in theirs]
        if gaps and _is_wanted(first, second):
            names = (f"{each.study.label} ({each.findings.name})" for each in (first, second))
            yield paired(next(names), next(names), measure, gaps)


def _is_wanted(first: Entry, second: Entry) -> bool:
    """One method in two sweeps, or two that trained alike and that neither sweep compares."""
    labels = {first.study.label, second.study.label}
    if len(labels) == 1:
        return True
    compared = (labels <= {m.label for m in each.findings.methods} for each in (first, second))
    return first.conditions == second.conditions and not any(compared)
