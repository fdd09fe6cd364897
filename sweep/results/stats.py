"""Intervals and tests over seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.special import stdtr, stdtrit  # scipy.stats takes a second longer to import

ALPHA = 0.05
#: Below this many seeds a difference gets no p-value and no verdict.
FEWEST_SEEDS = 5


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


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down adjustment, in the order given."""
    adjusted, highest = list(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = highest
    return adjusted


def _standard_error(values: Sequence[float]) -> float:
    return stdev(values) / math.sqrt(len(values))
