"""Tiny ImageNet, CUB-200, ImageNet-R and CORe50: made-up images in their makers' layouts."""

import numpy as np
import pytest

from clmodels import InputError
from clmodels.data import load_sequence
from clmodels.data.packing import pack_sequence
from tests.clmodels.data.samples import (
    BOTH,
    CLASSES,
    TINY,
    as_set,
    content,
    encoded,
    noise,
    prepare,
    samples,
    splits_of,
    write,
)

WNIDS = tuple(f"n{number * 7 % 200:08}" for number in range(200))  # wnids.txt is not sorted
BIRDS = tuple(f"{number:03}.Bird_{number}" for number in range(1, 201))
OBJECTS = tuple(f"o{number}" for number in range(1, 51))


def write_tiny(folder, classes=CLASSES, count=10, saved=str):
    for at, (pixels, name) in enumerate(samples("train", classes, count)):
        write(folder / "train" / name / "images" / f"{name}_{at}.JPEG", encoded(pixels))
        write(folder / "train" / name / f"{name}_boxes.txt", "")
    lines = []
    for at, (pixels, name) in enumerate(samples("test", classes, count)):
        write(folder / f"val/images/val_{at}.JPEG", encoded(pixels))
        lines.append(f"val_{at}.JPEG\t{name}\t0\t32\t44\t62\n")
    write(folder / "test/images/test_0.JPEG", encoded(noise("no label")))
    write(folder / "val/val_annotations.txt", saved("".join(lines[::-1])))
    write(folder / "wnids.txt", saved("\n".join(classes)))
    write(folder / "words.txt", "n00001740\tentity\n")


def write_cub(folder, classes=CLASSES, count=10, saved=str):
    tables = {"images": [], "image_class_labels": [], "train_test_split": []}
    for split in ("test", "train"):
        for at, (pixels, name) in enumerate(samples(split, classes, count)):
            write(folder / "images" / name / f"{split}_{at}.jpg", encoded(pixels))
            tables["images"].append(f"{name}/{split}_{at}.jpg")
            tables["image_class_labels"].append(classes.index(name) + 1)
            tables["train_test_split"].append(int(split == "train"))
    for name, values in (tables | {"classes": classes}).items():
        lines = (f"{number} {value}\n" for number, value in enumerate(values, start=1))
        write(folder / f"{name}.txt", saved("".join(lines)))
    boxes = (f"{at + 1} 0.0 0.0 8.0 8.0\n" for at in range(len(tables["images"])))
    write(folder / "bounding_boxes.txt", "".join(boxes))
    write(folder / "attributes/certainties.txt", "1 not visible\n")


def as_windows_saves(text):
    return text.replace("\n", "\r\n").encode("utf-16")


def as_a_spreadsheet_saves(text):
    return text.replace(" ", ";").replace("\t", ",").encode("utf-8-sig")


@pytest.mark.parametrize("writer", [write_tiny, write_cub])
@pytest.mark.parametrize(
    ("inner", "saved"), [("", str), ("unpacked", as_windows_saves), ("", as_a_spreadsheet_saves)]
)
def test_the_official_split_is_used(tmp_path, clean, writer, inner, saved):
    writer(tmp_path / "pets" / inner, saved=saved)
    prepared = prepare(tmp_path)
    assert content(prepared) == clean
    assert ["'s layout" in note for note in prepared.notes] == [True]


def test_tiny_imagenet_whose_val_was_sorted_into_classes(tmp_path, clean):
    write_tiny(tmp_path / "pets")
    val = tmp_path / "pets/val"
    for at, (_, name) in enumerate(samples("test")):
        (val / name).mkdir(exist_ok=True)
        (val / f"images/val_{at}.JPEG").rename(val / name / f"val_{at}.JPEG")
    (val / "val_annotations.txt").unlink()
    assert content(prepare(tmp_path)) == clean


@pytest.mark.parametrize(
    ("writer", "file", "text", "message"),
    [
        (write_tiny, "val/val_annotations.txt", "val_0.JPEG\tant", "none of the classes.*val_1"),
        (write_tiny, "wnids.txt", "ant\neel", "no folder for eel"),
        (write_tiny, "wnids.txt", "", "wnids.txt is empty"),
        (write_cub, "images.txt", "\n", "images.txt is empty"),
        (write_cub, "train_test_split.txt", "1 0\n2 2", "image 2 of images.txt needs a 0 or a 1"),
        (write_cub, "classes.txt", "1 ant\n2", "classes.txt, line 2: it needs two values"),
    ],
)
def test_a_damaged_copy_is_explained(tmp_path, writer, file, text, message):
    writer(tmp_path / "pets")
    write(tmp_path / "pets" / file, text)
    with pytest.raises(InputError, match=message):
        prepare(tmp_path)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    write_tiny(data / "tiny-imagenet-200", WNIDS, 2)
    write_cub(data / "cub200/CUB_200_2011", BIRDS, 2)
    for at, (pixels, name) in enumerate(samples("train", WNIDS, 3)):
        write(data / "imagenet-r" / name / f"art_{at}.jpg", encoded(pixels))
    write(data / "imagenet-r/README.txt", "n00000000 goldfish\n")
    for session in range(1, 12):
        for at, (pixels, name) in enumerate(samples(session, OBJECTS, 2)):
            write(data / f"core50_128x128/s{session}/{name}/C_{at}.png", encoded(pixels))
    return data


