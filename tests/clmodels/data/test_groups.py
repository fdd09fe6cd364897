"""The copies of an image, and the frames of a recording, are in one split only."""

import shutil
from itertools import combinations

import numpy as np
import pytest

from clmodels import InputError
from clmodels.data import decoding, load_sequence, sequence_from_datasets
from clmodels.data.packing import pack_sequence
from clmodels.data.splits import split_singly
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
    sequence_of,
    splits_of,
    write,
    write_folder,
)

REFIT = TINY.replace(refit=True)


def by_split(prepared, seed=0):
    """Over all tasks."""
    found = {}
    for task in prepared.tasks(seed):
        for split, images in splits_of(task).items():
            found.setdefault(split, set()).update(as_set(images.pixels))
    return found


def assert_apart(sets):
    assert all(sets)
    assert not any(one & other for one, other in combinations(sets, 2))


@pytest.mark.parametrize("formats", [["PNG"] * 3, ["PNG", "BMP", "TIFF"]])
def test_copies_stay_together_in_whatever_format(tmp_path, formats):
    for at, (pixels, name) in enumerate(samples(count=25)):
        for copy, format in enumerate(formats):
            write(tmp_path / f"pets/{name}/{copy}-{at}.{format.lower()}", encoded(pixels, format))
    prepared = prepare(tmp_path)
    assert_apart(by_split(prepared).values())
    assert prepared.summary()[0][3:] == (2 * 3 * 16, 2 * 3 * 4, 2 * 3 * 5)


def test_a_grey_image_that_is_saved_as_colour_is_a_copy(pets):
    grey = noise("grey", shape=(8, 8))
    write(pets / "train/ant/grey.png", encoded(grey))
    write(pets / "test/ant/colour.png", encoded(np.dstack([grey] * 3)))
    assert_apart(by_split(prepare(pets.parent)).values())


@pytest.mark.parametrize("splits", [["validation"], BOTH])
def test_a_copy_of_a_test_image_is_left_out_and_named(pets, splits):
    assert prepare(pets.parent).notes == []
    shutil.copy(pets / "train/ant/3.png", pets / "test/dog/copy.png")
    prepared = prepare(pets.parent, splits=splits)
    found = by_split(prepared)
    assert found["train"] | found["validation"] == as_set(
        pixels for at, (pixels, _) in enumerate(samples()) if at != 3
    )
    (note,) = prepared.notes
    assert "copies of test images are left out of training (1)" in note
    assert f"{pets / 'train/ant/3.png'} is the same as {pets / 'test/dog/copy.png'}" in note


def test_a_class_that_is_left_too_small_by_its_copies_says_so(pets):
    shutil.copytree(pets / "train/bee", pets / "test/bee/again")
    with pytest.raises(InputError, match=r"'bee' .* can train on 0 .* 10 are copies of test"):
        prepare(pets.parent)


@pytest.mark.parametrize("seed", range(8))
def test_no_held_out_image_is_trained_on_and_every_count_holds(seed):
    """Copies within a class, across classes, across sources, and across a given split."""
    random = np.random.default_rng(seed)

    def dataset(count):
        return [(noise(int(random.integers(600))), at % 3) for at in range(count)]

    tests = [dataset(30), dataset(30)] if seed % 2 else None
    sequence = sequence_from_datasets([dataset(150), dataset(150)], tests)
    found = by_split(sequence.prepare(TINY, [0], BOTH))
    assert_apart(found.values())
    assert_apart(by_split(sequence.prepare(REFIT, [0], BOTH)).values())
    for protocol in (TINY, REFIT):
        few = sequence.prepare(protocol.replace(train_images=7, test_images=4), [seed], BOTH)
        assert by_split(few, seed)["train"] <= found["train"]
        for task in few.tasks(seed):
            assert np.bincount(task.train.targets).tolist() == [7] * 3
            assert np.bincount(task.splits["test"].targets).tolist() == [4] * 3


def test_the_fingerprint_tells_a_changed_split_from_changed_images(pets):
    shutil.copy(pets / "train/ant/3.png", pets / "test/ant/copy.png")
    sequence = sequence_of(pets.parent)
    released = sequence._hashes(split_singly)
    assert sequence.fingerprint() != released
    assert sequence.has_images_of(released)
    (pets / "train/ant/4.png").unlink()
    assert not sequence_of(pets.parent).has_images_of(released)


def test_an_unlabelled_source_gives_no_copy_of_a_test_image(pets):
    loose = pets.parent / "loose"
    write(loose / "copy.bmp", encoded(noise("test", "ant", 0), "BMP"))
    write(loose / "new.bmp", encoded(noise("new"), "BMP"))
    prepared = sequence_of(pets.parent).prepare(TINY, [0], BOTH, [str(loose)])
    assert as_set(prepared.unlabelled(str(loose), 0)) == as_set([noise("new")])


