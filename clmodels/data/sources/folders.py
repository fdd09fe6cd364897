"""Image folders, read by what the folders at each depth are: classes, splits or sessions.

Where the sequence file has no `levels`, only the usual layouts are read without a word. Any other
gets a warning or an error, with what was found and the line that settles it.
"""

import os
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from clmodels.data.names import folded, is_litter, natural_key, plain, some, split_of
from clmodels.data.pixels import SUFFIXES
from clmodels.data.sequence_spec import Reading
from clmodels.data.source import Found
from clmodels.data.sources.tables.rows import check_letter_case
from clmodels.data.split_images import FileImages
from clmodels.errors import InputError

_MOST_WRAPPERS = 8  # a link may lead in a circle


def read_folder(folder: Path, reading: Reading) -> Found:
    """The images of each split's folder, or of the whole folder."""
    images = FolderImages(folder)
    if reading.levels:
        images.add(folder, reading.levels, {})
        found = images.found()
        if not found.image_sets["train"].labels.present():
            raise InputError(
                f"{folder} has no images as deep as `levels: {'/'.join(reading.levels)}` says. "
                f"One of its images is {found.image_sets['train'].describe(0)}. "
                "Give one level for each folder between the two."
            )
        return found
    inner = _unwrapped(folder, reading)
    above = ("any",) * len(inner.relative_to(folder).parts)
    if not has_split_folders(inner):
        images.add(inner, _levels(inner, above, reading, images.notes), {})
        return images.found()
    splits = split_folders(inner, images.notes)
    train = splits["train"] if reading.unlabelled else _unwrapped(splits["train"], reading)
    above += ("split", *("any",) * len(train.relative_to(splits["train"]).parts))
    levels = _levels(train, above, reading, images.notes)
    for split, path in splits.items():
        classes = path if train == splits["train"] else _unwrapped(path, reading)
        images.add(classes, levels, {"split": split})
    return images.found()


def usual_levels(folder: Path) -> str:
    """The `levels` of class folders that lie in this folder, or in the one that it wraps."""
    inner = _unwrapped(folder, Reading())
    above = "any/" * len(inner.relative_to(folder).parts)
    return above + "split/" * has_split_folders(inner) + "class"


def has_split_folders(folder: Path) -> bool:
    """A class may be called train too, but it holds no classes."""
    inner = folders_in(folder)
    named = [path for path in inner if split_of(path.name)]
    trains = [path for path in named if split_of(path.name) == "train"]
    return bool(trains) and (named == inner or (len(named) > 1 and any(map(folders_in, trains))))


def wrapped_in(folder: Path) -> Path | None:
    """The only folder in this one, as where an archive is unpacked into a folder of its name."""
    inner = folders_in(folder)
    wraps = len(inner) == 1 and (inner[0].name == folder.name or not has_split_folders(folder))
    return inner[0] if wraps else None


def _unwrapped(folder: Path, reading: Reading) -> Path:
    """Goes down while there is only one folder, if that ends at a folder that has several."""
    inner = folder
    for _ in range(1 if reading.unlabelled else _MOST_WRAPPERS):
        if (deeper := wrapped_in(inner)) is None:
            break
        inner = deeper
    ends_well = len(folders_in(inner)) > 1 or (has_split_folders(inner) and not reading.unlabelled)
    return inner if ends_well else folder


def _may_be_sessions(outer: list[Path], inner: dict[Path, list[Path]]) -> bool:
    """As in photo/dog and sketch/dog. But dog/day1 and dog/day2 are parts of a class."""
    counts = Counter(folded(each.name) for path in outer for each in inner[path])
    recurring = [name for name, count in counts.items() if count > 1]
    parts = _one_series(recurring) and not _one_series([folded(path.name) for path in outer])
    return len(recurring) > len(counts) / 2 and not parts


def _one_series(names: list[str]) -> bool:
    """Whether they are one word with different numbers. Bare numbers are often classes."""
    stems = {re.sub(r"\d+", "", name) for name in names}
    return len(stems) == 1 and stems != {""}


def _levels(
    folder: Path, above: tuple[str, ...], reading: Reading, notes: list[str]
) -> tuple[str, ...]:
    """The levels of a folder that should hold the classes. `above` are those that lead to it."""
    inner = {path: folders_in(path) for path in folders_in(folder)}
    if reading.unlabelled or not any(inner.values()):
        return ("class",)
    with_images = [path for path in inner if has_images(path)]

    def line(*levels: str) -> str:
        return f"\n  levels: {'/'.join(above + levels)}"

    def seen(path: Path) -> str:
        names = sorted((each.name for each in inner[path]), key=natural_key)
        return f"{path} has no images of its own, but the folders {some(names, 4)}"

    deeper = [
        path
        for path in with_images
        if sum(map(has_images, inner[path])) > 1 and not has_images(path, deep=False)
    ]
    if not deeper:
        return ("class",)
    if len(with_images) == 1:
        raise InputError(
            f"Of the folders in {folder}, only {deeper[0].name} has images. {seen(deeper[0])}. "
            f"To read these, write in the sequence file:\n  source: {reading.spell(deeper[0])}"
        )
    split = [path for path in deeper if has_split_folders(path) and "split" not in above]
    if not split and _may_be_sessions(deeper, inner):
        raise InputError(
            f"Can't tell which folders of {folder} are the classes. {seen(deeper[0])}, and the "
            "same names recur beside it. If these inner folders are the classes, add this line to "
            f"the sequence file:{line('session', 'class')}\nIf {deeper[0].name!r} is a class, "
            f"add this one:{line('class')}"
        )
    if not split:
        notes.append(
            f"{seen(deeper[0])}. It is read as one class, {deeper[0].name!r}. If that is right, "
            f"add this line to the sequence file:{line('class')}\nIf the inner folders are the "
            f"classes, add this one:{line('session', 'class')}"
        )
        return ("class",)
    if split == with_images and not any(folders_in(each) for path in split for each in inner[path]):
        notes.append(
            f"{folder}: each class has its own folders for train and test, and that split is used. "
            f"To ignore it, add this line to the sequence file:{line('class')}"
        )
        return ("class", "split")
    raise InputError(
        f"Can't tell which folders of {folder} are the classes. {seen(split[0])}. To read only "
        f"these, write in the sequence file:\n  source: {reading.spell(split[0])}\n"
        f"If each folder such as {split[0].name} is a session or a domain, add:"
        f"{line('session', 'split', 'class')}\nIf it is a class, add:{line('class', 'split')}"
    )


