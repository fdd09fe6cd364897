"""Images in .npz files and in torch datasets."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import IterableDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor

from clmodels import InputError
from clmodels.data import sequence_from_datasets
from tests.clmodels.data.samples import (
    BOTH,
    CLASSES,
    TINY,
    Trap,
    arrays,
    as_set,
    content,
    prepare,
    samples,
    write,
    write_folder,
)

(X, Y), (X_TEST, Y_TEST) = arrays(samples("train")), arrays(samples("test"))
FORMS = {
    "bytes": lambda x: x,
    "channels first": lambda x: x.transpose(0, 3, 1, 2),
    "0 to 1": lambda x: x / 255,
    "0 to 1, first, half precision": lambda x: (x / 255).astype(np.float16).transpose(0, 3, 1, 2),
    "0 to 255": lambda x: x.astype(np.float32),
    "-1 to 1": lambda x: x / 127.5 - 1,
    "int64": lambda x: x.astype(np.int64),
    "16-bit": lambda x: x.astype(np.uint16) * 257,
    "alpha": lambda x: np.concatenate([x, np.full_like(x[..., :1], 255)], axis=3),
    "column major": np.asfortranarray,
}


def read_npz(folder, **named):
    np.savez_compressed(folder / "pets.npz", **named)
    return prepare(folder, "pets.npz")


def read_datasets(train, test=None, **options):
    sequence = sequence_from_datasets(train, test, **{"classes_per_task": 2, **options})
    return sequence.prepare(TINY, [0], BOTH)


@pytest.mark.parametrize("form", FORMS)
def test_arrays_in_any_form(tmp_path, clean, form):
    train, test = FORMS[form](X), FORMS[form](X_TEST)
    stored = read_npz(tmp_path, x_train=train, y_train=Y, x_test=test, y_test=Y, classes=CLASSES)
    given = read_datasets(
        *(list(zip(x, Y, strict=True)) for x in (train, test)), class_names=CLASSES
    )
    assert content(stored) == content(given) == clean
    assert stored.notes == given.notes == []


@pytest.mark.parametrize(
    "labels",
    [Y[:, None], Y.astype(float), np.eye(4)[Y], np.array(CLASSES)[Y], np.array(CLASSES, "S")[Y]],
    ids=["column", "floats", "one-hot", "names", "bytes"],
)
def test_labels_in_any_form(tmp_path, clean, labels):
    train, test = {"train_images": X, "train_labels": labels}, {"X_test": X_TEST, "yTest": labels}
    assert content(read_npz(tmp_path, **train, **test, class_names=CLASSES)) == clean


def test_class_names_in_another_encoding_stay_apart(tmp_path):
    names = np.array([name.encode("cp1252") for name in ("pré", "prè", "prê", "prë")])
    tasks = read_npz(tmp_path, images=X, labels=names[Y]).tasks(0)
    assert len({name for each in tasks for name in each.classes}) == 4


@pytest.mark.parametrize("shape", [(-1, 8, 8), (-1, 1, 8, 8), (-1, 64)])
def test_grey_arrays(tmp_path, shape):
    expected = content(read_npz(tmp_path, images=X[..., :1].repeat(3, axis=3), labels=Y))
    assert content(read_npz(tmp_path, arr_0=X[..., 0].reshape(shape), arr_1=Y)) == expected


def test_normalised_values_get_a_warning(tmp_path):
    notes = read_npz(tmp_path, images=(X - 127.5) / 60, labels=Y).notes
    assert "pets has pixels from -2.125 to 2.125" in notes[0]


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ({"a": X, "b": Y}, "has the arrays a, b"),
        ({"x": X, "images": X, "y": Y}, "images in both"),
        ({"x": X, "y": Y[1:]}, "40 images, and labels of the shape"),
        ({"x": X, "y": Y + 0.5}, "must be integers"),
        ({"x": X, "y": Y + 1, "classes": CLASSES}, "the label 4, but only 4 classes"),
        ({"x": X * np.nan, "y": Y}, "NaN"),
        ({"x": X[:, :3], "y": Y}, r"shape \(3, 8, 3\)"),
        ({"x": X[..., :2], "y": Y}, r"shape \(8, 8, 2\)"),
        ({"x": X.astype(str), "y": Y}, "not numbers"),
        ({"x": np.array(1), "y": Y}, r"shape \(\)"),
    ],
)
def test_refusals_name_the_file_and_the_cause(tmp_path, named, message):
    with pytest.raises(InputError, match=f"pets.npz.*{message}"):
        read_npz(tmp_path, **named)


@pytest.mark.parametrize("key", ["images", "labels", "class_names"])
def test_objects_are_never_unpickled(tmp_path, key):
    trap = np.array([Trap(tmp_path / "unpickled")])
    with pytest.raises(InputError, match=f"{key}.npy in .*never unpickled"):
        read_npz(tmp_path, **{"images": X, "labels": Y, key: trap})
    assert not (tmp_path / "unpickled").exists()
    np.load(tmp_path / "pets.npz", allow_pickle=True)[key]
    assert (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("name", ["a.npz", "a.parquet", "a.csv", "a.pkl", "a.pt", "a.npy"])
def test_a_pickle_is_refused_under_any_name(tmp_path, name):
    write(tmp_path / name, pickle.dumps(Trap(tmp_path / "unpickled")))
    with pytest.raises(InputError, match=name):
        prepare(tmp_path, name)
    assert not (tmp_path / "unpickled").exists()


class Stream(IterableDataset):
    """Yields mappings, and fills one buffer again and again."""

    def __init__(self, split):
        self.split = split

    def __iter__(self):
        buffer = torch.empty(8, 8, 3, dtype=torch.uint8)
        for pixels, name in samples(self.split):
            yield {"img": buffer.copy_(torch.from_numpy(pixels)), "label": name}


def tensors(images, labels):
    return TensorDataset(torch.tensor(images).permute(0, 3, 1, 2) / 255, torch.tensor(labels))


@pytest.mark.parametrize(
    "dataset",
    [
        lambda split: tensors(*arrays(samples(split))),
        lambda split: [(Image.fromarray(pixels), name, "more") for pixels, name in samples(split)],
        Stream,
    ],
    ids=["tensors", "pictures", "stream"],
)
def test_any_torch_dataset_serves(clean, dataset):
    assert content(read_datasets(dataset("train"), dataset("test"), class_names=CLASSES)) == clean


@pytest.mark.parametrize("transform", [None, ToTensor()])
def test_torchvision_s_datasets_bring_their_class_names(pets, clean, transform):
    train, test = (ImageFolder(pets / split, transform) for split in ("train", "test"))
    assert content(read_datasets(train, test)) == clean
    assert read_datasets(Subset(train, range(20, 40))).summary()[0].classes == ("cat", "dog")


def test_a_test_dataset_that_numbers_its_classes_otherwise(tmp_path):
    write_folder(tmp_path / "train", samples("train", ["bee", "cat"]))
    write_folder(tmp_path / "test", samples("test", ["ant", "bee", "cat"]))
    (task,) = read_datasets(*(ImageFolder(tmp_path / name) for name in ("train", "test"))).tasks(0)
    test = task.splits["test"]
    assert as_set(test.pixels[test.targets == 0]) == as_set(X_TEST[Y_TEST == 1])


@pytest.mark.parametrize(("shared", "labels"), [(True, (0, 1, 2, 3)), (False, (4, 5, 6, 7))])
def test_a_list_gives_a_task_a_dataset(shared, labels):
    datasets = [tensors(X, Y), tensors(255 - X, Y)]
    tasks = read_datasets(datasets, classes_per_task=None, shared_labels=shared).tasks(0)
    assert [task.labels for task in tasks] == [(0, 1, 2, 3), labels]


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        ("pets", None, "is a str, not a dataset"),
        ([], None, "must have at least one sample"),
        (TensorDataset(torch.tensor(X)), None, r"sample 0 of .* must be \(image, label\)"),
        ([tensors(X, Y)] * 2, tensors(X, Y), "2 training and 1 test"),
    ],
)
def test_what_is_no_dataset_is_explained(train, test, message):
    with pytest.raises(InputError, match=message):
        read_datasets(train, test)
