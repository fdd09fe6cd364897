"""Values within a search space: the ladder, conditions, and how many settings there are."""

import math
from collections.abc import Mapping

from sweep.store.records import Budget, Range, Setting, Value


def applies(bounds: Range, setting: Mapping[str, Value]) -> bool:
    return all(setting.get(other) in values for other, values in bounds.when.items())


def contains(bounds: Range, value: Value) -> bool:
    if bounds.low is None or bounds.high is None:
        return value in bounds.choices
    return isinstance(value, int | float) and bounds.low <= value <= bounds.high


def tidy(bounds: Range, value: Value, more_digits: int = 0) -> Value:
    """Round to what a person would type, while that still tells a thousand values apart."""
    if bounds.low is None or bounds.high is None or not isinstance(value, int | float):
        return value
    if bounds.integer:
        return round(value)
    narrowness = max(abs(bounds.low), abs(bounds.high)) / (bounds.high - bounds.low or 1)
    digits = 3 + more_digits + max(0, round(math.log10(narrowness or 1)))
    return min(max(float(f"{value:.{digits}g}"), bounds.low), bounds.high)


def ladder(budget: Budget, strength_key: str | None) -> list[Setting]:
    """Evenly spaced strengths over the whole range, with all else at its default."""
    bounds = budget.space.get(strength_key or "")
    if strength_key is None or bounds is None or not applies(bounds, budget.defaults):
        return []
    count = min(budget.ladder, budget.trials)
    fractions = [step / (count - 1) for step in range(count)] if count != 1 else [0.5]
    rungs = dict.fromkeys(_at(bounds, fraction) for fraction in fractions)
    return [budget.defaults | {strength_key: rung} for rung in rungs]


def count_settings(space: Mapping[str, Range], limit: int) -> int:
    """How many different settings a space holds, or `limit` if it holds more."""
    settings: list[Setting] = [{}]
    for key, bounds in space.items():
        values = _values(bounds, limit)
        # A condition on an option outside the space was settled when the space was made.
        when = {other: on for other, on in bounds.when.items() if other in space}
        grown: list[Setting] = []
        for setting in settings:
            active = all(setting.get(other) in on for other, on in when.items())
            grown += [setting | {key: value} for value in values] if active else [setting]
            if len(grown) >= limit:
                return limit
        settings = grown
    return len(settings)


def _values(bounds: Range, limit: int) -> tuple[Value, ...]:
    if bounds.low is None or bounds.high is None:
        return bounds.choices
    if bounds.integer:
        return tuple(range(int(bounds.low), int(bounds.high) + 1)[:limit])
    return (bounds.low,) if bounds.low == bounds.high else tuple(range(limit))


def _at(bounds: Range, fraction: float) -> Value:
    if bounds.low is None or bounds.high is None:
        return bounds.choices[round(fraction * (len(bounds.choices) - 1))]
    if bounds.log:
        return tidy(bounds, bounds.low * (bounds.high / bounds.low) ** fraction)
    return tidy(bounds, bounds.low + (bounds.high - bounds.low) * fraction)
