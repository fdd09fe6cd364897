"""A sequence as it is written down, before any source is opened."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple


class SplitPaths(NamedTuple):
    """A source whose training and test images lie apart."""

    train: Path
    test: Path


# Text is the name of a built-in set.
Location = str | Path | SplitPaths


@dataclass(frozen=True)
class SourceEntry:
    """One task, or with `classes_per_task` several in a row, from one source."""

    source: Location
    classes: tuple[str, ...] = ()  # names or indices; none means all
    labels: tuple[str, ...] = ()  # what each class is called across the sequence
    classes_per_task: int | None = None
    class_order: str | int = "fixed"  # a number seeds NumPy's legacy shuffle, as papers do
    task_count: int | None = None
    name: str | None = None
    first_task_classes: int | None = None
    permute: bool = False
    rotate: float | Literal["random"] = 0


@dataclass(frozen=True)
class SequenceSpec:
    """The entries of a sequence, in order, and what holds for all of them."""

    name: str
    entries: tuple[SourceEntry, ...]
    shared_labels: bool | None = False  # None where a file doesn't say
    protocol_fields: Mapping[str, int | None] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    path: Path | None = None
