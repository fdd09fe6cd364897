"""A source has one range of values, in training, in scoring and in `predict`."""

import numpy as np
import pytest
import torch
from PIL import Image

from clmodels import InputError
from clmodels.data import load_sequence, sequence_from_datasets
from clmodels.data.packing import file_or_name_of, pack_sequence
from clmodels.data.preprocessing import Preprocessing, new_images
from clmodels.data.values import ValueRange
from tests.clmodels.data.samples import (
    BOTH,
    TINY,
    arrays,
    as_set,
    content,
    encoded,
    prepare,
    samples,
    write,
)

(X, Y), (X_TEST, _) = arrays(samples("train")), arrays(samples("test"))
X, X_TEST = X[..., :1].copy(), X_TEST[..., :1].copy()
X[:, 0, :2, 0] = 0, 255
GREY = TINY.replace(channels=1)


def in_two_arrays(folder, train, test, keys=""):
    np.savez(folder / "a.npz", images=train, labels=Y)
    np.savez(folder / "b.npz", images=test, labels=Y)
    return prepare(folder, "{train: a.npz, test: b.npz}", GREY, keys=keys)


def in_files(folder, train, test, keys=""):
    for split, images in (("train", train), ("test", test)):
        for at, (image, label) in enumerate(zip(images, Y, strict=True)):
            plain = image[..., 0].astype(np.float32 if image.dtype.kind == "f" else image.dtype)
            write(folder / f"deep/{split}/{label}/{at}.tif", encoded(plain, "TIFF"))
    return prepare(folder, "deep", GREY, keys=keys)


@pytest.mark.parametrize("stored", [in_two_arrays, in_files])
@pytest.mark.parametrize(
    ("white", "place", "stray"),
    [(1, 0, -0.01), (1, 1, 1.02), (1, 1, 200), (255, 0, -9999), (255, 1, 255.5)],
)
def test_one_stray_pixel_changes_no_other(tmp_path, stored, white, place, stray):
    clean = content(in_two_arrays(tmp_path, X, X_TEST))
    train, test = X / 255 * white, X_TEST / 255 * white
    train[0, 0, place] = stray
    prepared = stored(tmp_path, train, test)
    assert content(prepared) == clean
    assert f"The range 0 to {white} is taken as black to white, and the rest" in prepared.notes[0]


