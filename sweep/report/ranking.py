"""The answer: methods ranked by their recommended settings, and which differences hold."""

from dataclasses import dataclass, replace
from itertools import combinations
from statistics import stdev

from sweep.report.findings import Findings, MethodFindings, mishap, values_of
from sweep.results.choice import baseline_of, leader_of
from sweep.results.measures import MEASURES, losses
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
    #: The standard deviation of one seed's difference.
    spread: float
    p: float | None
    p_holm: float | None = None
    #: What `p` has to be below, given the tests that are decided already.
    level: float = ALPHA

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
    measure: str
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

    def loss(standing: Standing) -> float:
        found = standing.figures.get(measure := findings.rank_by)
        return losses({measure: found.mean}, [measure])[0] if found else float("inf")

    standings.sort(key=loss)
    in_order = [loss(standing) for standing in standings]
    ranked = [replace(each, rank=in_order.index(loss(each)) + 1) for each in standings]
    main_pair = _main_pair(findings, [method for method, _ in confirmed])
    trials = [standing.trial for standing in ranked if standing.trial]
    differences = [
        found
        for name in findings.measures
        for found in _differences(trials, name, shared, main_pair * (name == findings.rank_by))
    ]
    return Ranking(sequence, findings.rank_by, ranked + sorted(others, key=loss), differences)


def _main_pair(findings: Findings, methods: list[MethodFindings]) -> tuple[str, ...]:
    """Vanilla and the method that led the search. No test result has a part in this choice."""
    if not findings.header.spread:
        return ()
    picks = [method.pick for method in methods if method.pick]
    pair = baseline_of(pick.study for pick in picks), leader_of(findings.results, picks)
    return tuple(study.label for study in pair if study)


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
    figures = {name: findings.figure(method.pick, name) for name in findings.measures if alike}
    return Standing(method, method.pick, "unconfirmed", figures, len(method.pick.seeds))


def _on_seeds(
    findings: Findings, trial: Trial, seeds: tuple[int, ...]
) -> dict[str, Estimate | None]:
    by_measure = {name: values_of(trial, name) for name in findings.measures}
    return {
        name: estimate([values[seed] for seed in seeds]) if values else None
        for name, values in by_measure.items()
    }


def _differences(
    trials: list[Trial], measure: str, seeds: tuple[int, ...], main_pair: tuple[str, ...]
) -> list[Difference]:
    """Every pair, on the seeds that gave the ranks."""
    found = []
    for first, second in combinations(trials, 2):
        ours, theirs = values_of(first, measure), values_of(second, measure)
        if gaps := [ours[seed] - theirs[seed] for seed in seeds if ours and theirs]:
            found.append(paired(first.study.label, second.study.label, measure, gaps))
    return corrected(found, main_pair)


def paired(first: str, second: str, measure: str, gaps: list[float]) -> Difference:
    p = paired_p(gaps) if len(gaps) >= FEWEST_SEEDS else None
    spread = stdev(gaps) if p else 0.0
    return Difference(first, second, measure, len(gaps), estimate(gaps), spread, p)


def corrected(found: list[Difference], main_pair: tuple[str, ...] = ()) -> list[Difference]:
    """Those with a test are one family. The main pair weighs as much as all the others together."""
    tested = [item for item in found if item.p is not None]
    heavy = max(1.0, len(tested) - 1)
    weights = [heavy if {item.first, item.second} == {*main_pair} else 1.0 for item in tested]
    adjusted = holm([item.p or 0.0 for item in tested], weights)
    undecided = sum(weight for weight, p in zip(weights, adjusted, strict=True) if p >= ALPHA)
    decided = {
        item: replace(item, p_holm=p, level=ALPHA * weight / max(undecided, weight))
        for item, weight, p in zip(tested, weights, adjusted, strict=True)
    }
    return [decided.get(item, item) for item in found]
