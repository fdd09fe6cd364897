"""A source: classes, and for each of them the training, validation and test images."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from clmodels.data.names import composed, folded, some
from clmodels.data.sampling import Indices, Stream, set_aside, shuffled
from clmodels.data.split_images import NO_LABEL, Labels, SplitImages
from clmodels.errors import InputError


class Found(NamedTuple):
    """What a reader found, by split. A source without splits has `train` alone."""

    image_sets: dict[str, SplitImages]
    notes: list[str]


class Partition(NamedTuple):
    """A class's rows. Validation and test are shuffled, so that a cap can take the first ones."""

    train: Indices
    validation: Indices
    test: Indices


@dataclass(eq=False)
class Source:
    """Without `test` images, a fixed fifth of each class is held out of `train`."""

    name: str
    train: SplitImages
    test: SplitImages | None = None
    notes: list[str] = field(default_factory=list)
    built_in: bool = False
    files: tuple[Path, ...] = ()  # of a built-in set, under `data`
    _partitions: dict[int, Partition] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, name: str, found: Found) -> Self:
        """Settle which split tests, and give both splits the same classes."""
        image_sets, notes = found.image_sets, list(found.notes)
        if "train" not in image_sets:
            raise InputError(
                f"{name} has no training images. Its splits are: {some(image_sets) or 'none'}. "
                "Use a source that has a train split, or that has no splits at all."
            )
        train, test = image_sets["train"], None
        for split in ("test", "validation"):
            if split not in image_sets:
                continue
            if not (image_sets[split].labels.values != NO_LABEL).any():
                notes.append(f"{name}: its {split} images have no classes, and are left out.")
            elif test is None:
                test = image_sets[split]
                if split == "validation":
                    notes.append(f"{name}: its validation images are used as the test split.")
            else:
                notes.append(
                    f"{name}: its validation images are left out. "
                    "20% of the training images are used for validation instead."
                )
        if test is not None:
            _share_classes(train, test)
        return cls(name, train, test, notes)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.train.labels.classes

    def split_images(self, split: str) -> SplitImages:
        """The images that a split's rows refer to."""
        return self.test if split == "test" and self.test is not None else self.train

    def partition(self, index: int) -> Partition:
        """The rows of one class. No seed, protocol or other class has a say in them."""
        if index not in self._partitions:
            rows = np.flatnonzero(self.train.labels.values == index)
            if self.test is None:
                rows, test = set_aside(rows, Stream.HOLD_OUT)
            else:
                test = shuffled(np.flatnonzero(self.test.labels.values == index), Stream.TEST)
            self._partitions[index] = Partition(*set_aside(rows, Stream.VALIDATION), test)
        return self._partitions[index]

    def rows(self, classes: Iterable[int], *splits: str) -> Indices:
        """All rows of these classes in these splits, which must be stored together."""
        partitions = [self.partition(index) for index in classes]
        return np.concatenate([getattr(rows, split) for rows in partitions for split in splits])

    def all_classes(self) -> list[int]:
        """The classes that a sequence gets unless it lists some."""
        labels = self.train.labels
        if labels.listed and not self.built_in:
            return [int(index) for index in np.unique(labels.values) if index != NO_LABEL]
        return list(range(len(self.classes)))

    def find_class(self, given: str) -> int:
        """The class of this name or, unless some names are numbers, of this index."""
        if (index := _find_name(given, self.classes)) is not None:
            return index
        numbered = any(name.isdecimal() for name in self.classes)
        if given.isdecimal() and len(given) < 10 and not numbered:
            if int(given) < len(self.classes):
                return int(given)
            hint = f"Its indices go from 0 to {len(self.classes) - 1}."
        elif not given.isdecimal() and (close := get_close_matches(given, self.classes)):
            hint = f"Did you mean {' or '.join(map(repr, close))}?"
        else:
            hint = f"Its classes are named {some(self.classes, 20)}."
        raise InputError(f"{self.name} has no class {given!r}. {hint}")


def _find_name(given: str, names: tuple[str, ...]) -> int | None:
    if composed(given) in names:
        return names.index(composed(given))
    alike = [index for index, name in enumerate(names) if folded(name) == folded(given)]
    return alike[0] if len(alike) == 1 else None


def _share_classes(train: SplitImages, test: SplitImages) -> None:
    """Renumber the test labels as the training labels. Classes that only test has come last."""
    classes = list(train.labels.classes)
    renumbered = []
    for name in test.labels.classes:
        index = _find_name(name, train.labels.classes)
        # `a` is not `A` where the test split has both.
        if index is None or (classes[index] != name and classes[index] in test.labels.classes):
            index = len(classes)
            classes.append(name)
        renumbered.append(index)
    values = np.array([*renumbered, NO_LABEL], dtype=np.int64)[test.labels.values]
    train.labels = Labels(train.labels.values, tuple(classes), train.labels.listed)
    test.labels = Labels(values, tuple(classes), train.labels.listed)
