"""Images that can't be read: all of them found in one pass, to be listed or skipped."""

from functools import partial

import numpy as np

from clmodels.data.cache import cached
from clmodels.data.names import some
from clmodels.data.parallel import map_images
from clmodels.data.pixels import BrokenImage
from clmodels.data.preprocessing import Preprocessing
from clmodels.data.sampling import Indices
from clmodels.data.source import Source, rows_in_use
from clmodels.data.split_images import NO_LABEL, Handle, SplitImages, stored_of
from clmodels.errors import InputError

MOST_LISTED = 200


def all_broken(first: BrokenImage, classes: dict[Source, list[int]]) -> InputError:
    """The error that lists every broken image of these classes, whether it was drawn or not."""
    causes = [
        cause
        for split_images, rows in rows_in_use(classes.items()).items()
        for cause in _causes(split_images, rows).values()
    ]
    if not causes:  # it is one of the unlabelled images
        return InputError(f"{first} Replace or remove it.")
    return InputError(
        f"{listing(causes)}\n"
        f"Replace or remove {'it' if len(causes) == 1 else f'these {len(causes):,} images'}, or "
        "add this line to the sequence file:\n  skip_broken: true"
    )


def listing(lines: list[str]) -> str:
    rest = [f"There are {len(lines) - MOST_LISTED:,} more."] if len(lines) > MOST_LISTED else []
    return "\n".join(lines[:MOST_LISTED] + rest)


def skip_broken(source: Source) -> None:
    """Take the class from each broken image, so that the splits are as if it were not there."""
    names: list[str] = []
    for split_images in source.image_sets:
        rows = np.flatnonzero(split_images.labels.values != NO_LABEL)
        key = ("broken", split_images.stamp(rows), rows)
        broken = cached(key, partial(_broken_rows, split_images, rows))
        split_images.labels.values[broken] = NO_LABEL
        names += map(split_images.describe, broken)
    source.skipped = len(names)
    if names:
        source.notes.append(
            f"{source.name}: broken images are left out ({len(names):,}): "
            f"{some(names, MOST_LISTED)}."
        )


def _broken_rows(split_images: SplitImages, rows: Indices) -> Indices:
    return np.array(list(_causes(split_images, rows)), dtype=np.int64)


def _causes(split_images: SplitImages, rows: Indices) -> dict[int, str]:
    items = zip(split_images.handles(rows), map(split_images.describe, rows), strict=True)
    size = split_images.typical_bytes(rows)
    causes = map_images(_cause, items, len(rows), size, "Looking for broken images")
    return {row: cause for row, cause in zip(rows.tolist(), causes, strict=True) if cause}


def _cause(item: tuple[Handle, str]) -> str | None:
    handle, name = item
    try:
        Preprocessing(8, 3).apply(stored_of(handle), name)
    except BrokenImage as error:
        return str(error)
    return None