class FolderImages:
    """Call `add` for each folder, then `found`."""

    def __init__(self, folder: Path) -> None:
        self.notes: list[str] = []
        self._folder = folder
        self._class_of_file: dict[str, dict[str, str | None]] = defaultdict(dict)
        self._classes: dict[str, list[str]] = defaultdict(list)
        self._session_of_file: dict[str, str] = {}
        self._skipped: list[str] = []

    def add(self, folder: Path, levels: tuple[str, ...], named: dict[str, str]) -> None:
        """`levels` are the folders below this one. `named` has the values of those above."""
        split, label = named.get("split", "train"), named.get("class")
        if levels:
            images = list(images_in(folder, deep=False))
            label = None
        else:
            images = list(images_in(folder, self._skipped))
            self._classes[split] += [named["class"]]
        # A folder above the splits gives no split, unless it has images.
        if images or "split" not in levels:
            self._class_of_file[split].update(dict.fromkeys(images, label))
        if "session" in named:
            self._session_of_file.update(dict.fromkeys(images, named["session"]))
        for name, path in self._inner(folder, levels[0]) if levels else ():
            self.add(path, levels[1:], named | {levels[0]: name})

    def _inner(self, folder: Path, level: str) -> list[tuple[str, Path]]:
        if level == "split":
            return list(split_folders(folder, self.notes).items())
        # In a set of characters, a folder may be called " ".
        return [(plain(path.name) or ascii(path.name), path) for path in folders_in(folder)]

    def found(self) -> Found:
        if not self._class_of_file.get("train"):
            raise InputError(
                f"{self._folder} contains no images to train on. Make one folder per class, with "
                f"files that end in {some(SUFFIXES, 20)}.{''.join(f' {n}' for n in self.notes[:3])}"
            )
        if self._session_of_file:  # Cat in one session and cat in the next
            check_letter_case(self._classes["train"], self._folder)
        skipped = [
            f"Files that are not supported images are left out: {some(sorted(self._skipped), 3)}."
        ]
        image_sets = {
            split: FileImages(files, self._classes[split], self._session_of_file)
            for split, files in self._class_of_file.items()
        }
        return Found(dict(image_sets), skipped * bool(self._skipped) + self.notes)


def folders_in(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(item) for item in entries if not is_litter(item.name) and item.is_dir())


def split_folders(folder: Path, notes: list[str]) -> dict[str, Path]:
    inner = folders_in(folder)
    named = [(split, path) for path in inner if (split := split_of(path.name))]
    if len(dict(named)) < len(named):
        raise InputError(
            f"{folder} has several folders for one split: {some(path.name for _, path in named)}. "
            "Say which to use with `source: {train: FOLDER, test: FOLDER}`."
        )
    if others := [path.name for path in inner if not split_of(path.name)]:
        notes.append(f"{folder}: these folders are not splits, and are left out: {some(others)}.")
    return dict(named)


def has_images(folder: Path, *, deep: bool = True) -> bool:
    return any(images_in(folder, deep=deep))


def other_files_in(folder: Path) -> list[Path]:
    """The files that are not images, at any depth."""
    others: list[str] = []
    deque(images_in(folder, others, deep=False), maxlen=0)
    for inner in folders_in(folder):
        with suppress(PermissionError):  # it is named later, if its images are needed
            deque(images_in(inner, others), maxlen=0)
    return [Path(file) for file in sorted(others)]


def images_in(folder: Path, skipped: list[str] | None = None, deep: bool = True) -> Iterator[str]:
    """The image files in a folder. Other files are added to `skipped`."""
    above = {folder.parent.resolve()} if deep else None
    return _images_in(str(folder), [] if skipped is None else skipped, above)


def _images_in(folder: str, skipped: list[str], above: set[Path] | None) -> Iterator[str]:
    """Goes into inner folders if `above` is given: the ones that a link must not lead back to."""
    here = Path(folder).resolve()
    if above is not None and here in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            if entry.is_dir():
                yield from () if above is None else _images_in(entry.path, skipped, above | {here})
            # A link that leads nowhere stays, to be named if it is needed. A pipe would block.
            elif entry.name.lower().endswith(SUFFIXES) and (entry.is_file() or _dangles(entry)):
                yield entry.path
            else:
                skipped.append(entry.path)


def _dangles(entry: os.DirEntry[str]) -> bool:
    return entry.is_symlink() and not Path(entry).exists()