class Recordings:
    """`classes` has the classes of each session."""

    def __init__(self, folder, classes):
        self.folder, self.session_of = folder, {}
        for session, names in enumerate(classes):
            frames = samples(session, names, 3)
            write_folder(folder / f"pets/s{session}", frames)
            self.session_of |= {pixels.tobytes(): session for pixels, _ in frames}

    def sequence(self, keys):
        return sequence_of(self.folder, f"source: pets\nlevels: session/class\n{keys}")

    def sessions(self, keys, splits=BOTH, protocol=TINY):
        found = by_split(self.sequence(keys).prepare(protocol, [0], splits))
        return {split: {self.session_of[each] for each in found[split]} for split in found}


@pytest.mark.parametrize(
    ("keys", "counts"),
    [
        ("classes_per_task: 2", [6, 2, 2]),
        ("classes_per_task: 2\ntest_sessions: s4", [7, 2, 1]),
        ("sessions_per_task: 5", [6, 2, 2]),
    ],
)
def test_a_fifth_of_the_sessions_is_held_out_whole(tmp_path, keys, counts):
    found = Recordings(tmp_path, [CLASSES] * 10).sessions(keys)
    assert_apart(found.values())
    assert [len(found[split]) for split in ("train", *BOTH)] == counts


@pytest.mark.parametrize("seed", range(3))
def test_sessions_with_different_classes_leave_each_class_in_each_split(tmp_path, seed):
    random = np.random.default_rng(seed)
    classes = [random.permutation(CLASSES)[: random.integers(1, 4)].tolist() for _ in range(20)]
    recordings, keys = Recordings(tmp_path, classes), "tasks: [[ant, dog, cat]]"
    assert_apart(recordings.sessions(keys).values())
    here = recordings.sequence(keys).prepare(TINY, [0], BOTH)
    assert all({*images.targets} == {0, 1, 2} for images in splits_of(here.tasks(0)[0]).values())
    seq, _ = pack_sequence(tmp_path / "seq.yaml", None, tmp_path / "packed")
    assert content(load_sequence(tmp_path / "packed" / seq).prepare(TINY, [0], BOTH)) == content(
        here
    )


def test_too_few_sessions_are_refused_unless_they_may_be_mixed(tmp_path):
    recordings = Recordings(tmp_path, [CLASSES] * 2)
    with pytest.raises(
        InputError, match=r"'ant' of pets is in only 2 sessions.*mix_sessions: true"
    ):
        recordings.sessions("classes_per_task: 2")
    mixed = recordings.sequence("classes_per_task: 2\nmix_sessions: true")
    assert mixed.fingerprint() == mixed._hashes(split_singly)
    assert mixed.prepare(TINY, [0]).summary()[0][3:] == (8, 2, 2)


def test_a_recording_that_is_left_over_for_the_last_task_is_not_split_by_image(tmp_path):
    with pytest.raises(InputError, match="'ant' of pets/s4 is in only 1 session"):
        Recordings(tmp_path, [CLASSES] * 5).sessions("sessions_per_task: 4")


def test_the_tasks_of_many_sessions_are_decoded_in_one_pass_a_split(tmp_path, monkeypatch):
    passes, fill = [], decoding.cached_into
    monkeypatch.setattr(decoding, "cached_into", lambda *given: passes.append(fill(*given)))
    Recordings(tmp_path, [CLASSES] * 6).sessions("sessions_per_task: 1\ntest_sessions: s0")
    assert len(passes) == 3


def test_the_last_task_validates_tasks_of_one_session(tmp_path):
    recordings, keys = (
        Recordings(tmp_path, [CLASSES] * 4),
        "sessions_per_task: 1\ntest_sessions: s1",
    )
    assert recordings.sessions(keys) == {"train": {0, 2}, "validation": {3}, "test": {1}}
    assert recordings.sessions(keys, ["test"]) == {"train": {0, 2, 3}, "test": {1}}
    refitted = recordings.sequence(keys).prepare(REFIT, [0], BOTH)
    assert [row.train for row in refitted.summary()] == [12] * 3
    assert "pets/s3 validate the first 2 tasks" in refitted.notes[0]


def test_domains_with_their_own_test_images_are_split_by_image(tmp_path):
    for domain in ("day", "night"):
        for split in ("train", "test"):
            write_folder(tmp_path / "pets" / domain / split, samples((domain, split)))
    sequence = sequence_of(
        tmp_path, "source: pets\nlevels: session/split/class\nclasses_per_task: 2"
    )
    assert sequence.fingerprint() == sequence._hashes(split_singly)
    assert "sessions that are also trained on" in sequence.prepare(TINY, [0]).notes[0]
