"""Values, times, paths and commands, as users type and read them."""

import dataclasses
import os
import re
import shlex
from collections.abc import Container, Iterable
from pathlib import Path

from clmodels.errors import InputError
from clmodels.options import options_of
from clmodels.protocol import Protocol, get_protocol


def spell(value: object) -> str:
    """A value as text that parses back to exactly that value."""
    if isinstance(value, tuple | list):
        return ",".join(map(spell, value))
    if isinstance(value, float):
        return next(
            text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
            for digits in range(3, 18)
            if float(text := f"{value:.{digits}g}") == value
        )
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def command(name: str, arguments: Iterable[str]) -> str:
    return shlex.join(["python", "-m", f"sweep.{name}", *arguments])


def changed_fields(
    protocol: Protocol, sequence: str, also: Container[str] = ()
) -> dict[str, object]:
    """The fields in which a protocol differs from the one it is named after, as users give them."""
    base = dataclasses.asdict(get_protocol(protocol.name, sequence))
    if protocol.epochs:  # which leaves the steps without effect, and forbids setting them
        base["steps"] = protocol.steps
    if protocol.epochs != base["epochs"] or "epochs" in also:  # setting them resets it
        base["min_steps"] = 0
    return {
        name: option.none_means if value is None else value
        for name, option in options_of(Protocol).items()
        if (value := getattr(protocol, name)) != base[name] or name in also
    }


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


def shortened(path: str) -> str:
    """With `~` for the home folder. Sweeps are passed on, so every stored path has this form."""
    home = str(Path.home())
    is_inside = home != os.sep and (path == home or path.startswith(home + os.sep))
    return f"~{path.removeprefix(home)}" if is_inside else path


def from_here(path: Path) -> str:
    """As it would be typed in the working folder."""
    is_inside = path.is_relative_to(Path.cwd())
    return str(path.relative_to(Path.cwd())) if is_inside else shortened(str(path))
