"""Paired differences between the settings of different sweeps, on the seeds that they share."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from sweep.report import tables
from sweep.report.differences import Pair, judged
from sweep.report.entries import Entry, entries_of, grid_keys
from sweep.report.findings import Findings
from sweep.report.table import Table


def differences(sweeps: Sequence[Findings]) -> Table:
    entries = entries_of(sweeps)
    measures = dict.fromkeys(name for sweep in sweeps for name in sweep.measures)
    found = {
        sequence: [
            item
            for measure in measures
            for item in judged(list(_paired(entries, sequence, measure)), measure)
        ]
        for sequence in dict.fromkeys(entry.sequence for entry in entries)
    }
    start = (
        "Each row compares the recommended settings of two sweeps on the test split, on the seeds "
        "that both have."
    )
    return tables.difference_table(found, start)


def _paired(entries: Sequence[Entry], sequence: str, measure: str) -> Iterator[Pair]:
    scored = [
        (entry, sample, entry.findings.results.looks(trial.record))
        for entry in entries
        if entry.sequence == sequence
        and (sample := entry.sample(measure))
        and (trial := entry.standing.trial)
    ]
    for (first, ours, our_looks), (second, theirs, their_looks) in combinations(scored, 2):
        if _is_wanted(first, second) and (gaps := ours - theirs).values:
            names = (f"{each.study.label} ({each.findings.name})" for each in (first, second))
            yield Pair(next(names), next(names), gaps, our_looks + their_looks)


def _is_wanted(first: Entry, second: Entry) -> bool:
    """One method in two sweeps, or two that trained alike and that neither sweep compares."""
    labels = {first.study.label, second.study.label}
    if len(labels) == 1:
        return True
    compared = (labels <= {m.label for m in each.findings.methods} for each in (first, second))
    if first.conditions != second.conditions or any(compared):
        return False
    values = ({first.at(key), second.at(key)} - {None} for key in grid_keys([first, second]))
    return first.method == second.method or all(len(each) < 2 for each in values)
