"""The errors that callers tell apart."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """What the user gave can't be used. The message names the cause and the fix."""


class NoGradient(InputError):
    """A method's loss can't train anything."""


class Diverged(ArithmeticError):
    """Training reached a loss or a weight that is not finite."""


def match_name(given: str, known: Iterable[str], kind: str) -> str:
    """Return the known name that `given` spells, whatever its case, hyphens and underscores."""
    by_spelling = {_spelling(name): name for name in known}
    if _spelling(given) in by_spelling:
        return by_spelling[_spelling(given)]
    close = get_close_matches(_spelling(given), by_spelling, n=3)
    if close:
        hint = f"Did you mean {' or '.join(repr(by_spelling[name]) for name in close)}?"
    else:
        hint = (
            f"Choose from: {', '.join(by_spelling.values())}." if by_spelling else "There are none."
        )
    raise InputError(f"Unknown {kind} {given!r}. {hint}")


def _spelling(name: str) -> str:
    return name.strip().casefold().replace("_", "-")
