"""Values and commands as users type them."""

import shlex
from collections.abc import Iterable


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
