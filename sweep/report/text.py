"""Figures as text, and users' names kept as text wherever they go."""

import re
import shlex
from collections.abc import Iterable

from sweep.keys.spec import Values
from sweep.keys.spelling import spell
from sweep.results.measures import MEASURES
from sweep.results.stats import Estimate
from sweep.store.records import digest

_LATEX = {
    **{character: rf"\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    # At the start of a row, the line break before it would take these as its arguments.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "–": r"\textendash{}",
}


def show(value: Estimate | float | None, measure: str = "") -> str:
    """A figure at the precision that its measure deserves."""
    if value is None:
        return "–"
    if isinstance(value, Estimate):
        margin = "" if value.margin is None else f" ± {show(value.margin, measure)}"
        return show(value.mean, measure) + margin
    if measure == "stored_bytes":
        size, unit = next(pair for pair in _SIZES if abs(value) >= pair[0] or pair[0] == 1)
        return f"{value / size:.{int(size > 1)}f} {unit}"
    if measure == "p":
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    return f"{value:z.{3 if measure == 'kl_drift' else 1}f}"


_SIZES = ((10**9, "GB"), (10**6, "MB"), (10**3, "kB"), (1, "B"))


def titled(measure: str) -> str:
    """`Forgetting (percentage points)`."""
    return f"{MEASURES[measure].title} ({MEASURES[measure].unit})"


def name_of(measure: str) -> str:
    """`final accuracy`, for the middle of a sentence."""
    title = MEASURES[measure].title
    return title if title[1].isupper() else title[0].lower() + title[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    *most, last = names
    return f"{', '.join(most)} and {last}" if most else last


def as_keys(setting: Values) -> str:
    """`ewc.strength=1e3 norm_stats=shared`, as a shell takes it."""
    return shlex.join(f"{key}={spell(value)}" for key, value in setting.items())


def latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in _one_line(text))
    escaped = re.sub(r"-(?=-)", "-{}", escaped)  # or two hyphens would be set as a dash
    return re.sub(r"(?<![\w$-])-(?=\d)", "$-$", escaped)


def markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", _one_line(text))


def spreadsheet(value: object) -> object:
    """A cell that no spreadsheet takes for a formula."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n"))
    return f"'{value}" if risky else value


def file_name(name: str) -> str:
    """One harmless path component. Names that had to change get a hash, so they stay apart."""
    safe = re.sub(r"[^A-Za-z0-9_.+-]+|\.{2,}", "-", name).strip(".-")[:80]
    return safe if name and safe == name else f"{safe}-{digest(name)[:6]}".lstrip("-")


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
