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


def composed(name: str) -> str:
    """One spelling of accented letters: macOS stores them in two pieces, editors in one."""
    return unicodedata.normalize("NFC", name)


def folded(name: str) -> str:
    """`name` without the differences that a reader overlooks."""
    return composed(name).strip().casefold()


def natural_key(name: str) -> tuple[str, str]:
    """Sorts 2 before 10, whatever the letter case."""
    return _NUMBER.sub(lambda number: number[0].zfill(20), folded(name)), name


def words(name: str) -> list[str]:
    """The lower-case words in `x_train`, `Image Path` or `fileName`."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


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