@pytest.mark.parametrize("stored", [in_two_arrays, in_files])
@pytest.mark.parametrize(
    ("change", "test"),
    [
        (lambda x: x / 127.5 - 1, np.concatenate([X_TEST[:35] | 128, X_TEST[35:]])),
        (lambda x: (x - 100.0) / 60, X_TEST // 2 + 20),
        (lambda x: x.astype(np.uint16) * 257, X_TEST // 255),
        (lambda x: np.rint(x * (4095 / 255)).astype(np.uint16), X_TEST // 32),
    ],
    ids=["few negatives", "normalised", "16 bits", "12 bits"],
)
def test_test_images_and_new_ones_get_the_training_images_range(tmp_path, stored, change, test):
    clean = content(in_two_arrays(tmp_path, X, test))
    prepared = stored(tmp_path, change(X), change(test))
    assert content(prepared) == clean
    ways = [prepared.tasks(0)[0].preprocessing]
    given = [change(test)[0], X_TEST[1], Image.fromarray(X_TEST[2, ..., 0])]
    assert np.array_equal([*new_images(given, ways)], [test[0], *X_TEST[1:3]])


@pytest.mark.parametrize("stored", [in_two_arrays, in_files])
@pytest.mark.parametrize(("value", "byte"), [(-9999, 0), (50, 255)])
def test_a_value_that_marks_missing_pixels_in_many_images_is_clipped(tmp_path, stored, value, byte):
    marked, expected = X / 255, X.copy()
    marked[::4, -2:], expected[::4, -2:] = value, byte
    clean = content(in_two_arrays(tmp_path, expected, X_TEST))
    prepared = stored(tmp_path, marked, X_TEST / 255)
    assert content(prepared) == clean
    assert np.array_equal([*new_images(marked, [prepared.tasks(0)[0].preprocessing])], expected)


def test_whole_numbers_that_reach_256_are_not_taken_for_ten_bits(tmp_path):
    prepared = in_two_arrays(tmp_path, X.astype(int) + 1, X_TEST.astype(int))
    assert str(prepared.tasks(0)[0].preprocessing.values) == "0 to 255"


def test_a_dim_test_split_stays_dim(tmp_path):
    clean = content(in_two_arrays(tmp_path, X, X_TEST // 40))
    assert content(in_two_arrays(tmp_path, X * 1.0, X_TEST // 40 * 1.0)) == clean


def test_images_that_the_range_leaves_black_are_named(tmp_path):
    prepared = in_files(tmp_path, [*X[:20] / 255, *X[20:] * 1.0], X_TEST * 1.0)
    assert "so images that end near 1 are black" in prepared.notes[0]


@pytest.mark.parametrize("other", [X / 255, X * 1.0, X.astype(np.int32)])
def test_types_on_different_scales_are_refused(tmp_path, other):
    mixed = [*other[:20], *X[20:].astype(np.uint16) * 257]
    with pytest.raises(InputError, match=r"has 16-bit integers from 0 to 65535, and .* from 0 to"):
        in_files(tmp_path, mixed, X_TEST)


@pytest.mark.parametrize(
    ("train", "named"),
    [
        (X / 255, False),
        (X / 127.5 - 1, False),
        (X * 1.0, False),
        (X.astype(np.int32), False),
        (X.astype(np.uint16) * 257, False),
        (X.astype(np.uint16), True),
        ([X[0] / 255, *X[1:] * 1.0], True),
    ],
)
def test_the_fingerprint_names_a_range_only_if_some_file_does_not_show_it(tmp_path, train, named):
    in_files(tmp_path, train, X_TEST)
    assert ("range of values" in load_sequence(tmp_path / "seq.yaml").fingerprint()) == named


@pytest.mark.parametrize("stored", [in_two_arrays, in_files])
def test_a_low_white_level_scales_bytes_and_other_types_alike(tmp_path, stored):
    clean = content(in_two_arrays(tmp_path, X // 17 * 17, X_TEST // 17 * 17))
    assert content(stored(tmp_path, X // 17, X_TEST // 17 * 1.0, "white_level: 15")) == clean


def test_new_bytes_may_be_on_the_scale_of_a_low_white_level_or_on_their_own(tmp_path):
    prepared = in_two_arrays(tmp_path, X // 17 * 1.0, X_TEST // 17 * 1.0, "white_level: 15")
    ways = [prepared.tasks(0)[0].preprocessing]
    assert np.array_equal([*new_images([X[0] // 17, X[1]], ways)], [X[0] // 17 * 17, X[1]])


def test_one_task_s_white_level_does_not_whiten_the_images_of_another():
    ways = [Preprocessing(8, 1, values=ValueRange(0, 15, True, True)), Preprocessing(8, 1)]
    assert np.array_equal([*new_images(X, ways)], X)
    with pytest.raises(InputError, match=r"0 to 15; 0 to 255.*Give its task"):
        next(new_images(X // 17, ways))


@pytest.mark.parametrize(
    ("train", "keys"), [(X, "white_level: 100"), (X / 255, ""), ([X[0] / 255, *X[1:] * 1.0], "")]
)
def test_packed_arrays_keep_their_whole_preprocessing(tmp_path, train, keys):
    here = in_two_arrays(tmp_path, train, X_TEST, keys)
    seq, _ = pack_sequence(tmp_path / "seq.yaml", None, tmp_path / "packed")
    there = load_sequence(tmp_path / "packed" / seq).prepare(GREY, [0], BOTH)
    assert content(there) == content(here)
    assert there.tasks(0)[0].preprocessing == here.tasks(0)[0].preprocessing


def test_what_bicubic_resizing_leaves_is_clipped(tmp_path):
    sharp = torch.tensor(X[..., 0] > 127).float()[:, None]
    resized = torch.nn.functional.interpolate(sharp, 24, mode="bicubic").numpy()
    assert resized.min() < -0.2
    prepared = in_two_arrays(tmp_path, resized, resized[:, :, ::-1])
    assert str(prepared.tasks(0)[0].preprocessing.values) == "0 to 1"


@pytest.mark.parametrize(
    ("train", "test"),
    [(X / 255, X_TEST * 1.0), (X * 1.0, X_TEST / 255), ((X - 100.0) / 60, X_TEST / 255)],
)
def test_splits_on_different_scales_are_refused(tmp_path, train, test):
    with pytest.raises(InputError, match=r"in train, and from .* in test\. Give all splits the"):
        in_two_arrays(tmp_path, train, test)


def test_the_range_can_be_given(tmp_path):
    clean = content(in_two_arrays(tmp_path, X // 2, X_TEST // 2))
    given = in_files(tmp_path, X // 2 - 1000.0, X_TEST // 2 - 1000.0, "value_range: [-1000, -745]")
    assert (content(given), given.notes) == (clean, [])
    for keys in ("value_range: [1, 0]", "value_range: 1", "value_range: 0,1\nwhite_level: 1"):
        with pytest.raises(InputError, match="`value_range`"):
            prepare(tmp_path, "deep", keys=keys)


def test_datasets_keep_their_range_when_they_are_packed_for_a_sweep(tmp_path):
    sequence = sequence_from_datasets(list(zip(X / 127.5 - 1, Y, strict=True)))
    packed = load_sequence(file_or_name_of(sequence, tmp_path))
    (task,) = packed.prepare(GREY, [0], BOTH).tasks(0)
    assert packed.fingerprint() == sequence.fingerprint()
    assert as_set(new_images(X / 127.5 - 1, [task.preprocessing])) > as_set(task.train.pixels)


@pytest.mark.parametrize("values", [None, ValueRange(0, 1), ValueRange(0, 255)])
def test_a_new_image_does_not_depend_on_its_company(values):
    mixed = [X[0] / 255, X[1], X[2] * 1.0, X[3].astype(int), X[4].astype(np.uint16) * 257]
    assert np.array_equal([*new_images(mixed, [Preprocessing(8, 1, values=values)])], X[:5])


def test_an_image_that_fits_the_ranges_of_two_tasks_is_refused():
    ways = [Preprocessing(8, 1, values=ValueRange(black, 1)) for black in (0, -1)]
    assert np.array_equal([*new_images([X[0] / 127.5 - 1, X[1]], ways)], X[:2])
    with pytest.raises(InputError, match="image 0 fits more than one"):
        next(new_images([X[0] / 255], ways))
