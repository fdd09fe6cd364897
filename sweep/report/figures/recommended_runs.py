"""The recommended settings' runs, which the figures along a sequence average."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from clmodels.outcome import Outcome
from sweep.report import notes
from sweep.report.figures.styles import Style, styles_of
from sweep.report.findings import Findings, outcomes_of, split_of
from sweep.report.text import file_name, listed
from sweep.results.stats import t_quantile
from sweep.results.trials import Trial

#: What one run measured, by the values of some keys.
Readings = Mapping[tuple[object, ...], float]


@dataclass(frozen=True)
class RecommendedRuns:
    """One trial per method, all scored on the same split of the same tasks."""

    trials: list[Trial]
    styles: dict[str, Style]
    tasks: tuple[str, ...]
    steps: int
    #: Whose runs these are, for a caption.
    note: str
    #: Ends the names of the files, on any sequence but the first.
    suffix: str

    @property
    def split(self) -> str:
        return split_of(self.trials[0])

    def averaged(
        self,
        read: Callable[[Outcome], Readings],
        keys: Sequence[str],
        value: str,
        *,
        halfway: bool = False,
    ) -> pd.DataFrame:
        """One row per method and key: the mean over seeds and, if confirmed, its 95% t interval.

        With `halfway`, only over the seeds that were scored in the middle of tasks, if any were.
        """
        rows = []
        for trial in self.trials:
            outcomes = outcomes_of(trial)
            scored = [each for each in outcomes if halfway and each.scores[self.split].during]
            by_seed = [read(outcome) for outcome in scored or outcomes]
            places = [place for place in by_seed[0] if all(place in seed for seed in by_seed)]
            values = np.array([[seed[place] for place in places] for seed in by_seed])
            count, means = len(by_seed), values.mean(axis=0)
            margins = np.full(len(places), np.nan)
            if count > 1 and trial.record.phase == "confirm":
                margins = t_quantile(count) * values.std(axis=0, ddof=1) / np.sqrt(count)
            owner = (trial.study.label, trial.number, self.split, count)
            rows += [
                (*owner, *place, mean, mean - margin, mean + margin)
                for place, mean, margin in zip(places, means, margins, strict=True)
            ]
        ends = [value, f"{value}_low", f"{value}_high"]
        return pd.DataFrame(rows, columns=["method", "trial", "split", "seeds", *keys, *ends])

    def fewer_seeds(self, numbers: pd.DataFrame) -> str:
        """For a caption, if `averaged` left out some seeds."""
        used = numbers["seeds"].max()
        if used >= max(len(trial.seeds) for trial in self.trials):
            return ""
        return f" Only the {used} seeds that were also scored in the middle of each task are drawn."

    def styles_in(self, numbers: pd.DataFrame) -> dict[str, Style]:
        return {label: self.styles[label] for label in numbers["method"].unique()}


def recommended_runs(findings: Findings) -> list[RecommendedRuns]:
    """The confirmed runs on each sequence. Before any is confirmed, those of the search."""
    found: list[RecommendedRuns] = []
    for sequence in findings.confirmed_on:
        trials = [method.confirmed_pick(sequence) for method in findings.methods]
        if complete := [trial for trial in trials if trial and trial.state == "complete"]:
            suffix = f"-{file_name(sequence)}" if found else ""
            found.append(_runs_of(findings, complete, suffix))
    searched = [method.pick for method in findings.methods if method.pick]
    return found or ([_runs_of(findings, searched, "")] if searched else [])


def _runs_of(findings: Findings, trials: list[Trial], suffix: str) -> RecommendedRuns:
    sequence = findings.results.sequences[trials[0].record.sequence]
    confirmed = trials[0].record.phase == "confirm"
    if confirmed:
        source = f"on {sequence.name}, averaged over {notes.fresh_seeds(trials)}"
    else:
        source = f"on {notes.searched_on(findings)}. They are unconfirmed, so these are search runs"
    note = f"The figure shows the recommended settings {source}."
    shown = {trial.study.label for trial in trials}
    if absent := [method.label for method in findings.methods if method.label not in shown]:
        note += f" Methods without such runs are left out: {listed(absent)}."
    return RecommendedRuns(
        trials,
        styles_of(method.study for method in findings.methods),
        sequence.tasks[: None if confirmed else findings.header.tune_tasks],
        sequence.protocol.steps,
        note,
        suffix,
    )
