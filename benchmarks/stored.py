"""A stored sweep's figures, a seed at a time, so that differences can be paired."""

from pathlib import Path

import pandas as pd

from sweep.report.findings import ladder_of, strength_of, values_of
from sweep.results.trials import Results
from sweep.store.folder import Store


class Sweep:
    def __init__(self, folder: Path) -> None:
        self.trials = Results.load(Store(folder)).trials()

    def sequences(self):
        """Those that have a confirmation."""
        records = (trial.record for trial in self.trials)
        return sorted({record.sequence for record in records if record.phase == "confirm"})

    def confirmed(self, sequence):
        """The complete confirmations, with their methods' labels."""
        return [
            (trial.study.label.removesuffix(" (long)"), trial)
            for trial in self.trials
            if (trial.record.phase, trial.record.sequence) == ("confirm", sequence)
            and trial.state == "complete"
        ]

    def cell(self, method, sequence):
        found = [trial for label, trial in self.confirmed(sequence) if label == method]
        if len(found) != 1:
            raise LookupError(f"{method} has {len(found)} complete confirmations on {sequence}")
        return found[0]

    def mean(self, measure, method, sequences):
        return over_sequences(values_of(self.cell(method, each), measure) for each in sequences)

    def gap(self, measure, method, other, sequences):
        ours, theirs = (self.mean(measure, name, sequences) for name in (method, other))
        return (ours - theirs).dropna()

    def ladder(self, method, measure):
        """A row a seed and a column a strength, on validation."""
        rungs = ladder_of(trial for trial in self.trials if trial.study.label == method)
        return pd.DataFrame({strength_of(r): values_of(r, measure, "validation") for r in rungs})


def over_sequences(cells):
    """The mean on each seed that every cell has."""
    return pd.DataFrame(cells).mean(skipna=False).dropna()
