"""Names of files, classes and splits, as people write them."""

import os
import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

_SPLITS = {
    "train": ("train", "training", "trainset"),
    "test": ("test", "testing", "testset"),
    "validation": ("val", "valid", "validation", "dev"),
    "unlabelled": ("unlabelled", "unlabeled"),
}
_SPLIT_OF_WORD = {word: split for split, spellings in _SPLITS.items() for word in spellings}
_LITTER = {
    "__macosx",
    "__pycache__",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
    "thumbs.db",
    "desktop.ini",
    "icon\r",
}
_NUMBER = re.compile(r"[0-9]+")
# The soft hyphen, spaces of no width, the marks of writing direction, and the byte order mark.
_INVISIBLE = re.compile(r"[\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\ufeff]")
# Joiners have no width either, but in Arabic and Indian scripts and in emoji they change the sign.
_JOINED = r"\u0600-\u1cff\u200c\u200d\u2600-\u27bf\ufb50-\ufefc\U0001f000-\U0001faff"
_IDLE_JOINERS = re.compile(rf"(?<![{_JOINED}])[\u200c\u200d]+(?![{_JOINED}])")
_HYPHENS = re.compile(r"[\u2010\u2011]")


def composed(name: str) -> str:
    """One spelling of accented letters: macOS stores them in two pieces, editors in one."""
    return unicodedata.normalize("NFC", name)


def plain(name: str) -> str:
    """The one spelling of all names that look the same. Empty if `name` shows nothing."""
    if not name.isascii():
        name = composed(_HYPHENS.sub("-", _IDLE_JOINERS.sub("", _INVISIBLE.sub("", name))))
    return " ".join(name.replace("\0", "").split())


def folded(name: str) -> str:
    """`name` without the differences that a reader overlooks."""
    return plain(name).casefold()


def listed_classes(names: Iterable[str]) -> tuple[str, ...]:
    """The class of each place in a list of names. Two spellings of a name give the same class.

    The very same name twice is two classes: ImageNet, for one, has two that are called crane.
    """
    seen, classes = set(), []
    for index, name in enumerate(names):
        # In a set of characters, a class may be called " ".
        shown = plain(name) or ascii(name)
        classes.append(f"{shown} ({index})" if name in seen else shown)
        seen.add(name)
    return tuple(classes)


def natural_key(name: str) -> tuple[str, str]:
    """Sorts 2 before 10, whatever the letter case."""
    # Not `folded`: the order of files decides the splits, and odd spaces in their names do no harm.
    text = composed(name).strip().casefold()
    return _NUMBER.sub(lambda number: number[0].zfill(20), text), name


def words(name: str) -> list[str]:
    """The lower-case words in `x_train`, `Image Path` or `fileName`."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", plain(name)).lower())


@lru_cache
def split_of(name: str) -> str | None:
    """The split that a name such as `Train`, `x_test` or `val-00001-of-00004` speaks of."""
    found = {_SPLIT_OF_WORD[word] for word in words(name) if word in _SPLIT_OF_WORD}
    return found.pop() if len(found) == 1 else None


def is_litter(name: str) -> bool:
    """Whether an operating system, an editor or a notebook left this file or folder."""
    return name.startswith((".", "~$")) or name.casefold() in _LITTER


def path_from(text: str, base: Path) -> Path:
    """The path that `text` names from `base`, with `~` and Windows's separators understood."""
    try:
        return base / Path(text.strip().replace("\\", "/")).expanduser()
    except RuntimeError:  # `~name`, where no user has that name
        return base / text


def exists(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises on a name that is too long)


def some(names: Iterable[object], most: int = 6) -> str:
    """A list short enough for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest
