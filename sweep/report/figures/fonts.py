"""Installed fonts for the characters that matplotlib's own font lacks, such as Chinese ones."""

import logging
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font

DEFAULT_FAMILY = "DejaVu Sans"

log = logging.getLogger(__name__)


def families_for(text: str) -> tuple[list[str], str]:
    """The font families to add for this text, and the characters that no installed font has."""
    default = _characters(font_manager.findfont(DEFAULT_FAMILY))
    missing = {character for character in text if character.isprintable()} - default
    return _cover("".join(sorted(missing)))


def complaint(missing: str) -> str:
    """What to tell a reader who sees empty boxes."""
    return (
        f"No installed font has the characters {missing[:10]}{'…' * (len(missing) > 10)}, so they "
        "are drawn as empty boxes. Install a font that has them (for Chinese, Japanese or Korean "
        "on Debian or Ubuntu: apt install fonts-wqy-microhei). Then draw them again: for a report, "
        "run python -m sweep.export."
    )


@cache  # which also gives one warning for all the figures with these characters
def _cover(characters: str) -> tuple[list[str], str]:
    missing, families = set(characters), []
    # Matplotlib's own list of fonts is cached on disk, and misses any that were installed later.
    paths = sorted(font_manager.findSystemFonts()) if missing else []
    fonts = [font for path in paths if (font := _candidate(path, missing))]
    while missing and fonts:
        entry, found = max(fonts, key=lambda font: (len(font[1] & missing), _fitness(font[0])))
        if not found & missing:
            break
        font_manager.fontManager.addfont(entry.fname)
        families.append(entry.name)
        missing -= found
    left = "".join(sorted(missing))
    if left:
        log.warning("%s", complaint(left))
    return families, left


def _candidate(path: str, wanted: set[str]) -> tuple[font_manager.FontEntry, set[str]] | None:
    with suppress(OSError, RuntimeError):  # a damaged font, or one of bitmaps only
        if found := _characters(path) & wanted:
            entry = font_manager.ttfFontProperty(FT2Font(path))
            # Apple's Last Resort font has a placeholder for every character.
            return None if "lastresort" in entry.name.replace(" ", "").lower() else (entry, found)
    return None


def _fitness(entry: font_manager.FontEntry) -> tuple[bool, bool, bool]:
    """An upright, regular, sans-serif font looks most like the rest of a figure."""
    return (
        entry.style == "normal",
        entry.weight in (400, "normal"),
        "serif" not in entry.name.lower(),
    )


def _characters(path: str) -> set[str]:
    return set(map(chr, FT2Font(path).get_charmap()))
