"""A sequence with its sources open, and the choice of images for a protocol and a seed."""

from collections.abc import Iterable, Mapping
from numbers import Integral

import numpy as np

from clmodels.data.broken import all_broken
from clmodels.data.cache import checksum
from clmodels.data.checks import check_class_sizes, check_task_sizes, image_warnings
from clmodels.data.image_array import ImageArray
from clmodels.data.pixels import BrokenImage
from clmodels.data.prepared import Prepared, TaskIndex, TaskSummary, UnlabelledIndex
from clmodels.data.sampling import Indices, Stream, shuffled
from clmodels.data.sequence_spec import Origin, SequenceSpec
from clmodels.data.source import Source, rows_in_use
from clmodels.data.sources import Sources
from clmodels.data.split_images import NO_LABEL
from clmodels.data.stored_size import stored_size
from clmodels.data.task_classes import PlannedTask, TaskClasses
from clmodels.data.unlabelled import Unlabelled
from clmodels.errors import InputError, match_name
from clmodels.protocol import Protocol


class Sequence:
    """Ordered tasks. Made by `load_sequence` or `sequence_from_datasets`."""

    def __init__(
        self, spec: SequenceSpec, opened: Mapping[Origin, Source], sources: Sources
    ) -> None:
        try:
            self._plan = TaskClasses(spec, opened)
        except InputError as error:
            raise _with_notes(f"{spec.path or spec.name}: {error}", opened.values()) from None
        self._spec, self._sources = spec, sources
        self._classes = self._plan.classes_by_source()
        self.name = spec.name
        self.task_names = list(self._plan.task_names)
        self.protocol_fields = dict(spec.protocol_fields)

    def __len__(self) -> int:
        return len(self.task_names)

    def __repr__(self) -> str:
        return f"<Sequence {self.name}: {len(self)} tasks>"

    def labels(self) -> list[tuple[int, ...]]:
        """Each task's `Task.labels`, without reading any image. Seed 0 gives the class order."""
        return [task.labels for task in self._plan.tasks(0)]

    def fingerprint(self) -> dict[str, str]:
        """Hashes of the tasks' shape and of their classes' images, wherever these lie."""
        self._read_digests()
        classes = [(block.source, index) for block in self._plan.blocks for index in block.classes]

        def content(*splits: str) -> str:
            return checksum(
                *(
                    source.split_images(split).digests(source.rows([index], split))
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

        `protocol` is taken as it is: apply `protocol_fields` to it first. With its `refit`, asking
        for the test split moves the validation images into the training images.
        """
        scored = [match_name(name, ("validation", "test"), "split") for name in _several(splits)]
        if refit := protocol.refit and "test" in scored:
            scored = ["test"]
        # Training comes last, so that the splits' entries in the cache serve every seed.
        wanted = [*dict.fromkeys(scored), "train"]
        try:
            check_task_sizes(self._plan.tasks(0), protocol.scenario)
            check_class_sizes(self._classes, protocol.train_images)
        except InputError as error:
            raise _with_notes(str(error), self._classes) from None
        chosen = {
            seed: [_ChosenImages(task, protocol, seed, refit) for task in self._plan.tasks(seed)]
            for seed in _checked_seeds(seeds)
        }
        image_array = self._image_array(protocol)
        every_task = [task for tasks in chosen.values() for task in tasks]
        rows = {
            (source, split): _rows(every_task, source, split)
            for split in wanted
            for source in self._classes
        }
        for (source, split), needed in rows.items():
            image_array.reserve(source.split_images(split), needed)
        one_seed = next(iter(chosen.values()))
        image_array.check_fits(sum(task.count(split) for task in one_seed for split in wanted))
        self._read_digests()

        notes = self._notes()
        negatives = {}
        for name in _several(unlabelled):
            images = Unlabelled(self._sources.unlabelled(name))
            negatives[name] = self._reserve_unlabelled(images, chosen, image_array)
            notes += images.notes

        try:
            pixels = image_array.fill()
        except BrokenImage as error:
            raise all_broken(error, self._classes) from None
        positions = {
            (source, split): image_array.positions(source.split_images(split), needed)
            for (source, split), needed in rows.items()
        }
        notes += image_warnings(self._classes, pixels, positions)
        indices = {
            seed: [task.index(wanted, image_array) for task in tasks]
            for seed, tasks in chosen.items()
        }
        return Prepared(pixels, indices, negatives, list(dict.fromkeys(notes)))

    def _image_array(self, protocol: Protocol) -> ImageArray:
        if protocol.tuning == "scratch":
            return ImageArray(protocol.image_size, protocol.channels)
        if not protocol.pretrained:
            from clmodels.pretrained.loading import pinned  # loads PyTorch

            protocol = pinned(protocol)
        return ImageArray(stored_size(protocol, self._classes), protocol.channels, protocol.framing)

    def _reserve_unlabelled(
        self, images: Unlabelled, seeds: Iterable[int], image_array: ImageArray
    ) -> UnlabelledIndex:
        drawn = {seed: images.draw(self._plan.tasks(seed), seed) for seed in seeds}
        split_images = images.source.train
        image_array.reserve(split_images, np.concatenate(list(drawn.values())))
        positions = {
            seed: image_array.positions(split_images, rows) for seed, rows in drawn.items()
        }
        return UnlabelledIndex(images.fingerprint(), positions)

    def _read_digests(self) -> None:
        """One pass over each split, instead of one for each class."""
        try:
            for split_images, rows in rows_in_use(self._classes).items():
                split_images.digests(rows)
        except BrokenImage as error:
            raise all_broken(error, self._classes) from None

    def _notes(self) -> list[str]:
        notes = list(self._plan.notes)
        for source in dict.fromkeys(source.whole for source in self._classes):
            notes += source.notes
            if source.test is None and not source.built_in:
                notes.append(f"{source.name} has no test split: 20% of each class is held out.")
            labels = np.concatenate([images.labels.values for images in source.image_sets])
            if classless := np.count_nonzero(labels == NO_LABEL) - source.skipped:
                notes.append(f"{source.name}: images with no class are left out ({classless:,}).")
        return notes


def _with_notes(message: str, sources: Iterable[Source]) -> InputError:
    """Too few classes or images often come from a layout that was not read as it was meant."""
    notes = dict.fromkeys(note for source in sources for note in source.notes)
    return InputError("\n".join([message, *(f"Warning: {note}" for note in notes)]))


def _several(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names))


def _checked_seeds(seeds: Iterable[int]) -> list[int]:
    listed = list(seeds)
    if not listed or not all(isinstance(seed, Integral) and seed >= 0 for seed in listed):
        raise InputError(f"The seeds {listed} are not allowed. Use integers that are 0 or larger.")
    return [int(seed) for seed in listed]


class _ChosenImages:
    """The rows that one task gets under a protocol and a seed, by split and class."""

    def __init__(self, task: PlannedTask, protocol: Protocol, seed: int, refit: bool) -> None:
        self.task = task
        partitions = [task.source.partition(index) for index in task.classes]
        self.rows = {
            "train": [_drawn(rows.train, protocol.train_images, seed) for rows in partitions],
            "validation": [rows.validation[: protocol.validation_images] for rows in partitions],
            "test": [rows.test[: protocol.test_images] for rows in partitions],
        }
        if refit:
            both = zip(self.rows["train"], self.rows["validation"], strict=True)
            self.rows["train"] = [np.sort(np.concatenate(rows)) for rows in both]
            self.rows["validation"] = []

    def count(self, split: str) -> int:
        return sum(map(len, self.rows[split]))

    def index(self, splits: list[str], image_array: ImageArray) -> TaskIndex:
        name, source, classes, labels, change = self.task
        positions = {
            split: [
                image_array.positions(source.split_images(split), rows) for rows in self.rows[split]
            ]
            for split in splits
        }
        class_names = tuple(source.classes[index] for index in classes)
        counts = {split: self.count(split) for split in self.rows}
        summary = TaskSummary(name, source.name, class_names, **counts)
        return TaskIndex(summary, labels, positions, change)


def _drawn(rows: Indices, count: int | None, seed: int) -> Indices:
    return rows if count is None else np.sort(shuffled(rows, Stream.TRAINING, seed)[:count])


def _rows(tasks: list[_ChosenImages], source: Source, split: str) -> Indices:
    of_source = (chosen for chosen in tasks if chosen.task.source is source)
    distinct = {rows.tobytes(): rows for chosen in of_source for rows in chosen.rows[split]}
    return np.concatenate(list(distinct.values()))
