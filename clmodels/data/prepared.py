"""Decoded images and the tasks made of them: all that training needs, with no file behind it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from clmodels.errors import InputError


@dataclass(frozen=True, eq=False)
class Images:
    """`pixels` is N, height, width, channels. `targets` index the task's classes."""

    pixels: NDArray[np.uint8]
    targets: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.targets)


@dataclass(frozen=True, eq=False)
class Task:
    """One task. `labels` numbers each class across the sequence; a class that recurs keeps its."""

    name: str
    classes: tuple[str, ...]
    labels: tuple[int, ...]
    train: Images
    splits: dict[str, Images]


class TaskSummary(NamedTuple):
    """A row of the table that shows what was read. The numbers count the whole task's images."""

    task: str
    source: str
    classes: tuple[str, ...]
    train: int
    validation: int
    test: int


@dataclass(frozen=True, eq=False)
class TaskIndex:
    """A task whose images are given, by split and class, as positions in a shared array."""

    summary: TaskSummary
    labels: tuple[int, ...]
    positions: Mapping[str, list[NDArray[np.int64]]]


@dataclass(frozen=True, eq=False)
class UnlabelledIndex:
    """A source's fingerprint, and each seed's positions in the shared array."""

    fingerprint: str
    positions: Mapping[int, NDArray[np.int64]]


@dataclass(frozen=True, eq=False)
class Prepared:
    """A sequence's images for some seeds, each image held once. Made by `Sequence.prepare`."""

    _pixels: NDArray[np.uint8] = field(repr=False)
    _tasks: Mapping[int, list[TaskIndex]] = field(repr=False)
    _unlabelled: Mapping[str, UnlabelledIndex] = field(repr=False)
    notes: list[str]

    def tasks(self, seed: int) -> list[Task]:
        """The tasks as this seed gets them, in arrays of their own."""
        self._check(seed)
        return [self._task(index) for index in self._tasks[seed]]

    def first(self, count: int) -> Self:
        """The same with the first `count` tasks only."""
        if not 1 <= count <= len(self.summary()):
            raise InputError(
                f"Can't take the first {count} tasks: choose from 1 to {len(self.summary())}."
            )
        tasks = {seed: tasks[:count] for seed, tasks in self._tasks.items()}
        return dataclasses.replace(self, _tasks=tasks)

    def unlabelled(self, source: str, seed: int) -> NDArray[np.uint8]:
        """At most 5,000 images from no test split, and from none of this seed's classes."""
        self._check(seed)
        return self._pixels[self._unlabelled_index(source).positions[seed]]

    def unlabelled_fingerprint(self, source: str) -> str:
        """Identifies the source's content, whichever seeds were prepared."""
        return self._unlabelled_index(source).fingerprint

    def summary(self) -> list[TaskSummary]:
        """One row per task, as the first seed gets them."""
        return [index.summary for index in next(iter(self._tasks.values()))]

    def labels(self) -> list[tuple[int, ...]]:
        """Each task's `Task.labels`, as the first seed gets them."""
        return [index.labels for index in next(iter(self._tasks.values()))]

    def _task(self, index: TaskIndex) -> Task:
        splits = {
            split: Images(
                self._pixels[np.concatenate(by_class)],
                np.repeat(np.arange(len(by_class), dtype=np.int64), list(map(len, by_class))),
            )
            for split, by_class in index.positions.items()
        }
        train = splits.pop("train")
        return Task(index.summary.task, index.summary.classes, index.labels, train, splits)

    def _check(self, seed: int) -> None:
        if seed not in self._tasks:
            raise InputError(f"Seed {seed} was not prepared. Add it to prepare's `seeds`.")

    def _unlabelled_index(self, source: str) -> UnlabelledIndex:
        if source not in self._unlabelled:
            raise InputError(f"{source!r} was not prepared. Add it to prepare's `unlabelled`.")
        return self._unlabelled[source]
