"""A method's settings as points in a unit cube, where a short distance means similar settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sweep.keys.spec import Range, Value, Values
from sweep.results.surface import Array, Points


@dataclass(frozen=True)
class _Axis:
    key: str
    #: The different values that were tried.
    tried: list[Value]
    #: The ends of an axis of numbers. Other values have no order.
    ends: tuple[float, float] | None = None
    log: bool = False

    def places(self, settings: Sequence[Values]) -> Array:
        values = [setting.get(self.key) for setting in settings]
        if self.ends is None:
            return np.array([self.tried.index(v) if v in self.tried else -1 for v in values], float)
        numbers = np.array([*self.ends, *values], float)
        low, high, *rest = np.log(numbers) if self.log else numbers
        places: Array = (np.array(rest) - low) / (high - low)
        return places


class Coordinates:
    """It has one axis for each option that differs among the settings that were tried."""

    def __init__(
        self, tried: Sequence[Values], space: Mapping[str, Range], strength_key: str | None
    ) -> None:
        keys = sorted({key for each in tried for key in each}, key=lambda k: (k != strength_key, k))
        values = {key: [*dict.fromkeys(setting.get(key) for setting in tried)] for key in keys}
        self._axes = [_axis(k, found, space.get(k)) for k, found in values.items() if found[1:]]
        self._strength = next((a for a in self._axes if a.key == strength_key and a.ends), None)
        self._strength_is_chosen = bool(space.get(strength_key or "", Range()).choices)

    @property
    def vary(self) -> bool:
        return bool(self._axes)

    def __call__(self, settings: Sequence[Values]) -> Points:
        return Points(
            np.column_stack([axis.places(settings) for axis in self._axes]),
            unordered=np.array([axis.ends is None for axis in self._axes]),
            has_strength=self._strength is not None,
        )

    def strengths(self, count: int) -> list[float]:
        """Evenly spaced from the weakest that was tried to the strongest, or the given choices."""
        if self._strength is None:
            return []
        tried = sorted(_numbers(self._strength.tried))
        if self._strength_is_chosen:
            return tried
        spaced = np.geomspace if self._strength.log else np.linspace
        return [float(f"{value:.6g}") for value in spaced(tried[0], tried[-1], count)]


def _axis(key: str, tried: list[Value], bounds: Range | None) -> _Axis:
    numbers = _numbers(tried)
    if len(numbers) < len(tried):
        return _Axis(key, tried)
    is_range = bounds is not None and not bounds.choices
    numbers += _numbers([bounds.low, bounds.high]) if bounds else []
    low, high = min(numbers), max(numbers)
    log = bounds.log if bounds and is_range else high >= 10 * low
    return _Axis(key, tried, (low, high), log and low > 0)


def _numbers(values: Sequence[Value]) -> list[float]:
    return [float(v) for v in values if isinstance(v, int | float) and not isinstance(v, bool)]
