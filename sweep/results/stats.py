"""Intervals and tests over seeds and test images. docs/report.md explains them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean, stdev

import numpy as np
from scipy.special import stdtrit  # scipy.stats takes a second longer to import

from clmodels.outcome import GROUPS

ALPHA = 0.05
#: Most sweeps are looked at once, so the first look gets most of `ALPHA`.
FIRST_LOOK = 0.04
#: Below this many seeds a difference gets no p-value and no verdict.
FEWEST_SEEDS = 5
MOST_SEEDS = 1000
#: The chance that as many seeds as `seeds_needed` gives will decide a comparison.
POWER = 0.8
_SMALLEST_P = 1e-30


@dataclass(frozen=True)
class Estimate:
    """A mean, and half the width of its interval, usually of 95%. One value gives no interval."""

    mean: float
    margin: float | None = None

    @property
    def low(self) -> float | None:
        return None if self.margin is None else self.mean - self.margin

    @property
    def high(self) -> float | None:
        return None if self.margin is None else self.mean + self.margin


def estimate(values: Sequence[float]) -> Estimate:
    if len(values) < 2:
        return Estimate(fmean(values))
    return Estimate(fmean(values), t_quantile(len(values)) * _standard_error(values))


def t_quantile(count: int) -> float:
    """How many standard errors of `count` values make half a 95% interval."""
    return float(stdtrit(count - 1, 1 - ALPHA / 2))


def level_of(look: int) -> float:
    """The chance of a wrong verdict that a look may spend. All looks add up to `ALPHA`."""
    return FIRST_LOOK if look == 1 else (ALPHA - FIRST_LOOK) / (look * (look - 1))


@dataclass(frozen=True)
class Noise:
    """Why a mean over seeds on one test set may be off: the seeds, and the choice of images."""

    seeds: int
    #: The standard deviation of one seed's value.
    spread: float
    #: The standard error from the test images, which more seeds do not shrink.
    images: float = 0.0
    #: How many groups of images gave that estimate.
    groups: int = GROUPS
    #: Whether `images` is only an upper bound, since no run has the pulls to measure it.
    bounded: bool = False

    def margins(self, level: float) -> tuple[float, float]:
        """Half of the t interval of the seeds, and of that of the images."""
        return (
            _t_width(self.seeds, level) * self.spread / math.sqrt(self.seeds),
            _t_width(self.groups, level) * self.images,
        )

    def margin(self, level: float = ALPHA) -> float:
        """Banerjee's interval. Unlike Welch's, it keeps its level with few seeds too."""
        return math.hypot(*self.margins(level))

    def p(self, mean: float) -> float:
        """The two-sided p-value: the level at which the interval around `mean` just reaches 0."""
        if math.isclose(mean, 0, abs_tol=1e-9):  # equal runs may differ by rounding alone
            return 1.0
        if self.margin(_SMALLEST_P) <= abs(mean):
            return 0.0
        low, high = math.log(_SMALLEST_P), 0.0
        while high - low > 1e-7:
            middle = (low + high) / 2
            low, high = (
                (middle, high) if self.margin(math.exp(middle)) > abs(mean) else (low, middle)
            )
        return math.exp(high)

    def seeds_needed(self, gap: float, level: float, negligible: float | None) -> int | None:
        """How many seeds show a true difference of `gap`, or show that it is negligible.

        None means that `MOST_SEEDS` are not enough.
        """
        counts = np.arange(FEWEST_SEEDS, MOST_SEEDS + 1)
        errors = self.spread / np.sqrt(counts)
        margins = np.hypot(stdtrit(counts - 1, level / 2) * errors, self.margins(level)[1])
        enough = margins + stdtrit(counts - 1, POWER) * errors <= room(gap, negligible)
        return int(counts[enough.argmax()]) if enough.any() else None


def room(gap: float, negligible: float | None) -> float:
    """The widest margin with which a difference of `gap` gets a verdict."""
    return max(abs(gap), (negligible or 0) - abs(gap))


def holm(p_values: Sequence[float], weights: Sequence[float] | None = None) -> list[float]:
    """Holm's step-down adjustment, in the order given. A heavier test gets more of the level."""
    weights = weights or [1.0] * len(p_values)
    adjusted, highest, left = list(p_values), 0.0, sum(weights)
    for index in sorted(range(len(p_values)), key=lambda index: p_values[index] / weights[index]):
        highest = max(highest, min(1.0, left / weights[index] * p_values[index]))
        adjusted[index] = highest
        left -= weights[index]
    return adjusted


@lru_cache(maxsize=2**14)  # every search for a p-value begins with the same levels
def _t_width(count: int, level: float) -> float:
    return -float(stdtrit(count - 1, level / 2))


def _standard_error(values: Sequence[float]) -> float:
    return stdev(values) / math.sqrt(len(values))
