"""What is checked of a sequence's images before training."""

from itertools import count

import numpy as np

from clmodels.data.names import some
from clmodels.data.pixels import Pixels
from clmodels.data.sampling import Indices, fifth
from clmodels.data.source import Source
from clmodels.data.split_images import digest
from clmodels.data.task_classes import PlannedTask
from clmodels.errors import InputError

_NEARLY_BLACK = 20


def check_task_sizes(tasks: list[PlannedTask], scenario: str) -> None:
    for task in tasks if scenario != "class" else ():
        if len(task.classes) < 2:
            raise InputError(
                f"A task needs at least 2 classes under protocol.scenario={scenario}, but "
                f"{task.name} has only {task.source.classes[task.classes[0]]!r}. List more "
                "classes, or set protocol.scenario=class."
            )


def check_class_sizes(classes: dict[Source, list[int]], train_images: int | None) -> None:
    """Refuse the smallest class, if it is too small: the fix for it then serves for all."""
    pairs = [(source, index) for source, indices in classes.items() for index in indices]
    source, index = min(pairs, key=lambda pair: len(pair[0].partition(pair[1]).train))
    wanted, usable = train_images or 1, len(source.partition(index).train)
    if usable < wanted:
        has = len(source.class_rows(index))
        if not has:
            raise InputError(_no_training_images(source, index))
        needs = _before_setting_aside(wanted)
        kind, aside = "training images", "20% are set aside for validation"
        if source.test is None:
            needs = _before_setting_aside(needs)
            kind, aside = "images", "20% are set aside for testing, then 20% for validation"
        fix = f"set protocol.train_images={usable} or all" if usable else "remove the class"
        raise InputError(
            f"The class {source.classes[index]!r} of {source.name} has {has:,} {kind} and needs "
            f"{needs:,} to train on {wanted:,}, because {aside}. Add images, or {fix}."
        )
    for source, index in pairs:
        if not len(source.partition(index).test):
            raise InputError(
                f"The class {source.classes[index]!r} of {source.name} has 0 test images and "
                "needs at least 1. Add test images, or remove the class from the sequence."
            )


def _no_training_images(source: Source, index: int) -> str:
    """More often than not, such a class is a folder that holds something else."""
    in_train, in_test = (
        some(source.classes[at] for at in source.split_images(split).labels.present())
        for split in ("train", "test")
    )
    found = f"The training images have the classes {in_train}"
    found += f", and the test images {in_test}" if source.test is not None else ""
    return (
        f"{source.name} has no training images of {source.classes[index]!r}. {found}. If it is a "
        "class, add images. If it is not, list the classes under `classes`, or say with `levels` "
        "which folders are the classes, such as `levels: any/class`."
    )


def _before_setting_aside(wanted: int) -> int:
    return next(n for n in count(max(1, wanted * 5 // 4 - 2)) if n - fifth(n) >= wanted)


def image_warnings(
    classes: dict[Source, list[int]], pixels: Pixels, positions: dict[tuple[Source, str], Indices]
) -> list[str]:
    """What would make the figures mislead. `positions` says where each split lies in `pixels`."""
    notes = _copies_in_test(classes) or _decoded_copies_in_test(pixels, positions)
    return notes + [
        f"{source.name}: every training image is nearly black. Give the value that stands for "
        "white in the sequence file, such as `white_level: 4095` for 12-bit images."
        for source in classes
        if all(pixels[at].max() < _NEARLY_BLACK for at in positions[source, "train"])
    ]


def _copies_in_test(classes: dict[Source, list[int]]) -> list[str]:
    """A warning for each source with test images that are stored among the training images too."""
    known: dict[int, tuple[Source, int]] = {}
    for source, indices in classes.items():
        rows = source.rows(indices, "train", "validation")
        places = ((source, row) for row in rows.tolist())
        known.update(zip(source.train.digests(rows).tolist(), places, strict=True))
    notes = []
    for source, indices in classes.items():
        split_images, rows = source.split_images("test"), np.sort(source.rows(indices, "test"))
        digests = split_images.digests(rows).tolist()
        if copies := [at for at, value in enumerate(digests) if value in known]:
            original, row = known[digests[copies[0]]]
            notes.append(
                f"{source.name}: identical images in train and test ({len(copies):,} of its test "
                f"images), such as {split_images.describe(rows[copies[0]])} and "
                f"{original.train.describe(row)}. Test accuracy will be too high."
            )
    return notes


def _decoded_copies_in_test(
    pixels: Pixels, positions: dict[tuple[Source, str], Indices]
) -> list[str]:
    """The same for copies that were saved again, which show only once both are decoded."""

    def digests(*splits: str) -> list[int]:
        places = {at for (_, split), part in positions.items() if split in splits for at in part}
        return [digest(pixels[at]) for at in places]

    test = digests("test")
    known = set(digests("train", "validation")) if test else set()
    copies = sum(value in known for value in test)
    if not copies:
        return []
    return [
        f"Identical images in train and test, once decoded ({copies:,} of the test images). "
        "Test accuracy will be too high."
    ]
