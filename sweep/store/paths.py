"""What is passed on to others, such as a report, must not show where its owner keeps things."""

import re
from pathlib import Path

#: Where a path may begin: not inside another path, or inside a web address.
_START = r"(?<![\w.~/-])"
_ANY_FOLDER = r"(?:/[^\s/\"']+)+"
_LIBRARIES = rf"{_ANY_FOLDER}/(?:site-packages|dist-packages|lib/python3\.\d+)"
#: A run may have been on another machine, and a sweep may be someone else's.
_ANY_HOME = r"/(?:home|Users)/[\w.@-]+|/root"


def with_short_paths(text: str, sweep_folder: Path) -> str:
    """Each path from the sweep's folder, from the name of its package, or from `~`."""
    home = _spellings(Path.home())
    # The first rule that fits a path shortens it.
    rules = [
        (_spellings(sweep_folder), ""),
        (f"(?:{home})?{_LIBRARIES}", ""),
        (rf"(?:{_spellings(Path(__file__).parents[2])})(?=/(?:clmodels|sweep)/)", ""),
        (f"{home}|{_ANY_HOME}", "~/"),
        (_spellings(sweep_folder.absolute().parent.parent), "../../"),  # which holds `runs/`
        (rf"{_ANY_FOLDER}(?=/[^\s/\"']+\.py\b)", ".../"),  # such as a worker's copy of the code
    ]
    for folder, short in rules:
        text = re.sub(rf"{_START}(?:{folder})/", short, text)
        text = re.sub(rf"{_START}(?:{folder})(?![\w/-]|\.\w)", short[:-1] or ".", text)
    return text


def _spellings(folder: Path) -> str:
    """A pattern for it, with and without its links. For the root, one that fits nothing."""
    found = (each for each in (folder.absolute(), folder.resolve()) if each.name)
    return "|".join(re.escape(str(each)) for each in found) or "(?!)"
