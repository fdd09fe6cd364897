"""The ladder of strengths, and the rounding of every value that the search suggests."""

import math

from sweep.keys.spec import Range, Value, Values
from sweep.store.records import Budget


def tidy(bounds: Range, value: Value, more_digits: int = 0) -> Value:
    """Round to what a person would type, while that still tells a thousand values apart."""
    if bounds.low is None or bounds.high is None or not isinstance(value, int | float):
        return value
    if bounds.integer:
        return round(value)
    narrowness = max(abs(bounds.low), abs(bounds.high)) / (bounds.high - bounds.low or 1)
    digits = 3 + more_digits + max(0, round(math.log10(narrowness or 1)))
    return min(max(float(f"{value:.{digits}g}"), bounds.low), bounds.high)


def ladder(budget: Budget, strength_key: str | None) -> list[Values]:
    """Evenly spaced strengths over the whole range, with all else at its default."""
    bounds = budget.space.get(strength_key or "")
    if strength_key is None or bounds is None or not bounds.applies(budget.defaults):
        return []
    count = min(budget.ladder, budget.trials)
    fractions = [step / (count - 1) for step in range(count)] if count != 1 else [0.5]
    rungs = dict.fromkeys(_at(bounds, fraction) for fraction in fractions)
    settings = [budget.defaults | {strength_key: rung} for rung in rungs]
    return (
        _with_rates(settings, budget.space["learning_rate"]) if budget.rate_on_ladder else settings
    )


def _with_rates(rungs: list[Values], bounds: Range) -> list[Values]:
    """Give each rung its own learning rate, so that it is one more try at the rate too.

    Steps of the golden ratio shuffle the rates, so that they do not rise with the strength.
    """
    shuffled = sorted(range(len(rungs)), key=lambda step: (0.5 + 0.618 * step) % 1)
    rates = [_at(bounds, (shuffled.index(step) + 0.5) / len(rungs)) for step in range(len(rungs))]
    return [
        rung | {"learning_rate": rate} if bounds.applies(rung) else rung
        for rung, rate in zip(rungs, rates, strict=True)
    ]


def _at(bounds: Range, fraction: float) -> Value:
    if bounds.low is None or bounds.high is None:
        return bounds.choices[round(fraction * (len(bounds.choices) - 1))]
    if bounds.log:
        return tidy(bounds, bounds.low * (bounds.high / bounds.low) ** fraction)
    return tidy(bounds, bounds.low + (bounds.high - bounds.low) * fraction)