@pytest.mark.parametrize(
    ("seq", "classes", "published"),
    [
        ("tiny-20", WNIDS, "100,000 + 10,000"),
        ("cub-20", BIRDS, "5,994 + 5,794"),
        ("imagenet-r-20", tuple(sorted(WNIDS)), "30,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ten_tasks_of_twenty_in_the_makers_order(data, seq, classes, published):
    prepared = load_sequence(seq, data).prepare(TINY, [0], BOTH)
    expected = [classes[start : start + 20] for start in range(0, 200, 20)]
    assert [row.classes for row in prepared.summary()] == expected
    assert f"has {published}. Results may not be comparable" in prepared.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seq", "loader", "root"), [("tiny-20", "TinyImagenet", ""), ("cub-20", "CUB200", "cub200")]
)
def test_avalanche_finds_the_same_images_labels_and_split(data, seq, loader, root):
    peer = getattr(pytest.importorskip("avalanche.benchmarks.datasets"), loader)
    tasks = load_sequence(seq, data).prepare(TINY, [0], BOTH).tasks(0)
    for train, splits in ((True, ("train", "validation")), (False, ("test",))):
        ours = [
            (pixels.tobytes(), task.labels[target])
            for task in tasks
            for images in map(splits_of(task).get, splits)
            for pixels, target in zip(images.pixels, images.targets, strict=True)
        ]
        theirs = peer(data / root, train=train, download=False)
        assert len(ours) == 400
        assert sorted(ours) == sorted((np.asarray(image).tobytes(), y) for image, y in theirs)


def test_core50_trains_on_eight_sessions_and_tests_on_three(data):
    def images_of(*sessions):
        return as_set(pixels for at in sessions for pixels, _ in samples(at, OBJECTS, 2))

    sequence = load_sequence("core50-ni", data)
    tasks = sequence.prepare(TINY, [0], ["test"]).tasks(0)
    for task, session in zip(tasks, (1, 2, 4, 5, 6, 8, 9, 11), strict=True):
        assert (task.classes, task.labels) == (OBJECTS, tuple(range(50)))
        assert as_set(task.train.pixels) == images_of(session)
        assert as_set(task.splits["test"].pixels) == images_of(3, 7, 10)
    searched = sequence.prepare(TINY, [0]).tasks(0)
    assert [as_set(task.splits["validation"].pixels) for task in searched] == [images_of(11)] * 7


def test_core50s_new_classes_come_in_its_makers_groups(data):
    rows = load_sequence("core50-nc", data).prepare(TINY, [3], BOTH).summary()
    assert [(len(row.classes), row.test) for row in rows] == [(10, 60)] + [(5, 30)] * 8
    assert [" ".join(rows[at].classes) for at in (0, 1, 2, 8)] == [
        "o1 o6 o11 o16 o21 o26 o31 o36 o41 o46",
        "o2 o7 o12 o17 o22",
        "o27 o32 o37 o42 o47",
        "o30 o35 o40 o45 o50",
    ]


@pytest.mark.parametrize("seq", ["tiny-20", "core50-ni", "core50-nc"])
def test_they_travel_to_a_cluster(data, tmp_path, seq):
    here = load_sequence(seq, data)
    there = load_sequence(*(tmp_path / part for part in pack_sequence(seq, data, tmp_path)))
    assert (there.name, there.task_names) == (here.name, here.task_names)
    assert there.fingerprint() == here.fingerprint()
    assert content(there.prepare(TINY, [1], BOTH), 1) == content(here.prepare(TINY, [1], BOTH), 1)


def test_a_missing_or_partial_set_says_what_to_do(tmp_path):
    with pytest.raises(InputError, match=r"cub200 is missing.*caltech\.edu.*CUB_200_2011"):
        load_sequence("cub-20", tmp_path)
    write_cub(tmp_path / "CUB_200_2011")
    with pytest.raises(InputError, match="has 4 classes, but cub200 has 200"):
        load_sequence("cub-20", tmp_path)
