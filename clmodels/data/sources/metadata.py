"""Hugging Face's image folders, whose labels are in files such as metadata.jsonl.

Such a file may be in any folder, and its paths start there. The folders give only the split.
"""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from clmodels.data.names import folded, some, split_of
from clmodels.data.sequence_spec import Reading
from clmodels.data.source import Found
from clmodels.data.sources.folders import images_in
from clmodels.data.sources.tables import TABLE_SUFFIXES, open_table
from clmodels.data.sources.tables.columns import find_columns
from clmodels.data.sources.tables.image_list import Listed, ListedFiles, read_rows
from clmodels.data.sources.tables.rows import Columns, Table
from clmodels.errors import InputError

HUB_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
#: The names that Hugging Face gives a test split, beyond those of `split_of`.
_EVALUATION = ("eval", "evaluation")


class _Metadata(NamedTuple):
    table: Table
    columns: Columns
    files: ListedFiles


class _Image(NamedTuple):
    label: str | None
    split: str | None  # where a column gives it
    folders: tuple[str, ...]  # those on the way to it and to its table


def is_metadata(file: Path) -> bool:
    return folded(file.stem) == "metadata" and file.suffix.casefold() in TABLE_SUFFIXES


def read_metadata(folder: Path, paths: list[Path], reading: Reading) -> Found | None:
    """None unless one of these files has labels, and paths that lead to images."""
    # The paths that a table gives have no `..`, and must be seen to lie in the folder.
    paths, folder = (
        [folder.resolve() / path.relative_to(folder) for path in paths],
        folder.resolve(),
    )
    usable = [metadata for path in paths if (metadata := _opened(path, reading))]
    if not any(map(_finds_images, usable)):
        return None
    whole = Listed({}, {}, [])
    images: dict[str, _Image] = {}
    for metadata in usable:
        listed = read_rows(*metadata)
        whole.sessions.update(listed.sessions)
        whole.notes.extend(listed.notes)
        _add(images, listed, metadata, folder)
    # -1 stands for no class, as in a Parquet file, except where the two classes are -1 and 1.
    if {image.label for image in images.values()} - {None} != {"-1", "1"}:
        images |= {file: it._replace(label=None) for file, it in images.items() if it.label == "-1"}
    used = [metadata.table.path for metadata in usable]
    if not any(image.label for image in images.values()):
        raise InputError(f"The labels in {some(used, 3)} are all empty. Fill them in.")
    unlisted = {
        file: _Image(None, None, _folders_to(Path(file), folder))
        for file in images_in(folder)
        if file not in images
    }
    splits = _split_folders(images | unlisted)
    # Beside a folder `train`, any other folder holds something else.
    default = None if "train" in splits.values() else "train"
    outside = []
    for file, image in (images | unlisted).items():
        by_folder = next((splits[name] for name in image.folders if name in splits), default)
        if split := image.split or by_folder:
            whole.labels.setdefault(split, {})[file] = image.label
        else:
            outside.append(file)
    if outside:
        whole.notes.append(
            f"{folder}: images that are in no split's folder are left out ({len(outside):,}), "
            f"such as {min(outside)}."
        )
    for split, labels in whole.labels.items():
        _check_reach(split, labels, folder, used if split == "train" else paths)
    whole.notes.extend(
        f"{path} is not used: it has no columns `file_name` and `label`."
        for path in paths
        if path not in used
    )
    return whole.found(used[0] if len(used) == 1 else folder)


def _opened(path: Path, reading: Reading) -> _Metadata | None:
    table, files, given = open_table(path), ListedFiles(path, reading), dict(reading.columns)
    for preferred in ({"path": "file_name"}, {}):
        try:
            columns = find_columns(table, preferred | given, files)
        except InputError:
            continue
        if "label" not in columns.at:
            return None
        return _Metadata(table, columns._replace(needs_labels=False), files)
    return None


def _finds_images(metadata: _Metadata) -> bool:
    table, columns, files = metadata
    at = columns.at["path"]
    return any(
        files.find(cells[at], files.root()) for _, cells in table.body(columns) if cells[at:]
    )


def _add(images: dict[str, _Image], listed: Listed, metadata: _Metadata, folder: Path) -> None:
    path = metadata.table.path
    above = _folders_to(path, folder)
    for split, labels in listed.labels.items():
        given = split if "split" in metadata.columns.at else None
        for file, label in labels.items():
            image = _Image(label, given, above + _folders_to(Path(file), folder))
            if (earlier := images.setdefault(file, image))[:2] != image[:2]:
                raise InputError(
                    f"{path} lists {file} as {_described(image)}, but it is also listed as "
                    f"{_described(earlier)}. Keep one."
                )


def _described(image: _Image) -> str:
    return f"{image.label!r} ({image.split})" if image.split else repr(image.label)


def _folders_to(file: Path, folder: Path) -> tuple[str, ...]:
    return file.parent.relative_to(folder).parts if file.is_relative_to(folder) else ()


def _split_folders(images: dict[str, _Image]) -> dict[str, str]:
    """The split of each folder name. A folder `train` that is one whole class is no split."""
    labels_in, paths_of = defaultdict(set), defaultdict(set)
    for label, _, folders in images.values():
        paths_of[label].add(folders)
        for name in folders:
            labels_in[name].add(label)
    splits = {}
    for name, labels in labels_in.items():
        label, *others = [*(labels - {None})] or [None]
        is_class = label and not others and all(name in folders for folders in paths_of[label])
        split = "test" if folded(name) in _EVALUATION else split_of(name)
        if split and not is_class:
            splits[name] = split
    if any(split_of(name) == "test" for name in splits):
        splits |= {name: "validation" for name in splits if folded(name) in _EVALUATION}
    return splits


def _check_reach(
    split: str, labels: dict[str, str | None], folder: Path, tables: list[Path]
) -> None:
    """Refuse folders that have lost their table, and so would lose a class or the test split."""
    places = {Path(file).parent for file, label in labels.items() if label is None} - {folder}
    homes = {table.parent for table in tables}
    if not any(labels.values()):
        homes.discard(folder)  # its table is about other splits
    lost = sorted(place for place in places if not homes & {place, *place.parents})
    # One folder of test images without labels is usual.
    if len(lost) > (split != "train"):
        raise InputError(
            f"Some images of {folder} have their labels in {tables[0].name}, but no such file "
            f"gives the labels of the images in {some(lost, 3)}. Add one, or move these images."
        )
