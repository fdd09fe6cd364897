"""Which images a seed gets, and what the search may see."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from clmodels import InputError
from tests.clmodels.data.samples import (
    BOTH,
    TINY,
    as_set,
    content,
    encoded,
    noise,
    prepare,
    samples,
    sequence_of,
    splits_of,
    write,
    write_folder,
    write_split_folders,
)

FEW = TINY.replace(train_images=3)


def test_the_seed_draws_the_training_images_and_nothing_else(pets):
    prepared = sequence_of(pets.parent).prepare(FEW, range(5), BOTH)
    tasks = [prepared.tasks(seed)[0] for seed in range(5)]
    assert len({task.train.pixels.tobytes() for task in tasks}) == 5
    for split in BOTH:
        assert len({task.splits[split].pixels.tobytes() for task in tasks}) == 1
    trained_on = as_set(np.concatenate([task.train.pixels for task in tasks]))
    assert not trained_on & as_set(tasks[0].splits["validation"].pixels)


def test_a_seed_s_images_do_not_depend_on_the_other_seeds(pets):
    sequence = sequence_of(pets.parent)
    assert content(sequence.prepare(FEW, [7]), 7) == content(sequence.prepare(FEW, [0, 7, 9]), 7)


def test_validation_is_a_fifth_of_each_class_up_to_the_cap(tmp_path):
    write_split_folders(tmp_path / "pets", classes=["ant", "bee"], count=[10, 30])

    def validation(cap):
        (task,) = prepare(tmp_path, protocol=TINY.replace(validation_images=cap)).tasks(0)
        assert np.bincount(task.train.targets).tolist() == [8, 24]
        return task.splits["validation"]

    assert np.bincount(validation(None).targets).tolist() == [2, 6]
    assert np.bincount(validation(4).targets).tolist() == [2, 4]
    assert as_set(validation(4).pixels) < as_set(validation(None).pixels)


def test_a_class_s_splits_do_not_depend_on_the_sequence(pets):
    def cats(classes):
        sequence = sequence_of(pets.parent, f"source: pets\ntasks: [{classes}]")
        task = sequence.prepare(FEW, [0], BOTH).tasks(0)[0]
        at = task.classes.index("cat")
        return [as_set(part.pixels[part.targets == at]) for part in splits_of(task).values()]

    assert cats("[cat, dog]") == cats("[ant, bee, cat]")


def test_without_a_test_split_a_fixed_fifth_is_held_out(tmp_path):
    write_folder(tmp_path / "pets", samples(classes=["ant", "bee"], count=25))
    prepared = sequence_of(tmp_path).prepare(TINY, [0, 1], BOTH)
    train, validation, test = (as_set(x.pixels) for x in splits_of(prepared.tasks(0)[0]).values())
    assert (len(train), len(validation), len(test)) == (32, 8, 10)
    assert len(train | validation | test) == 50
    assert test == as_set(prepared.tasks(1)[0].splits["test"].pixels)
    assert prepared.notes == ["pets has no test split: 20% of each class is held out."]


def test_the_search_holds_no_test_images(pets, decoded):
    searched = sequence_of(pets.parent).prepare(TINY, [0])
    assert len(decoded) == 40
    assert all(name.startswith(str(pets / "train")) for name in decoded)
    assert list(searched.tasks(0)[0].splits) == ["validation"]
    sent = pickle.dumps(searched)
    assert all(pixels.tobytes() in sent for pixels, _ in samples("train"))
    assert not any(pixels.tobytes() in sent for pixels, _ in samples("test"))


def test_other_test_images_change_nothing_in_the_search(pets):
    before = content(sequence_of(pets.parent).prepare(FEW, [0]))
    for file in (pets / "test").rglob("*.png"):
        file.write_text(f"not even an image: {file}")
    assert content(sequence_of(pets.parent).prepare(FEW, [0])) == before


def test_only_the_needed_images_are_decoded_each_once(pets, decoded):
    sequence = sequence_of(pets.parent, "source: pets\ntasks: [[ant, bee], [bee, cat]]")
    sequence.prepare(FEW.replace(validation_images=1, test_images=2), [0], BOTH)
    assert len(decoded) == len(set(decoded)) == 3 * (3 + 1 + 2)
    assert {Path(name).parent.name for name in decoded} == {"ant", "bee", "cat"}


def test_the_fingerprint_follows_the_images_and_not_their_place(pets, tmp_path_factory):
    before = sequence_of(pets.parent).fingerprint()
    moved = shutil.copytree(pets, tmp_path_factory.mktemp("moved") / "pets")
    assert sequence_of(moved.parent).fingerprint() == before

    def changed(text="source: pets\nclasses_per_task: 2"):
        after = sequence_of(moved.parent, text).fingerprint()
        return [part for part in before if before[part] != after[part]]

    assert changed("source: pets\nclasses_per_task: 4") == ["tasks"]
    write(moved / "test/ant/0.png", encoded(noise("new")))
    assert changed() == ["test"]
    write(moved / "train/ant/0.png", encoded(noise("newer")))
    assert changed() == ["train", "test"]


def test_the_summary_counts_what_was_read(pets):
    prepared = prepare(pets.parent, protocol=FEW)
    assert prepared.summary() == [
        ("pets/1", "pets", ("ant", "bee"), 6, 4, 20),
        ("pets/2", "pets", ("cat", "dog"), 6, 4, 20),
    ]
    assert [task.name for task in prepared.first(1).tasks(0)] == ["pets/1"]


def test_a_run_can_t_spoil_the_next_one_s_images(pets, clean):
    prepared = prepare(pets.parent)
    prepared.tasks(0)[0].train.pixels[:] = 0
    assert content(prepared) == clean


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda sequence: sequence.prepare(TINY, [-1]), "0 or larger"),
        (lambda sequence: sequence.prepare(TINY, []), "not allowed"),
        (lambda sequence: sequence.prepare(TINY, [0], ["tset"]), "Did you mean 'test'"),
        (lambda sequence: sequence.prepare(TINY, [0]).tasks(1), "Seed 1 was not prepared"),
        (lambda sequence: sequence.prepare(TINY, [0]).first(3), "from 1 to 2"),
        (lambda sequence: sequence.prepare(TINY, [0]).unlabelled("svhn", 0), "not prepared"),
    ],
)
def test_misuse_is_explained(pets, use, message):
    with pytest.raises(InputError, match=message):
        use(sequence_of(pets.parent))


@pytest.mark.parametrize(("with_test", "needs"), [(True, 25), (False, 31)])
def test_a_small_class_says_what_it_has_and_needs(tmp_path, with_test, needs):
    protocol = TINY.replace(train_images=20)

    def attempt(count):
        write_folder(tmp_path / "pets/train", samples("train", ["ant", "bee"], [40, count]))
        if with_test:
            write_folder(tmp_path / "pets/test", samples("test", ["ant", "bee"], 1))
        return prepare(tmp_path, protocol=protocol)

    message = f"'bee' of pets has {needs - 1} .*needs {needs} .*protocol.train_images=19"
    with pytest.raises(InputError, match=message):
        attempt(needs - 1)
    assert attempt(needs).summary()[0].train == 40


def test_a_class_without_test_images_is_named(pets):
    shutil.rmtree(pets / "test/bee")
    with pytest.raises(InputError, match="'bee' of pets has 0 test images"):
        prepare(pets.parent)
