"""Torch datasets, or anything else that yields images and labels."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from clmodels.data.limits import check_fits
from clmodels.data.pixels import channels_last, values_of
from clmodels.data.preprocessing import as_array
from clmodels.data.source import Found
from clmodels.data.sources.npz import labels_from
from clmodels.data.split_images import ArrayImages, SplitImages
from clmodels.errors import InputError

_SAMPLES_BETWEEN_MEMORY_CHECKS = 256


def holds_datasets(given: Any) -> bool:
    """Whether this is a list of datasets. A list of samples is one dataset."""
    if not isinstance(given, list | tuple) or not given or isinstance(given[0], Mapping):
        return False
    first = given[0]
    return not isinstance(first, list | tuple) or (
        bool(first) and isinstance(first[0], list | tuple | Mapping)
    )


def read_datasets(name: str, train: Any, test: Any, classes: tuple[str, ...]) -> Found:
    """Every sample is read once and kept, so a random transform gives one fixed draw."""
    given = {"train": train} if test is None else {"train": train, "test": test}
    read = {split: _read(dataset, f"{name} ({split})") for split, dataset in given.items()}
    train_names = _class_names(train)
    image_sets: dict[str, SplitImages] = {}
    for split, (images, labels) in read.items():
        where = f"{name} ({split})"
        # A test folder that lacks a class numbers the others differently.
        names = classes or (train_names and (_class_names(given[split]) or train_names))
        image_sets[split] = ArrayImages(
            images, labels_from(labels, len(images), names, where), where
        )
    return Found(image_sets, [])


def _class_names(dataset: Any) -> tuple[str, ...]:
    if getattr(dataset, "target_transform", None):
        return ()  # its labels no longer index its `classes`
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # a Subset
        return _class_names(dataset.dataset)
    return tuple(map(str, getattr(dataset, "classes", ())))


def _read(dataset: Any, where: str) -> tuple[list[NDArray[Any]], NDArray[Any]]:
    images: list[NDArray[Any]] = []
    labels = []
    size = 0
    for sample in _samples(dataset, where):
        image, label = _image_and_label(sample, f"sample {len(images)} of {where}")
        images.append(image)
        labels.append(label)
        size += image.nbytes
        if len(images) % _SAMPLES_BETWEEN_MEMORY_CHECKS == 0:
            expected = len(dataset) if hasattr(dataset, "__len__") else len(images)
            fix = "Give the dataset a Resize transform, or pass a Subset."
            check_fits(size * expected // len(images), f"The images of {where}", fix)
    if not images or len({label.shape for label in labels}) > 1:
        raise InputError(f"{where} must have at least one sample, and one label per sample.")
    return images, np.array(labels)


def _samples(dataset: Any, where: str) -> Iterator[Any]:
    if not isinstance(dataset, str | Mapping):
        # An IterableDataset inherits a `__getitem__` that raises, so iteration goes first.
        if isinstance(dataset, Iterable):
            return iter(dataset)
        if hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__"):
            return (dataset[at] for at in range(len(dataset)))
    raise InputError(f"{where} is a {type(dataset).__name__}, not a dataset. Pass a torch Dataset.")


def _image_and_label(sample: Any, where: str) -> tuple[NDArray[Any], NDArray[Any]]:
    image = label = None
    if isinstance(sample, Mapping):
        image = sample.get("image", sample.get("img"))
        label = sample.get("label", sample.get("fine_label"))
    elif isinstance(sample, list | tuple) and len(sample) >= 2:
        image, label = sample[:2]
    if image is None or label is None:
        raise InputError(f"{where} must be (image, label), or a mapping with `image` and `label`.")
    if isinstance(image, Image.Image):
        return values_of(image), as_array(label)
    return channels_last(as_array(image)[None], where)[0], as_array(label)
