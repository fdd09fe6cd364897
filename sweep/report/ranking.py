"""The answer: methods ranked by their recommended settings, and which differences hold."""

from dataclasses import dataclass, replace
from itertools import combinations

from sweep.report.findings import Findings, MethodFindings, estimate_of, mishap, values_of
from sweep.results.measures import MEASURES
from sweep.results.stats import ALPHA, FEWEST_SEEDS, Estimate, estimate, holm, paired_p
from sweep.results.trials import Trial


@dataclass(frozen=True)
class Standing:
    """One method's place. Only a complete confirmation earns a rank."""

    method: MethodFindings
    #: What the figures come from: the pick's confirmation, else the pick, else nothing.
    trial: Trial | None
    status: str
    figures: dict[str, Estimate | None]
    seeds: int | None = None
    rank: int | None = None


@dataclass(frozen=True)
class Difference:
    """`first` minus `second` on the test split, paired by seed."""

    first: str
    second: str
    measure: str
    seeds: int
    estimate: Estimate
    p: float | None
    p_holm: float | None = None

    @property
    def winner(self) -> str | None:
        if self.p_holm is None or self.p_holm >= ALPHA:
            return None
        ahead = (self.estimate.mean > 0) == MEASURES[self.measure].higher_is_better
        return self.first if ahead else self.second

    @property
    def verdict(self) -> str:
        if self.p_holm is None:
            return f"no verdict below {FEWEST_SEEDS} seeds"
        return f"{self.winner} is better" if self.winner else "not distinguishable"


@dataclass(frozen=True)
class Ranking:
    sequence: str
    standings: list[Standing]
    differences: list[Difference]

    @property
    def ranked(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.rank]


def rankings(findings: Findings) -> list[Ranking]:
    """One for each sequence that was confirmed on. Before that, one that ranks nothing."""
    sequences = findings.confirmed_on or [findings.header.sequence]
    return [_ranking(findings, sequence) for sequence in sequences]


def _ranking(findings: Findings, sequence: str) -> Ranking:
    confirmed: list[tuple[MethodFindings, Trial]] = []
    others: list[Standing] = []
    for method in findings.methods:
        trial = method.confirmed_pick(sequence)
        if trial and trial.state == "complete":
            confirmed.append((method, trial))
        else:
            others.append(_unranked(findings, method, trial, sequence))
    shared = min((trial.seeds for _, trial in confirmed), key=len, default=())
    standings = [
        Standing(method, trial, "confirmed", _on_seeds(findings, trial, shared), len(shared))
        for method, trial in confirmed
    ]
    standings.sort(key=_by_accuracy)
    accuracies = [_by_accuracy(standing) for standing in standings]
    ranked = [replace(s, rank=accuracies.index(_by_accuracy(s)) + 1) for s in standings]
    trials = [standing.trial for standing in ranked if standing.trial]
    differences = [
        found for name in findings.measures for found in _differences(trials, name, shared)
    ]
    return Ranking(sequence, ranked + sorted(others, key=_by_accuracy), differences)


def _unranked(
    findings: Findings, method: MethodFindings, trial: Trial | None, sequence: str
) -> Standing:
    if trial:
        return Standing(method, trial, mishap(trial), {}, len(trial.seeds))
    if not findings.header.seeds:
        return Standing(method, None, "unconfirmed", {})
    if method.pick is None:
        status = "no trial within the limit" if method.complete else "no complete trial"
        return Standing(method, None, status, {})
    # Search figures would mislead beside those of other tasks.
    alike = not findings.confirmed_on or findings.repeats_search(sequence)
    figures = {name: estimate_of(method.pick, name) for name in findings.measures if alike}
    return Standing(method, method.pick, "unconfirmed", figures, len(method.pick.seeds))


def _on_seeds(
    findings: Findings, trial: Trial, seeds: tuple[int, ...]
) -> dict[str, Estimate | None]:
    by_measure = {name: values_of(trial, name) for name in findings.measures}
    return {
        name: estimate([values[seed] for seed in seeds]) if values else None
        for name, values in by_measure.items()
    }


def _by_accuracy(standing: Standing) -> float:
    accuracy = standing.figures.get("final_accuracy")
    return -accuracy.mean if accuracy else float("inf")


def _differences(trials: list[Trial], measure: str, seeds: tuple[int, ...]) -> list[Difference]:
    """Every pair on the seeds that gave the ranks, corrected as one family."""
    found = []
    for first, second in combinations(trials, 2):
        ours, theirs = values_of(first, measure), values_of(second, measure)
        if gaps := [ours[seed] - theirs[seed] for seed in seeds if ours and theirs]:
            p = paired_p(gaps) if len(gaps) >= FEWEST_SEEDS else None
            labels = first.study.label, second.study.label
            found.append(Difference(*labels, measure, len(gaps), estimate(gaps), p))
    adjusted = iter(holm([item.p for item in found if item.p is not None]))
    return [item if item.p is None else replace(item, p_holm=next(adjusted)) for item in found]
