"""Lengths of time, as users write and read them."""

import re

from clmodels.errors import InputError


def seconds(duration: str, key: str) -> float:
    """A duration such as 90s, 45m or 1h30m. A bare number is in seconds."""
    text = duration.casefold().replace(" ", "")
    part = r"(\d+(?:\.\d+)?)(d|h|min|m|s|$)"
    if len(text) > 40 or not re.fullmatch(f"(?:{part})+", text):
        raise InputError(
            f"{key}={duration} is not allowed: it must be a time such as 90s, 45m or 1h30m."
        )
    units = {"d": 86400, "h": 3600, "min": 60, "m": 60, "s": 1, "": 1}
    return sum(float(number) * units[unit] for number, unit in re.findall(part, text))


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
