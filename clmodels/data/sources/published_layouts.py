"""Tiny ImageNet and CUB-200-2011, whose labels and splits are in files of their makers' design."""

from collections.abc import Callable, Iterable
from pathlib import Path

from clmodels.data.names import plain, some
from clmodels.data.source import Found
from clmodels.data.sources.folders import folders_in, images_in
from clmodels.data.sources.tables.rows import SPACE, Table
from clmodels.data.split_images import FileImages, SplitImages
from clmodels.errors import InputError

_CUB_FILES = ("images.txt", "image_class_labels.txt", "train_test_split.txt", "classes.txt")


def shipped_reader(folder: Path) -> Callable[[Path], Found] | None:
    """The reader for a folder that has one of these layouts."""
    if all((folder / name).exists() for name in ("images", *_CUB_FILES)):
        return _read_cub
    # A copy whose test images were sorted into class folders is an ordinary image folder.
    scored = [path for name in ("test", "val") if (path := folder / name).is_dir()]
    unsorted = next((folders_in(path) for path in scored if folders_in(path)), [])
    if has_tiny_files(folder) and "images" in (path.name for path in unsorted):
        return read_tiny_imagenet
    return None


def has_tiny_files(folder: Path) -> bool:
    return all((folder / name).exists() for name in ("wnids.txt", "train", "val"))


def read_tiny_imagenet(folder: Path) -> Found:
    """The images of `test` have no published labels, so papers test on `val`."""
    classes = [cells[0] for _, cells in _filled(folder / "wnids.txt").rows(SPACE)]
    if missing := [name for name in classes if not (folder / "train" / name).is_dir()]:
        raise InputError(
            f"{folder / 'train'} has no folder for {some(missing, 3)}, which wnids.txt lists. "
            "Unpack the data set again."
        )
    train = {file: name for name in classes for file in images_in(folder / "train" / name)}
    annotations = folder / "val" / "val_annotations.txt"
    class_of_name = _pairs(annotations) if annotations.exists() else {}
    test = {}
    for file in map(Path, images_in(folder / "val")):
        # Many copies have had these images moved into a folder for each class.
        test[str(file)] = class_of_name.get(file.name) or file.relative_to(folder).parts[1]
    if unknown := sorted(file for file, name in test.items() if name not in classes):
        raise InputError(
            f"{annotations} gives none of the classes in wnids.txt for {some(unknown, 3)}. "
            "Unpack the data set again."
        )
    note = f"{folder} has Tiny ImageNet's layout: the images of val are the test split."
    return Found({"train": _images(train, classes), "test": _images(test, classes)}, [note])


def _read_cub(folder: Path) -> Found:
    files, labels, is_training, names = (_pairs(folder / name) for name in _CUB_FILES)
    splits: dict[str, dict[str, str]] = {"1": {}, "0": {}}
    for image, file in files.items():
        if is_training.get(image) not in splits or labels.get(image) not in names:
            raise InputError(
                f"{folder}: image {image} of images.txt needs a 0 or a 1 in train_test_split.txt, "
                "and a class of classes.txt in image_class_labels.txt. Unpack the data set again."
            )
        splits[is_training[image]][str(folder / "images" / file)] = names[labels[image]]
    train, test = (_images(split, names.values()) for split in splits.values())
    note = f"{folder} has CUB-200's layout: the split is that of train_test_split.txt."
    return Found({"train": train, "test": test}, [note])


def _pairs(path: Path) -> dict[str, str]:
    """The first two values of each line. A spreadsheet may have changed what is between them."""
    table, pairs = _filled(path), {}
    fitting = (mark for mark, rows in table.heads.items() if rows and any(rows[0][1][1:]))
    for line, cells in table.rows(next(fitting, SPACE)):
        if len(cells) < 2:
            raise table.error(line, "it needs two values. Unpack the data set again.")
        pairs[cells[0]] = cells[1]
    return pairs


def _filled(path: Path) -> Table:
    if not (table := Table(path)).heads[SPACE]:
        raise InputError(f"{path} is empty. Unpack the data set again.")
    return table


def _images(class_of_file: dict[str, str], classes: Iterable[str]) -> SplitImages:
    images = FileImages({file: plain(name) for file, name in class_of_file.items()})
    images.labels = images.labels.in_order(map(plain, classes))
    return images
