"""What the confirmation says of each method, against vanilla and against the first in rank."""

from dataclasses import dataclass

from sweep.report.ranking import Difference, Ranking
from sweep.report.text import counted
from sweep.results.choice import baseline_of
from sweep.results.measures import MEASURES
from sweep.results.stats import FEWEST_SEEDS, MOST_SEEDS, Estimate, seeds_needed


@dataclass(frozen=True)
class Verdict:
    method: str
    against: str
    #: `method` minus `against`.
    difference: Estimate
    words: str
    #: About how many seeds in all would decide it, if it is undecided and that many are allowed.
    seeds_needed: int | None = None


def verdicts_of(ranking: Ranking) -> list[Verdict]:
    """Each pair once: first those against vanilla, then those against the leader."""
    labels = [standing.method.label for standing in ranking.ranked]
    baseline = baseline_of(standing.method.study for standing in ranking.ranked)
    anchors = [*dict.fromkeys([*([baseline.label] if baseline else []), *labels[:1]])]
    pairs = {
        frozenset((item.first, item.second)): item
        for item in ranking.differences
        if item.measure == ranking.measure
    }
    return [
        _verdict(item, label, anchor)
        for anchor in anchors
        for label in labels
        if (item := pairs.pop(frozenset((label, anchor)), None))
    ]


def _verdict(item: Difference, method: str, against: str) -> Verdict:
    gap = (
        item.estimate
        if item.first == method
        else Estimate(-item.estimate.mean, item.estimate.margin)
    )
    negligible = MEASURES[item.measure].negligible
    if item.p is None:
        more = counted(FEWEST_SEEDS - item.seeds, "more seed")
        return Verdict(method, against, gap, f"needs at least {more}", FEWEST_SEEDS)
    if item.winner:
        return Verdict(method, against, gap, "better" if item.winner == method else "worse")
    if negligible and abs(gap.mean) + (gap.margin or 0) <= negligible:
        return Verdict(method, against, gap, f"within {negligible:g} points")
    needed = seeds_needed(gap.mean, item.spread, item.level, negligible)
    if needed is None or item.seeds >= MOST_SEEDS:
        return Verdict(method, against, gap, f"needs over {MOST_SEEDS:,} seeds")
    needed = max(needed, item.seeds + 1)
    more = counted(needed - item.seeds, "more seed")
    return Verdict(method, against, gap, f"needs about {more}", needed)
