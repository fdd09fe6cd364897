"""What the confirmation says of each method, against vanilla and against the first in rank."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sweep.report.differences import Difference
from sweep.report.ranking import Ranking
from sweep.report.text import counted
from sweep.results.choice import baseline_of
from sweep.results.measures import MEASURES
from sweep.results.stats import FEWEST_SEEDS, MOST_SEEDS, Estimate, level_of, room


@dataclass(frozen=True)
class Verdict:
    method: str
    against: str
    #: `method` minus `against`.
    difference: Estimate
    words: str
    #: About how many seeds in all would decide it, if it is undecided and seeds can do that.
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


def which_look(tests: Sequence[Difference], share: float = 1) -> str:
    """For a caption: the look's level, and whether the images' error is only a bound."""
    look = max([1, *(item.look for item in tests)])
    said = (
        f"This is look {look} at these results, which tests at {100 * share * level_of(look):.2g}%."
    )
    if look > 1:
        said += " A pair that an earlier look decided keeps that look's level."
    if any(item.noise and item.noise.bounded for item in tests):
        said += (
            " Some runs did not record which test images they got right, so the largest possible "
            "error from the images is assumed. One more seed measures it."
        )
    return said


def _verdict(item: Difference, method: str, against: str) -> Verdict:
    gap = Estimate(item.mean if item.first == method else -item.mean, item.estimate.margin)
    if item.winner:
        return Verdict(method, against, gap, "better" if item.winner == method else "worse")
    if item.is_negligible:
        negligible = MEASURES[item.measure].negligible
        return Verdict(
            method, against, gap, f"within {negligible:g} points" if negligible else "equal"
        )
    return Verdict(method, against, gap, *_advice(item))


def _advice(item: Difference) -> tuple[str, int | None]:
    """What the next look needs, at its own level. It asks for no seeds that cannot help."""
    if not (item.look and (noise := item.noise)):
        return f"needs at least {counted(FEWEST_SEEDS - item.seeds, 'more seed')}", FEWEST_SEEDS
    level = item.level * level_of(item.look + 1) / level_of(item.look)
    negligible, about = MEASURES[item.measure].negligible, "about"
    if noise.bounded:  # further seeds would measure the images' error, which may be far smaller
        noise, about = replace(noise, images=0), "at least"
    needed = noise.seeds_needed(item.mean, level, negligible)
    if needed and item.seeds < MOST_SEEDS:
        needed = max(needed, item.seeds + 1)
        return f"needs {about} {counted(needed - item.seeds, 'more seed')}", needed
    of_seeds, of_images = noise.margins(level)
    if of_images < room(item.mean, negligible):
        return f"needs over {MOST_SEEDS:,} seeds", None
    return f"needs more {'seeds and ' * (of_seeds > of_images)}test images", None
