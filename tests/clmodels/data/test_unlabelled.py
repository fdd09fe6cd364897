"""The images that open-set takes as negatives."""

import numpy as np
import pytest
from torchvision.datasets import STL10

from clmodels import InputError
from clmodels.data import load_sequence, unlabelled
from clmodels.data.catalogue import SETS
from tests.clmodels.data.official_files import write_official
from tests.clmodels.data.samples import (
    TINY,
    as_set,
    encoded,
    noise,
    samples,
    sequence_of,
    write,
    write_parquet,
    write_split_folders,
)

ANTS_AND_BEES = "source: pets\ntasks: [[ant, bee]]"


def negatives(sequence, source, seed=0, protocol=TINY):
    prepared = sequence.prepare(protocol, [seed], unlabelled=[str(source)])
    return prepared.unlabelled(str(source), seed), prepared.notes


def pixels_of(*arguments, **options):
    return as_set(pixels for pixels, _ in samples(*arguments, **options))


def write_set(data, name, splits=("train", "test")):
    for split in splits:
        pairs = samples((name, split), SETS[name], 2)
        write_parquet(data / name / f"{split}.parquet", pairs, SETS[name])


@pytest.mark.parametrize("source", ["loose", "loose.npz", "loose.csv"])
def test_images_without_classes_all_serve(pets, source):
    images = [noise("loose", at) for at in range(7)]
    files = [write(pets.parent / f"loose/{at}.png", encoded(x)) for at, x in enumerate(images)]
    np.savez(pets.parent / "loose.npz", images=images)
    write(pets.parent / "loose.csv", "\n".join(map(str, ["path", *files])))
    assert as_set(negatives(sequence_of(pets.parent), pets.parent / source)[0]) == as_set(images)


def test_the_sequence_s_source_gives_its_other_classes_training_images(pets):
    images, _ = negatives(sequence_of(pets.parent, ANTS_AND_BEES), pets)
    assert as_set(images) == pixels_of("train", ["cat", "dog"])


def test_classes_drawn_by_the_seed_are_left_out_for_that_seed(pets):
    text = "source: pets\nclasses_per_task: 2\ntask_count: 1\nclass_order: seed"
    prepared = sequence_of(pets.parent, text).prepare(TINY, range(4), unlabelled=[str(pets)])
    assert len({frozenset(prepared.tasks(seed)[0].classes) for seed in range(4)}) > 1
    for seed in range(4):
        others = pixels_of("train") - pixels_of("train", prepared.tasks(seed)[0].classes)
        assert as_set(prepared.unlabelled(str(pets), seed)) == others


def test_namesakes_and_copies_in_another_source_are_left_out(pets):
    other = pets.parent / "other"
    write_split_folders(other, classes=["Ant", "elk"])
    write(other / "train/elk/copy.png", (pets / "test/bee/10.png").read_bytes())
    images, notes = negatives(sequence_of(pets.parent, ANTS_AND_BEES), other)
    assert as_set(images) == pixels_of("train", ["elk"])
    assert "other: Ant are also classes of the sequence" in notes[0]


def test_the_seed_draws_them_up_to_a_cap(pets, monkeypatch):
    monkeypatch.setattr(unlabelled, "MOST_IMAGES", 5)
    sequence = sequence_of(pets.parent, ANTS_AND_BEES)
    first, second, again = (as_set(negatives(sequence, pets, seed)[0]) for seed in (0, 1, 0))
    assert len(first) == 5
    assert first == again != second


def test_their_fingerprint_follows_the_images_and_not_the_seed(pets):
    def fingerprint(seed):
        sequence = sequence_of(pets.parent, ANTS_AND_BEES)
        return sequence.prepare(TINY, [seed], [], [str(pets)]).unlabelled_fingerprint(str(pets))

    before = fingerprint(0)
    assert fingerprint(1) == before
    write(pets / "train/dog/30.png", encoded(noise("new")))
    assert fingerprint(0) != before


def test_stl10_gives_its_unlabelled_split(tmp_path, monkeypatch):
    write_official("stl10", tmp_path, monkeypatch)
    sequence = sequence_of(tmp_path, "source: digits\ntasks: [[0, 1]]", tmp_path)
    images, _ = negatives(sequence, "STL-10", protocol=TINY.replace(image_size=96))
    assert as_set(images) == as_set(image for image, _ in STL10(tmp_path, "unlabeled"))


def test_so_does_a_parquet_copy_that_has_one(tmp_path):
    write_set(tmp_path, "stl10", ("train", "test", "unlabeled"))
    images, _ = negatives(load_sequence("digits-2", tmp_path), "stl10")
    assert as_set(images) == pixels_of(("stl10", "unlabeled"), SETS["stl10"], 2)


def test_else_its_training_images_stand_in_without_cifar_s_classes(tmp_path):
    write_set(tmp_path, "stl10")
    write_set(tmp_path, "cifar10")
    images, notes = negatives(load_sequence("c10-2", tmp_path), "stl10")
    assert as_set(images) == pixels_of(("stl10", "train"), ["monkey"], 2)
    assert "has no unlabelled split" in notes[0]


def test_one_set_s_digits_are_another_s(tmp_path):
    write_set(tmp_path, "svhn")
    sequence = sequence_of(tmp_path, "source: digits\ntasks: [[0, 1]]", tmp_path)
    assert as_set(negatives(sequence, "svhn")[0]) == pixels_of(("svhn", "train"), "23456789", 2)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("pets", "no images outside the sequence's own classes"),
        ("pets/test", "has the name of a test split"),
        ("stl100", "'stl100' is not a built-in data set"),
        ("x" * 300, "is not a built-in data set"),
        ("stl10", "stl10 is missing"),
    ],
    ids=lambda value: value[:12],
)
def test_sources_that_can_t_serve(pets, monkeypatch, source, message):
    monkeypatch.chdir(pets.parent)
    with pytest.raises(InputError, match=message):
        negatives(sequence_of(pets.parent, data=pets.parent / "data"), source)
