"""Intervals and tests over seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit  # scipy.stats takes a second longer to import

ALPHA = 0.05
#: Below this many seeds a difference gets no p-value and no verdict.
FEWEST_SEEDS = 5
MOST_SEEDS = 1000
#: The chance that as many seeds as `seeds_needed` gives will decide a comparison.
POWER = 0.8


@dataclass(frozen=True)
class Estimate:
    """A mean, and half the width of its 95% t interval. One value gives no interval."""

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


def paired_p(differences: Sequence[float]) -> float:
    """The two-sided p-value of the paired t test."""
    mean, error = fmean(differences), _standard_error(differences)
    if math.isclose(mean, 0, abs_tol=1e-9):  # equal runs may differ by rounding alone
        return 1.0
    return 2 * float(stdtr(len(differences) - 1, -abs(mean) / error)) if error else 0.0


def holm(p_values: Sequence[float], weights: Sequence[float] | None = None) -> list[float]:
    """Holm's step-down adjustment, in the order given. A heavier test gets more of the level."""
    weights = weights or [1.0] * len(p_values)
    adjusted, highest, left = list(p_values), 0.0, sum(weights)
    for index in sorted(range(len(p_values)), key=lambda index: p_values[index] / weights[index]):
        highest = max(highest, min(1.0, left / weights[index] * p_values[index]))
        adjusted[index] = highest
        left -= weights[index]
    return adjusted


def seeds_needed(gap: float, spread: float, level: float, negligible: float | None) -> int | None:
    """How many seeds show a true difference of `gap`, or show that it is negligible.

    `spread` is the standard deviation of one seed's difference. None means over `MOST_SEEDS`.
    """
    counts = np.arange(FEWEST_SEEDS, MOST_SEEDS + 1)

    def reach(level: float) -> NDArray[np.float64]:
        quantiles = stdtrit(counts - 1, 1 - level / 2) + stdtrit(counts - 1, POWER)
        return np.asarray(quantiles * spread / np.sqrt(counts))

    enough = reach(level) <= abs(gap)
    if negligible:
        enough |= reach(ALPHA) <= negligible - abs(gap)
    return int(counts[enough.argmax()]) if enough.any() else None


def _standard_error(values: Sequence[float]) -> float:
    return stdev(values) / math.sqrt(len(values))
