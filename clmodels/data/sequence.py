"""A sequence with its sources open, and the choice of images for a protocol and a seed."""

from collections.abc import Iterable, Mapping
from numbers import Integral

import numpy as np

from clmodels.data.bank import Bank
from clmodels.data.cache import checksum
from clmodels.data.checks import check_class_sizes, copies_in_test, decoded_copies_in_test, rows_of
from clmodels.data.outline import Location, Outline
from clmodels.data.plan import Plan, PlannedTask
from clmodels.data.pool import NO_LABEL
from clmodels.data.prepared import Prepared, TaskIndex, TaskSummary, UnlabelledIndex
from clmodels.data.sampling import Indices, Stream, shuffled
from clmodels.data.source import Source
from clmodels.data.sources import Sources
from clmodels.data.unlabelled import Unlabelled
from clmodels.errors import InputError, match_name
from clmodels.protocol import Protocol

# A task's rows, by split and class.
Chosen = dict[str, list[Indices]]


class Sequence:
    """Ordered tasks. Made by `load_sequence` or `sequence_from_datasets`."""

    def __init__(
        self, outline: Outline, opened: Mapping[Location, Source], sources: Sources
    ) -> None:
        try:
            self._plan = Plan(outline, opened)
        except InputError as error:
            raise InputError(f"{outline.path or outline.name}: {error}") from None
        self._sources = sources
        self._classes = self._plan.classes_by_source()
        self.name = outline.name
        self.task_names = list(self._plan.task_names)
        self.protocol_fields = dict(outline.protocol_fields)

    def __len__(self) -> int:
        return len(self.task_names)

    def __repr__(self) -> str:
        return f"<Sequence {self.name}: {len(self)} tasks>"

    def fingerprint(self) -> dict[str, str]:
        """Hashes of the tasks' shape and of their classes' images, wherever these lie."""
        self._read_digests()
        classes = [(block.source, index) for block in self._plan.blocks for index in block.classes]

        def content(*splits: str) -> str:
            return checksum(
                *(
                    source.pool(split).digests(rows_of(source, [index], split))
                    for source, index in classes
                    for split in splits
                )
            )

        return {
            "tasks": checksum(self._plan.shape()),
            "train": content("train", "validation"),
            "test": content("test"),
        }

    def prepare(
        self,
        protocol: Protocol,
        seeds: Iterable[int],
        splits: Iterable[str] = ("validation",),
        unlabelled: Iterable[str] = (),
    ) -> Prepared:
        """Decode the images that these seeds train on, and those of the splits that score them.

        `protocol` is taken as it is: apply `protocol_fields` to it first.
        """
        scored = [match_name(name, ("validation", "test"), "split") for name in _several(splits)]
        # Training comes last, so that the splits' entries in the cache serve every seed.
        wanted = [*dict.fromkeys(scored), "train"]
        check_class_sizes(self._classes, protocol.train_images)
        chosen = {
            seed: [(task, _choose(task, protocol, seed)) for task in self._plan.tasks(seed)]
            for seed in _checked_seeds(seeds)
        }
        bank = Bank(protocol.image_size, protocol.channels)
        for split in wanted:
            for source in self._classes:
                rows = [
                    class_rows
                    for tasks in chosen.values()
                    for task, by_split in tasks
                    if task.source is source
                    for class_rows in by_split[split]
                ]
                bank.reserve(source.pool(split), np.concatenate(rows))
        bank.check_fits()
        self._read_digests()

        notes = self._notes()
        negatives = {}
        for name in _several(unlabelled):
            images = Unlabelled(self._sources.unlabelled(name))
            drawn = {seed: images.draw(self._plan.tasks(seed), seed) for seed in chosen}
            pool = images.source.train
            bank.reserve(pool, np.concatenate(list(drawn.values())))
            positions = {seed: bank.positions(pool, rows) for seed, rows in drawn.items()}
            negatives[name] = UnlabelledIndex(images.fingerprint(), positions)
            notes += images.notes

        pixels = bank.fill()
        indices = {
            seed: [_index(task, by_split, wanted, bank) for task, by_split in tasks]
            for seed, tasks in chosen.items()
        }
        copies = copies_in_test(self._classes)
        if "test" in wanted and not copies:
            every = [task.positions for tasks in indices.values() for task in tasks]
            train, test = (
                np.concatenate([at for task in every for at in task[split]])
                for split in ("train", "test")
            )
            copies = decoded_copies_in_test(pixels, train, test)
        return Prepared(pixels, indices, negatives, list(dict.fromkeys(notes + copies)))

    def _read_digests(self) -> None:
        """One pass over each pool, instead of one for each class."""
        for source, classes in self._classes.items():
            source.train.digests(rows_of(source, classes, "train", "validation"))
            source.pool("test").digests(rows_of(source, classes, "test"))

    def _notes(self) -> list[str]:
        notes = list(self._plan.notes)
        for source in self._classes:
            notes += source.notes
            if source.test is None and not source.built_in:
                notes.append(f"{source.name} has no test split: 20% of each class is held out.")
            if classless := np.count_nonzero(source.train.labels.values == NO_LABEL):
                notes.append(f"{source.name}: images with no class are left out ({classless:,}).")
        return notes


def _several(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _checked_seeds(seeds: Iterable[int]) -> list[int]:
    listed = list(seeds)
    if not listed or not all(isinstance(seed, Integral) and seed >= 0 for seed in listed):
        raise InputError(f"The seeds {listed} are not allowed: give whole numbers, at least 0.")
    return [int(seed) for seed in listed]


def _choose(task: PlannedTask, protocol: Protocol, seed: int) -> Chosen:
    partitions = [task.source.partition(index) for index in task.classes]
    return {
        "train": [
            np.sort(shuffled(rows.train, Stream.TRAINING, seed)[: protocol.train_images])
            for rows in partitions
        ],
        "validation": [rows.validation[: protocol.validation_images] for rows in partitions],
        "test": [rows.test[: protocol.test_images] for rows in partitions],
    }


def _index(task: PlannedTask, chosen: Chosen, splits: list[str], bank: Bank) -> TaskIndex:
    counts = {split: sum(map(len, by_class)) for split, by_class in chosen.items()}
    classes = tuple(task.source.classes[index] for index in task.classes)
    positions = {
        split: [bank.positions(task.source.pool(split), rows) for rows in chosen[split]]
        for split in splits
    }
    summary = TaskSummary(task.name, task.source.name, classes, **counts)
    return TaskIndex(summary, task.labels, positions)
