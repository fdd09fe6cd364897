"""Whether a setting lies within a stored search space."""

from collections.abc import Mapping

from sweep.store.records import Range, Value


def applies(bounds: Range, setting: Mapping[str, Value]) -> bool:
    return all(setting.get(other) in values for other, values in bounds.when.items())


def contains(bounds: Range, value: Value) -> bool:
    if bounds.low is None or bounds.high is None:
        return value in bounds.choices
    return isinstance(value, int | float) and bounds.low <= value <= bounds.high
