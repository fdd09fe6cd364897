"""NumPy archives of images and labels. Nothing in them is unpickled."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clmodels.data.limits import check_fits
from clmodels.data.names import some, split_of, words
from clmodels.data.pixels import channels_last
from clmodels.data.sampling import Indices
from clmodels.data.sequence_spec import Reading
from clmodels.data.source import Found
from clmodels.data.split_images import ArrayImages, Labels, SplitImages
from clmodels.errors import InputError
from clmodels.files.atomic import written_whole

_WORDS = {
    "images": {"x", "image", "images", "img", "imgs", "data"},
    "labels": {"y", "label", "labels", "target", "targets"},
}
_NAME_KEYS = ("class_names", "classes", "label_names", "target_names")
_UNNAMED = {"arr_0": "images", "arr_1": "labels"}


def read_npz(path: Path, reading: Reading) -> Found:
    """The images of each split that the keys name (`x_train`, `test_labels`), or all of them."""
    arrays, classes = _load(path)
    images = {split: _batch(roles["images"], reading, path) for split, roles in arrays.items()}
    image_sets: dict[str, SplitImages] = {}
    for split, batch in images.items():
        where = f"{path} ({split})" if len(images) > 1 else str(path)
        labels = labels_from(arrays[split].get("labels"), len(batch), classes, where)
        image_sets[split] = ArrayImages(batch, labels, where)
    return Found(image_sets, reading.without_effect(path, "columns", "root"))


def write_npz(split_images: SplitImages, rows: Indices, path: Path) -> None:
    """Write some rows of image arrays, so that `read_npz` gives them back."""
    with written_whole(path) as file:
        np.savez(
            file,
            images=np.array(list(split_images.read(rows))),
            labels=split_images.labels.values[rows],
            class_names=np.array(split_images.labels.classes, dtype=str),
        )


def labels_from(
    values: NDArray[Any] | None, count: int, classes: tuple[str, ...], where: str
) -> Labels:
    """From numbers, names or one-hot rows."""
    if values is None:
        return Labels.from_names([None] * count)
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    if values.shape != (count,):
        raise InputError(
            f"{where} has {count:,} images, and labels of the shape {values.shape}. "
            "Give one label per image."
        )
    if values.dtype.kind in "SU":
        return Labels.from_names([_name(value) for value in values.tolist()])
    if values.dtype.kind not in "biuf" or not (np.isfinite(values) & (values // 1 == values)).all():
        raise InputError(f"The labels of {where} must be integers or names.")
    return Labels.from_numbers(values.astype(np.int64), classes, where)


def _name(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _load(path: Path) -> tuple[dict[str, dict[str, NDArray[Any]]], tuple[str, ...]]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {Path(item.filename).stem: item for item in archive.infolist()}
            names = next((key for key in _NAME_KEYS if key in members), None)
            keys = _sort_keys([key for key in members if key not in _NAME_KEYS], path)
            wanted = [key for roles in keys.values() for key in roles.values()]
            wanted += [names] if names else []
            size = sum(members[key].file_size for key in wanted)
            check_fits(size, f"The arrays in {path}", "Store fewer or smaller images, as uint8.")
            loaded = {key: _array(archive, members[key], path) for key in wanted}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path} is not a valid .npz file ({error}). Save it with np.savez."
        ) from None
    arrays = {
        split: {role: loaded[key] for role, key in roles.items()} for split, roles in keys.items()
    }
    return arrays, tuple(map(_name, loaded[names].ravel().tolist())) if names else ()


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> NDArray[Any]:
    with archive.open(member) as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = header(file)
        if dtype.hasobject:
            raise InputError(
                f"{member.filename} in {path} contains Python objects. For safety, they are never "
                "unpickled. Save labels as numbers or strings (`astype(str)`), and make all "
                "images the same size."
            )
        if math.prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError(f"{member.filename} is incomplete")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


def _sort_keys(keys: list[str], path: Path) -> dict[str, dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        named = [role for role, known in _WORDS.items() if known & set(words(key))]
        if role := _UNNAMED.get(key) or (named[-1] if named else None):
            roles = found.setdefault(split_of(key) or "train", {})
            if roles.setdefault(role, key) != key:
                raise InputError(f"{path} has {role} in both {roles[role]} and {key}. Keep one.")
    if not found or not all("images" in roles for roles in found.values()):
        raise InputError(
            f"{path} has the arrays {some(keys) or 'none'}. Name them `images` and `labels`, "
            "or `x_train`, `y_train`, `x_test` and `y_test`."
        )
    return found


def unflattened(rows: NDArray[Any], reading: Reading, path: Path) -> NDArray[Any]:
    """From a row of values for each image, as MNIST often is, to N, height, width, channels."""
    count = rows.shape[1]
    side, colour_side = math.isqrt(count), math.isqrt(count // 3)
    shape = reading.image_shape or (side, side)
    if math.prod(shape) == count:
        return channels_last(rows.reshape(len(rows), *shape), str(path))
    if reading.image_shape:
        fix = f"`image_shape: {list(shape)}` needs {math.prod(shape):,}. Correct it."
    elif 3 * colour_side**2 == count:
        fix = (
            f"If each pixel's red, green and blue are side by side, add `image_shape: "
            f"[{colour_side}, {colour_side}, 3]` to the sequence file. If all red values come "
            f"first, add `image_shape: [3, {colour_side}, {colour_side}]`."
        )
    else:
        fix = "That is not a square, so add `image_shape: [HEIGHT, WIDTH]` to the sequence file."
    raise InputError(f"{path} has {count:,} values for each image. {fix}")


def _batch(images: NDArray[Any], reading: Reading, path: Path) -> NDArray[Any]:
    flat = images.ndim == 2
    return unflattened(images, reading, path) if flat else channels_last(images, str(path))
