"""The entries of a search space, checked against their options' declarations."""

from collections.abc import Callable, Mapping
from typing import Any

from clmodels.errors import InputError, match_name
from clmodels.options import Option
from sweep.store.records import Range, Setting, Value

_FIELDS = ("low", "high", "scale", "choices", "when")


def read_ranges(
    entries: Mapping[str, Any], options: Mapping[str, Option], key_of: Callable[[str], str]
) -> dict[str, Range | None]:
    ranges: dict[str, Range | None] = {}
    for name, given in entries.items():
        if (key := key_of(name)) in ranges:
            raise InputError(f"{key} is given twice. Keep one.")
        ranges[key] = _range(key, given, options, key_of)
    return ranges


def _range(
    key: str, given: Any, options: Mapping[str, Option], key_of: Callable[[str], str]
) -> Range | None:
    """The range of `key`, or None where the entry is `fixed`, which leaves it at its default."""
    option = options[key]
    if isinstance(given, str) and given.strip().casefold() == "fixed":
        return None
    if not isinstance(given, Mapping):
        raise InputError(
            f"{key} must be {{low: ..., high: ...}}, {{choices: [...]}} or fixed. "
            f"To set one value, add {key}=VALUE to the command."
        )
    fields = {match_name(name, _FIELDS, f"field of {key}"): value for name, value in given.items()}
    if len(fields) < len(given):
        raise InputError(f"{key} has one of its fields twice. Keep one.")
    conditions = fields.pop("when", {})
    if not isinstance(conditions, Mapping):
        raise InputError(f"The `when` of {key} must have the form {{other_option: value}}.")
    when = {
        key_of(name): _values(options[key_of(name)], key_of(name), values)
        for name, values in conditions.items()
    }
    if option.many:
        raise InputError(f"{key} is a list, so it cannot be searched. Give it one value instead.")
    if fields.keys() == {"choices"}:
        return Range(choices=_values(option, key, fields["choices"]), when=when)
    if fields.keys() - {"scale"} != {"low", "high"}:
        raise InputError(f"{key} needs either low and high, or only choices.")
    return _interval(key, option, fields).model_copy(update={"when": when})


def _interval(key: str, option: Option, fields: Mapping[str, Any]) -> Range:
    if option.kind not in (int, float):
        raise InputError(f"{key} is {option.allowed}, so it needs choices instead of low and high.")
    low, high = option.parse(fields["low"], key), option.parse(fields["high"], key)
    log = match_name(str(fields.get("scale", "linear")), ("linear", "log"), "scale") == "log"
    if low is None or high is None:
        raise InputError(f"{key} needs numbers as low and high.")
    if low > high:
        raise InputError(f"{key} has low ({low:g}) above high ({high:g}). Swap them.")
    if log and low <= 0:
        raise InputError(
            f"{key} has a logarithmic range that starts at {low:g}. "
            "With scale: log, low must be above 0."
        )
    return Range(low=low, high=high, log=log, integer=option.kind is int)


def _values(option: Option, key: str, given: Any) -> tuple[Value, ...]:
    items = given.split(",") if isinstance(given, str) else given
    items = items if isinstance(items, list | tuple) else [items]
    if not items:
        raise InputError(f"{key} has an empty list of values. Give at least one.")
    return tuple(dict.fromkeys(option.parse(item, key) for item in items))


def count_settings(space: Mapping[str, Range], limit: int) -> int:
    """How many different settings a space holds, or `limit` if it holds more."""
    settings: list[Setting] = [{}]
    for key, bounds in space.items():
        values = _first_values(bounds, limit)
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


def _first_values(bounds: Range, limit: int) -> tuple[Value, ...]:
    if bounds.low is None or bounds.high is None:
        return bounds.choices
    if bounds.integer:
        return tuple(range(int(bounds.low), int(bounds.high) + 1)[:limit])
    return (bounds.low,) if bounds.low == bounds.high else tuple(range(limit))
